/* Where a text's tokens go. It remembers enough of them to keep BOS and EOS from doubling, even
 * when the list only counts. */
#ifndef TEXT_TOKENIZER_SINK_H
#define TEXT_TOKENIZER_SINK_H

#include "text/tokenizer/recipe.h"

typedef struct token_sink {
    token_list *output;
    const plim_token *repeats; /* written already, so skipped if the text starts with them */
    uint32_t repeat_count;
    plim_token last;
} token_sink;

static inline void sink_put(token_sink *self, plim_token token) {
    if (self->repeat_count > 0 && token == *self->repeats) {
        self->repeats++;
        self->repeat_count--;
        return;
    }
    self->repeat_count = 0;
    self->last = token;
    if (self->output->count < self->output->capacity) {
        self->output->tokens[self->output->count] = token;
    }
    self->output->count++;
}

#endif
