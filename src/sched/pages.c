#include "sched/pages.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/assert.h"

#define TOKENS_BYTES (PAGE_TOKENS * sizeof(plim_token))

void pages_plan(page_pool *self, uint32_t count, plan *regions) {
    *self = (page_pool){.count = count};
    PLAN_ARRAY(regions, "cache.page_records", self->pages, count);
    PLAN_ARRAY(regions, "cache.prefix_index", self->buckets, count);
}

void pages_init(page_pool *self) {
    list_init(&self->idle);
    for (uint32_t i = 0; i < self->count; i++) {
        self->buckets[i] = PAGE_NONE;
        list_append(&self->idle, &self->pages[i].link);
    }
    self->idle_count = self->count;
}

static uint32_t *bucket_of(const page_pool *self, prefix_id parent, const plim_token *tokens) {
    return &self->buckets[XXH3_64bits_withSeed(tokens, TOKENS_BYTES, parent) % self->count];
}

uint32_t pages_find(const page_pool *self, prefix_id parent, const plim_token *tokens) {
    uint32_t index = *bucket_of(self, parent, tokens);
    for (; index != PAGE_NONE; index = self->pages[index].next_in_bucket) {
        const page *candidate = &self->pages[index];
        if (candidate->parent == parent && memcmp(candidate->tokens, tokens, TOKENS_BYTES) == 0) {
            break;
        }
    }
    return index;
}

void pages_hold(page_pool *self, uint32_t index) {
    page *held = &self->pages[index];
    if (held->holders++ == 0) {
        list_remove(&held->link);
        self->idle_count--;
        self->cached_count -= held->id != PREFIX_EMPTY;
    }
}

void pages_release(page_pool *self, uint32_t index) {
    page *held = &self->pages[index];
    ASSERT(held->holders > 0);
    if (--held->holders == 0) {
        bool is_cached = held->id != PREFIX_EMPTY;
        list_insert_before(is_cached ? &self->idle : self->idle.next, &held->link);
        self->idle_count++;
        self->cached_count += is_cached;
    }
}

uint32_t pages_take(page_pool *self) {
    ASSERT(self->idle_count > 0);
    page *taken = CONTAINER_OF(self->idle.next, page, link);
    uint32_t index = (uint32_t)(taken - self->pages);
    pages_hold(self, index);
    if (taken->id != PREFIX_EMPTY) {
        uint32_t *link = bucket_of(self, taken->parent, taken->tokens);
        while (*link != index) {
            link = &self->pages[*link].next_in_bucket;
        }
        *link = taken->next_in_bucket;
        taken->id = PREFIX_EMPTY;
    }
    return index;
}

uint32_t pages_publish(page_pool *self, uint32_t index, prefix_id parent,
                       const plim_token *tokens) {
    uint32_t equal = pages_find(self, parent, tokens);
    if (equal != PAGE_NONE) {
        pages_hold(self, equal);
        pages_release(self, index);
        return equal;
    }
    page *filled = &self->pages[index];
    ASSERT(filled->holders == 1 && filled->id == PREFIX_EMPTY);
    uint32_t *bucket = bucket_of(self, parent, tokens);
    filled->id = ++self->last_id;
    filled->parent = parent;
    memcpy(filled->tokens, tokens, TOKENS_BYTES);
    filled->next_in_bucket = *bucket;
    *bucket = index;
    return index;
}
