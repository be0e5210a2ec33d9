/* Appends text to a fixed buffer. What does not fit is dropped but still counted, so a caller
 * writes everything and checks once. */
#ifndef BASE_WRITER_H
#define BASE_WRITER_H

#include "base/error.h"
#include "base/string.h"

typedef struct writer {
    char *data;
    size_t capacity;
    size_t length; /* above `capacity` after an overflow */
} writer;

static inline writer writer_over(char *data, size_t capacity) {
    return (writer){.data = data, .capacity = capacity};
}

static inline bool writer_overflowed(const writer *self) {
    return self->length > self->capacity;
}

/* What was stored. */
static inline string writer_text(const writer *self) {
    return (string){self->data, writer_overflowed(self) ? self->capacity : self->length};
}

void writer_append(writer *self, string text);
void writer_put(writer *self, const char *text);
/* For numbers and short labels: one call yields at most 1,023 bytes. */
PRINTF_LIKE(2, 3) void writer_format(writer *self, const char *format, ...);

typedef struct size_text {
    char text[24];
} size_text;

/* "1.50 GiB", for messages: printf("%s", size_in_words(bytes).text). */
size_text size_in_words(uint64_t bytes);

#endif
