/* Unicode's four normal forms, in linear time and with each byte's mark carried along. */
#ifndef TEXT_TOKENIZER_NORMAL_FORM_H
#define TEXT_TOKENIZER_NORMAL_FORM_H

#include "text/tokenizer/step.h"

/* A rewrite's result as it is written. The buffers are large enough. */
typedef struct rewritten {
    char *text;
    uint8_t *marks; /* NULL if they are not wanted */
    size_t length;
} rewritten;

static inline void rewritten_append(rewritten *self, string text, bool is_marked) {
    memcpy(self->text + self->length, text.data, text.length);
    if (self->marks != NULL) {
        memset(self->marks + self->length, is_marked, text.length);
    }
    self->length += text.length;
}

static inline void rewritten_copy(rewritten *self, marked_text piece) {
    memcpy(self->text + self->length, piece.text.data, piece.text.length);
    if (self->marks != NULL && piece.marks != NULL) {
        memcpy(self->marks + self->length, piece.marks, piece.text.length);
    }
    self->length += piece.text.length;
}

uint64_t normal_form_result_bytes(const text_step *step, uint64_t text_bytes);
uint64_t normal_form_temporary_bytes(uint64_t text_bytes);

/* `temporary` is aligned for 32-bit values. */
void normal_form_write(const text_step *step, marked_text piece, void *temporary,
                       rewritten *output);

#endif
