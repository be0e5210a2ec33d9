/* What stands behind plim_engine and plim_request. One file for each stage:
 *
 *     open.c       headers -> description; closing
 *     devices.c    choosing and loading a back end (listing.c finds those that are present)
 *     planning.c   limits and budgets -> the table of regions
 *     dividing.c   which layers go to which device
 *     start.c      commit, load (load.h), warm
 *     loop.c       the engine's thread: schedule, run, apply
 *     submit.c     checking and queueing requests
 *     constraint.c their grammars, and the masks that those give
 *     request.c    reading and releasing them
 *     parts.c      reading them as reasoning, text and calls
 *     embed.c      requests for a vector (embed_input.c frames them, embed_many.c feeds many)
 *     logits.c     whole distributions for a prompt
 *     snapshot.h   saving and restoring requests
 *     text.c       tokenizing (prompt.c) and detokenizing
 *     report.c     the plan and the counters, for callers
 *     bandwidth.c  timing the device's memory
 */
#ifndef ENGINE_ENGINE_H
#define ENGINE_ENGINE_H

#include "backend/group/group.h"
#include "engine/constraint.h"
#include "engine/load.h"
#include "engine/parts.h"
#include "engine/prompt.h"
#include "model/model.h"
#include "plan/fit.h"
#include "sched/sched.h"
#include "text/stream.h"

typedef enum engine_stage {
    STAGE_TEXT_ONLY,
    STAGE_OPENED,
    STAGE_PLANNED,
    STAGE_COMMITTED, /* starting, or failed to */
    STAGE_SERVING,
} engine_stage;

typedef struct backend {
    const backend_api *api;
    void *modules[MEMBERS_MAX]; /* those that were loaded */
    arena memory;
    void *state;
    backend_group *group; /* the same as `state` for several devices, and otherwise NULL */
    /* For a group, the member that has the head, with limits that suit all that are in use. */
    backend_device device;
} backend;

/* A device of the plan, as reported. */
typedef struct device_budget {
    fit_budget budget;
    uint64_t total_bytes;
    char note[640];
} device_budget;

struct plim_request {
    plim_engine *engine;
    list link; /* in the engine's free list, or in nothing */

    /* Fixed at submission. */
    uint32_t dimensions; /* of its vector, if the sequence is pooled */
    bool scales;
    sampler sampler;
    stop_set stops;
    bool ignore_eos;
    bool is_chat;
    uint32_t max_tokens;
    uint32_t max_unread_tokens;

    /* Under the engine's lock. */
    sequence sequence;
    uint32_t checked_count; /* tokens looked at for an end */
    text_stream lookout;    /* runs ahead of the reader, to end the work at a stop string */
    constraint constraint;
    plim_finish finish;
    bool is_released; /* but still in the step that is running */

    /* The reader's own. */
    uint32_t read_count;
    bool has_read_finish;
    size_t repeated_bytes; /* of its next text, which were given before it was saved */
    text_stream stream;
    char text[STREAM_TEXT_BYTES_MAX]; /* of the latest event */
    request_parts parts;
};

struct plim_engine {
    arena kept; /* holds this struct, the description, the tokenizer and the template */
    engine_stage stage;
    uint64_t parse_peak_bytes;
    checkpoint files;
    model model;
    prompter prompter; /* encodes under `prompt_lock` */
    reply_format reply_format;
    plim_request_options defaults;

    /* From planning on. */
    backend backend;
    uint32_t threads;
    plim_limits limits;
    device_budget budgets[PLAN_DEVICES_MAX];
    plan plan;
    loader loader;
    constraints constraints;
    char *stacks;         /* the engine's thread's, then the other workers' */
    char *parse_headroom; /* never used; see planning.c */
    uint16_t *seen;       /* [vocabulary], for binding a sampler */
    plim_request *requests;
    uint32_t request_count;
    float *vectors; /* [request][embedding width] */

    /* From the start on. */
    workers *team;
    os_thread thread;
    int wakeup;

    pthread_mutex_t snapshot_lock; /* guards the loader's staging; taken before the other two */

    pthread_mutex_t prompt_lock; /* taken before `lock` */
    plim_token *prompt;          /* [context], the one being submitted */
    plim_token *input;           /* [2 * context], the same for an input to embed */
    parts_setup parts;           /* for the same */

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t has_work;
    pthread_cond_t has_news;
    scheduler scheduler;
    list free_requests;
    uint32_t free_request_count;
    uint64_t cancels;
    bool owes_news; /* to someone who found the queue full, once a request is freed */
    bool is_warm;
    bool is_closing;
    plim_error failure; /* of the device; once set, it stays */
};

/* devices.c */

/* Loads and probes the back end for "cpu", "cuda:1" and the like, or a group for a list of
 * up to MEMBERS_MAX of them, which must then be divided. */
bool backend_attach(backend *self, const char *name, bool is_sharded, const backend_setup *setup,
                    plim_error *error);
void backend_detach(backend *self);
void backend_divide(backend *self, const division *shares);

/* A list has commas between its names. The next after the last is NULL. */
const char *backend_next_name(const char *name);
uint32_t backend_count_names(const char *names);

/* By the plan's numbers. The host is NULL if it computes nothing. */
uint32_t backend_device_count(const backend *self);
const backend_device *backend_device_at(const backend *self, uint32_t plan_device);
uint32_t backend_layers_on(const backend *self, uint32_t plan_device, uint32_t layer_count);
bool backend_uses_driver(const backend *self, uint32_t plan_device);
uint64_t backend_measure(const backend *self, uint32_t plan_device);

/* start.c */
bool engine_check_started(const plim_engine *self, plim_error *error);

/* submit.c */

/* plim_submit, with whole structs. With a `copy`, the prompt is scored from its first position. */
bool engine_submit(plim_engine *self, const plim_prompt *prompt,
                   const plim_request_options *options, logits_copy copy, plim_request **requests,
                   uint32_t count, plim_error *error);

/* A restored request's tokens, which are in the engine's buffer. */
typedef struct restored_tokens {
    uint32_t prompt_count;
    uint32_t output_count;
    bool is_chat;
} restored_tokens;

/* Needs `prompt_lock`. Queues a request that is held for its state to be loaded. */
bool engine_submit_restored(plim_engine *self, const plim_request_options *options,
                            restored_tokens tokens, plim_request **request, plim_error *error);

/* Whether `count` more prompts of this length can be queued. Needs the lock. */
bool engine_check_room(const plim_engine *self, uint32_t token_count, uint32_t count,
                       plim_error *error);

/* embed.c */
void embedding_plan(plim_engine *self, plan *regions);
/* Takes the vectors of the sequences that an applied step has completed. Needs the lock. */
void embedding_collect(plim_engine *self, const step *work);

/* loop.c */
void *engine_run(void *engine);

/* These two need the lock. */
void engine_announce(plim_engine *self);
/* From any thread. Refuses new requests at once, and has the engine's thread end the open ones. */
void engine_fail(plim_engine *self, const plim_error *error);

/* request.c */

static inline plim_request *request_in_slot(const plim_engine *engine, uint32_t slot) {
    return CONTAINER_OF(engine->scheduler.slots[slot], plim_request, sequence);
}

/* Whether the token is an end, and the request heeds those. */
bool request_ends_at(const plim_request *self, plim_token token);

/* The rest need the lock. */

/* There must be a free one. */
plim_request *request_take(plim_engine *engine);
void request_free(plim_request *self);
/* Finishes the request if its newest token or its length calls for that. */
void request_check_end(plim_request *self);
void request_finish(plim_request *self, plim_finish finish);
/* Brings a restored request's text to where it was, and finishes it if it had ended. */
void request_replay(plim_request *self, uint32_t read_count, bool was_read_to_end);
/* The length at which the request rests until its reader has read on. */
uint32_t request_allowed_count(const plim_request *self);

#endif
