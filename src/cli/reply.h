/* Generates one reply onto standard output, for `run` and `chat`. */
#ifndef CLI_REPLY_H
#define CLI_REPLY_H

#include "base/writer.h"
#include "cli/options.h"

typedef struct reply {
    writer copy;        /* set by the caller, to keep the text; may be left empty */
    plim_finish finish; /* PLIM_FINISH_NONE if it was interrupted */
    bool filled_context;
    bool ends_mid_line;
} reply;

/* A terminal gets the text with control characters spelled out, and anything else gets it exactly.
 * If the caller has blocked SIGINT, that signal ends the reply early. */
bool reply_generate(reply *self, plim_engine *engine, const plim_prompt *prompt,
                    const options *settings, plim_error *error);

#endif
