/* Growing arrays that draw on one shared pool, a block at a time. They hold requests' tokens and
 * log-probabilities, so that nothing is sized as requests times the context. */
#ifndef SCHED_CHAIN_H
#define SCHED_CHAIN_H

#include "plan/plan.h"

enum {
    CHAIN_BLOCK_ITEMS = 64
};

typedef struct chain_pool {
    char *blocks; /* [block]: the index of the next block, then the items */
    size_t item_bytes;
    uint32_t block_count;
    uint32_t free_count;
    uint32_t first_free;
} chain_pool;

/* Empty when zeroed. */
typedef struct chain {
    uint32_t block_count;
    uint32_t first;
    uint32_t last;
    /* Where the latest look-up ended, so that reading in order is cheap. */
    uint32_t cursor_index;
    uint32_t cursor_block;
} chain;

uint32_t chain_blocks_for(uint64_t item_count);

/* `item_bytes` is a multiple of 4. */
void chain_pool_plan(chain_pool *self, const char *name, size_t item_bytes, uint64_t block_count,
                     plan *regions);
void chain_pool_init(chain_pool *self);

/* Makes room for `item_count` items in all, unless that would leave fewer than `spare_blocks`. */
bool chain_reserve(chain_pool *pool, chain *self, uint32_t item_count, uint32_t spare_blocks);
void chain_release(chain_pool *pool, chain *self);

/* Items up to the next multiple of CHAIN_BLOCK_ITEMS follow this one in memory. */
void *chain_at(const chain_pool *pool, chain *self, uint32_t index);

#endif
