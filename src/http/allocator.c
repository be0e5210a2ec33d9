#include "http/allocator.h"

#include <stdalign.h>
#include <uv.h>

#include "base/arena.h"
#include "base/assert.h"

#define LOOP_RECORDS_BYTES (16 * KIB)

typedef struct block_header {
    alignas(max_align_t) size_t bytes;
} block_header;

/* libuv passes its allocator no context, so this cannot be anywhere else. */
static arena heap; /* NOLINT(cppcoreguidelines-avoid-non-const-global-variables) */

uint64_t allocator_bytes(uint32_t descriptor_limit) {
    /* The last table has under twice the entries needed, and those before it add as much again. */
    return LOOP_RECORDS_BYTES + 4 * sizeof(void *) * descriptor_limit;
}

static void *take_zeroed(size_t count, size_t item_bytes) {
    uint64_t bytes = size_multiply(count, item_bytes);
    block_header *header = ARENA_NEW(&heap, block_header, 1 + divide_up(bytes, sizeof *header));
    if (header == NULL) {
        return NULL;
    }
    header->bytes = bytes;
    return header + 1;
}

static void *take(size_t bytes) {
    return take_zeroed(bytes, 1);
}

static void *move(void *block, size_t bytes) {
    void *moved = take(bytes);
    if (moved != NULL && block != NULL) {
        const block_header *header = (const block_header *)block - 1;
        memcpy(moved, block, MIN(header->bytes, bytes));
    }
    return moved;
}

static void keep(void *block) {
    (void)block;
}

void allocator_install(void *memory, uint64_t bytes) {
    heap = arena_over(memory, bytes);
    int result = uv_replace_allocator(take, move, take_zeroed, keep);
    ASSERT(result == 0);
}
