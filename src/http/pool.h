/* One region that request bodies share. A block is contiguous and reserved whole, so whoever holds
 * one can finish without asking for more, and holders cannot deadlock. */
#ifndef HTTP_POOL_H
#define HTTP_POOL_H

#include "base/list.h"

typedef struct pool_block {
    list link;
    char *data; /* NULL while nothing is held */
    size_t bytes;
} pool_block;

typedef struct body_pool {
    char *memory;
    size_t bytes;
    list blocks; /* in order of address */
} body_pool;

/* Takes the first gap that is large enough. Returns false if there is none. */
bool pool_reserve(body_pool *self, pool_block *block, size_t bytes);

/* Does nothing to a block that holds nothing. */
void pool_release(pool_block *block);

#endif
