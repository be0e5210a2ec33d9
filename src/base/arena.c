#include "base/arena.h"

#include "base/math.h"

enum {
    ALIGNMENT_MAX_BYTES = 16
};

void *arena_take(arena *self, uint64_t count, size_t item_bytes) {
    /* A type's alignment divides its size, so the size's lowest set bit is always enough. */
    size_t bits = item_bytes | ALIGNMENT_MAX_BYTES;
    uint64_t start = round_up(self->used_bytes, bits & -bits);
    uint64_t end = size_add(start, size_multiply(count, item_bytes));
    if (end > self->capacity_bytes) {
        return NULL;
    }
    self->used_bytes = end;
    self->peak_bytes = MAX(self->peak_bytes, end);
    return self->base + start;
}

void *arena_take_zeroed(arena *self, uint64_t count, size_t item_bytes) {
    void *items = arena_take(self, count, item_bytes);
    if (items != NULL) {
        memset(items, 0, count * item_bytes);
    }
    return items;
}

char *arena_copy(arena *self, string text) {
    char *copy = arena_take(self, size_add(text.length, 1), 1);
    if (copy == NULL) {
        return NULL;
    }
    if (text.length > 0) {
        memcpy(copy, text.data, text.length);
    }
    copy[text.length] = '\0';
    return copy;
}
