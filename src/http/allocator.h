/* libuv's heap, as a region of the plan. Handles are ours, so all that it holds is the loop's own
 * records and a table with an entry for each descriptor, which doubles as they rise. */
#ifndef HTTP_ALLOCATOR_H
#define HTTP_ALLOCATOR_H

#include "base/math.h"

/* Enough for a loop that watches only descriptors below this number. */
uint64_t allocator_bytes(uint32_t descriptor_limit);

/* Comes before any other call into libuv. */
void allocator_install(void *memory, uint64_t bytes);

#endif
