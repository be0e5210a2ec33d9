/* Memory for values. Allocation moves a pointer; loops and macros take their garbage back.
 *
 * A region starts where a loop or a macro starts. Whatever its callers hold is older, lies below
 * it and never moves. Between two turns of the loop, or at the macro's end, the region's own
 * variables are gone, so its objects can be reached only through an older container that has been
 * changed, as by `set ns.text = ns.text + ...`. Collecting copies those objects out, and then back
 * down to the start of the region. */
#ifndef TEXT_JINJA_HEAP_H
#define TEXT_JINJA_HEAP_H

#include "text/jinja/value.h"

typedef struct heap_region {
    size_t start_bytes;
    size_t collect_at_bytes;
} heap_region;

void *heap_take(renderer *self, uint64_t count, size_t item_bytes);

/* Makes room for `count` values in all. */
void heap_reserve(renderer *self, container *members, uint64_t count);

void heap_note_change(renderer *self, container *members);

heap_region heap_open_region(renderer *self);
/* Collects the region if it has grown enough to be worth the work. */
void heap_tidy(renderer *self, heap_region *region);

#endif
