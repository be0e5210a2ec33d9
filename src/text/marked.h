/* Text that knows which of its bytes came from a client. Those never form a control token. */
#ifndef TEXT_MARKED_H
#define TEXT_MARKED_H

#include "base/string.h"

typedef struct marked_text {
    string text;
    const uint8_t *marks; /* [byte], not 0 for a client's; NULL if there are none */
} marked_text;

#endif
