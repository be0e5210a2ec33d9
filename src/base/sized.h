/* Size-prefixed public structs. The caller may have been compiled against a shorter or a longer
 * one than ours, so only the part that both know is copied. */
#ifndef BASE_SIZED_H
#define BASE_SIZED_H

#include <string.h>

/* Copies every field after `size` that both structs have. NULL on either side copies nothing. */
static inline void sized_copy(void *destination, const void *source) {
    if (destination == NULL || source == NULL) {
        return;
    }
    size_t destination_bytes = *(const size_t *)destination;
    size_t source_bytes = *(const size_t *)source;
    size_t bytes = destination_bytes < source_bytes ? destination_bytes : source_bytes;
    if (bytes > sizeof(size_t)) {
        memcpy((size_t *)destination + 1, (const size_t *)source + 1, bytes - sizeof(size_t));
    }
}

#endif
