#include "sched/chain.h"

#include "base/assert.h"
#include "base/math.h"

static size_t block_bytes(const chain_pool *self) {
    return sizeof(uint32_t) + CHAIN_BLOCK_ITEMS * self->item_bytes;
}

static uint32_t *link_of(const chain_pool *self, uint32_t block) {
    return (uint32_t *)(void *)(self->blocks + block * block_bytes(self));
}

uint32_t chain_blocks_for(uint64_t item_count) {
    return (uint32_t)divide_up(item_count, CHAIN_BLOCK_ITEMS);
}

void chain_pool_plan(chain_pool *self, const char *name, size_t item_bytes, uint64_t block_count,
                     plan *regions) {
    ASSERT(block_count <= UINT32_MAX);
    *self = (chain_pool){.item_bytes = item_bytes, .block_count = (uint32_t)block_count};
    PLAN_ARRAY(regions, name, self->blocks, block_count * block_bytes(self));
}

void chain_pool_init(chain_pool *self) {
    for (uint32_t block = 0; block < self->block_count; block++) {
        *link_of(self, block) = block + 1;
    }
    self->first_free = 0;
    self->free_count = self->block_count;
}

bool chain_reserve(chain_pool *pool, chain *self, uint32_t item_count, uint32_t spare_blocks) {
    uint64_t missing = size_subtract(chain_blocks_for(item_count), self->block_count);
    if (missing > 0 && missing + spare_blocks > pool->free_count) {
        return false;
    }
    for (; missing > 0; missing--) {
        uint32_t block = pool->first_free;
        pool->first_free = *link_of(pool, block);
        pool->free_count--;
        if (self->block_count++ == 0) {
            self->first = block;
            self->cursor_block = block;
        } else {
            *link_of(pool, self->last) = block;
        }
        self->last = block;
    }
    return true;
}

void chain_release(chain_pool *pool, chain *self) {
    if (self->block_count > 0) {
        *link_of(pool, self->last) = pool->first_free;
        pool->first_free = self->first;
        pool->free_count += self->block_count;
    }
    *self = (chain){0};
}

void *chain_at(const chain_pool *pool, chain *self, uint32_t index) {
    uint32_t wanted = index / CHAIN_BLOCK_ITEMS;
    ASSERT(wanted < self->block_count);
    uint32_t block = self->last;
    if (wanted != self->block_count - 1) {
        if (wanted < self->cursor_index) {
            self->cursor_index = 0;
            self->cursor_block = self->first;
        }
        for (; self->cursor_index < wanted; self->cursor_index++) {
            self->cursor_block = *link_of(pool, self->cursor_block);
        }
        block = self->cursor_block;
    }
    return (char *)(link_of(pool, block) + 1) + index % CHAIN_BLOCK_ITEMS * pool->item_bytes;
}
