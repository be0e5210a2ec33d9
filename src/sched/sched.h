/* Decides which sequences run in each step. A pure state machine: no tensors, threads or clocks.
 *
 *     while ((work = sched_next(s)) != NULL) { run(work); sched_apply(s); }
 *
 * Sequences start in order of arrival. When pages run short the newest is paused: it gives up its
 * slot and its pages, keeps its tokens, and is computed again later, mostly from the prefix cache.
 * The oldest always advances, because the pages alone hold a whole context, and because the pools
 * for tokens and scores each keep a context's worth that only the oldest may take. */
#ifndef SCHED_SCHED_H
#define SCHED_SCHED_H

#include "sched/chain.h"
#include "sched/pages.h"

#define SCORE_NOTHING UINT32_MAX

typedef enum sequence_state {
    SEQUENCE_WAITING,
    SEQUENCE_RUNNING,
    SEQUENCE_FINISHED, /* holds only its tokens and scores */
} sequence_state;

typedef struct sequence {
    /* The owner sets these before sched_submit. */
    uint32_t prompt_count;
    uint32_t final_count;   /* it finishes at this many tokens; at most the context */
    uint32_t scored_from;   /* the first position with a score: 1, prompt_count or SCORE_NOTHING */
    uint32_t allowed_count; /* it rests at this many tokens; may be raised at any time */

    sequence_state state;
    list link;
    uint64_t arrival;
    chain tokens;
    chain scores;
    uint32_t token_count;
    uint32_t
        resolved_count;    /* positions before this have their token and, if wanted, their score */
    uint32_t cached_count; /* of the prompt, found in the prefix cache at the first start */
    bool has_started;

    /* While running. */
    uint32_t slot;
    uint32_t page_count;
    uint32_t computed_count; /* positions whose keys and values are in the pages */
    uint32_t first_changed_page;
    uint32_t step_rows; /* in the step that is out; if not 0, it must not be finished or released */
    bool took_slot;     /* in that step */
} sequence;

typedef struct sched_counters {
    uint32_t running;
    uint32_t waiting;
    uint64_t steps;
    uint64_t pauses;
    uint64_t prompt_tokens;
    uint64_t prompt_tokens_cached;
    uint64_t generated_tokens;
} sched_counters;

typedef struct scheduler {
    plim_limits limits;
    page_pool pages;
    chain_pool tokens;
    chain_pool scores;
    list waiting; /* both in order of arrival */
    list running;
    sequence **slots;
    uint64_t arrivals;
    uint64_t unstarted_tokens; /* prompts that count against `queue_tokens` */
    step step;
    sched_counters counters;
} scheduler;

/* The pages that make `kv_tokens` true however it is divided among the running sequences. */
uint32_t sched_page_count(const plim_limits *limits);

void sched_plan(scheduler *self, const plim_limits *limits, plan *regions);
void sched_init(scheduler *self);

/* Whether `count` more prompts of this length can wait. */
bool sched_has_room(const scheduler *self, uint32_t prompt_count, uint32_t count);

/* There must be room. The prompt is copied. */
void sched_submit(scheduler *self, sequence *item, const plim_token *prompt);

/* The next step, or NULL if nothing can run. Its spans' sequences are in `slots`. */
const step *sched_next(scheduler *self);

/* Takes in the step's results. Call sched_finish for each sequence that is now complete. */
void sched_apply(scheduler *self);

/* Withdraws a step that failed, so that its sequences can be finished. */
void sched_abandon(scheduler *self);

static inline bool sched_is_complete(const sequence *item) {
    return item->resolved_count == item->final_count;
}

/* Ends the work on a sequence, complete or not. Its full pages stay in the prefix cache. */
void sched_finish(scheduler *self, sequence *item);

/* Finishes the sequence if need be, and frees its tokens and scores. */
void sched_release(scheduler *self, sequence *item);

plim_token sched_token(scheduler *self, sequence *item, uint32_t position);

/* NULL if the position has no score, or none yet. */
const step_result *sched_score(scheduler *self, sequence *item, uint32_t position);

#endif
