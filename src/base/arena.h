/* A bump allocator over memory that someone else owns. */
#ifndef BASE_ARENA_H
#define BASE_ARENA_H

#include "base/string.h"

typedef struct arena {
    char *base;
    size_t capacity_bytes;
    size_t used_bytes; /* save and restore this to free everything allocated in between */
    size_t peak_bytes;
} arena;

static inline arena arena_over(void *memory, size_t bytes) {
    return (arena){.base = (char *)memory, .capacity_bytes = bytes};
}

/* Room for `count` items, aligned for an item of that size and not cleared. NULL when full. */
void *arena_take(arena *self, uint64_t count, size_t item_bytes);

/* The same, cleared. */
void *arena_take_zeroed(arena *self, uint64_t count, size_t item_bytes);

#define ARENA_NEW(self, type, count) ((type *)arena_take_zeroed(self, count, sizeof(type)))

/* A copy with a terminator after it. NULL when full. */
char *arena_copy(arena *self, string text);

#endif
