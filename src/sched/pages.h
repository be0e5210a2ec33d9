/* The pool of KV pages, and the prefix cache, which is the same pool: a full page that nobody holds
 * stays findable until its memory is needed, so caching costs nothing beyond the plan. */
#ifndef SCHED_PAGES_H
#define SCHED_PAGES_H

#include "base/list.h"
#include "plan/plan.h"
#include "program/step.h"

#define PAGE_NONE UINT32_MAX

/* Names a run of tokens from the start of a sequence to the end of a page. Numbers are never used
 * twice, so a page whose predecessor was dropped cannot be mistaken for another's. */
typedef uint64_t prefix_id;
#define PREFIX_EMPTY ((prefix_id)0)

typedef struct page {
    list link; /* in `idle` while nobody holds it */
    uint32_t holders;
    uint32_t next_in_bucket;
    prefix_id id; /* PREFIX_EMPTY unless published */
    prefix_id parent;
    plim_token tokens[PAGE_TOKENS];
} page;

typedef struct page_pool {
    page *pages;
    uint32_t *buckets; /* [count] */
    uint32_t count;
    uint32_t idle_count;
    uint32_t cached_count; /* idle and published */
    list idle;             /* empty pages, then cached ones from the least recently used */
    prefix_id last_id;
} page_pool;

void pages_plan(page_pool *self, uint32_t count, plan *regions);
void pages_init(page_pool *self);

/* An empty page, made by dropping a cached one if need be. There must be an idle page. */
uint32_t pages_take(page_pool *self);

/* The published page that holds `tokens` after `parent`, or PAGE_NONE. */
uint32_t pages_find(const page_pool *self, prefix_id parent, const plim_token *tokens);

void pages_hold(page_pool *self, uint32_t index);
void pages_release(page_pool *self, uint32_t index);

/* Makes a page that has just been filled findable. If an equal one is there already, the caller's
 * is released and that one is held instead. Returns the page to use from now on. */
uint32_t pages_publish(page_pool *self, uint32_t index, prefix_id parent, const plim_token *tokens);

#endif
