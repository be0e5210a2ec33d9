/* Another protocol's conversation, rewritten in the API's scratch as the JSON of a
 * PLIM_PROMPT_CHAT. The adapter writes each message's content, as the inside of a string, between
 * these calls. */
#ifndef API_TRANSCRIPT_H
#define API_TRANSCRIPT_H

#include "api/exchange.h"

/* Clients send an old image again with every turn, so only a new one is refused. */
#define TRANSCRIPT_IMAGE "[image omitted]"

writer transcript_open(api *shared);
void transcript_open_message(writer *out, string role);
/* Further members may follow. */
void transcript_close_content(writer *out);
void transcript_close_message(writer *out);

/* A whole message with nothing but text. */
void transcript_put_message(writer *out, const char *role, string text);

/* Asks the template for no reasoning, since nothing would part it from the answer. */
bool transcript_close(writer *out, plim_prompt *prompt, plim_error *error);

/* The index of the last message from the user, or the number of messages. */
size_t transcript_newest_user(yyjson_val *messages);

#endif
