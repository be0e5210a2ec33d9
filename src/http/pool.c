#include "http/pool.h"

#include "base/assert.h"
#include "base/math.h"

enum {
    ALIGNMENT_BYTES = 16
};

bool pool_reserve(body_pool *self, pool_block *block, size_t bytes) {
    ASSERT(block->data == NULL);
    size_t start = 0;
    list *next = self->blocks.next;
    for (; next != &self->blocks; next = next->next) {
        const pool_block *held = CONTAINER_OF(next, pool_block, link);
        size_t held_start = (size_t)(held->data - self->memory);
        if (held_start - start >= bytes) {
            break;
        }
        start = round_up(held_start + held->bytes, ALIGNMENT_BYTES);
    }
    if (size_add(start, bytes) > self->bytes) {
        return false;
    }
    block->data = self->memory + start;
    block->bytes = bytes;
    list_insert_before(next, &block->link);
    return true;
}

void pool_release(pool_block *block) {
    if (block->data != NULL) {
        list_remove(&block->link);
        block->data = NULL;
    }
}
