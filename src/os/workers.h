/* A fixed team of threads that run one function together and meet at barriers. Whoever calls
 * workers_run is worker 0. A waiting worker spins briefly and then sleeps, so an idle team costs
 * nothing. */
#ifndef OS_WORKERS_H
#define OS_WORKERS_H

#include <stdalign.h>
#include <stdatomic.h>

#include "os/thread.h"

enum {
    WORKERS_MAX = 256,
    CACHE_LINE_BYTES = 64
};

typedef void workers_job(void *context, uint32_t worker);

typedef struct team_member {
    struct workers *team;
    os_thread thread;
} team_member;

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): contended counters get a line each */
typedef struct workers {
    uint32_t count;
    team_member members[WORKERS_MAX];
    workers_job *job; /* NULL tells the team to leave */
    void *context;
    alignas(CACHE_LINE_BYTES) atomic_uint arrived;
    alignas(CACHE_LINE_BYTES) atomic_uint generation; /* barriers passed; the futex word */
    atomic_uint sleepers;
    alignas(CACHE_LINE_BYTES) atomic_uint next_task;
} workers;

/* `stacks` holds count - 1 stacks. After a failure, call workers_stop. */
bool workers_start(workers *self, uint32_t count, char *stacks, plim_error *error);

/* Does nothing to a zeroed team. */
void workers_stop(workers *self);

/* Runs `job` on every worker, and returns when all have finished. */
void workers_run(workers *self, workers_job *job, void *context);

/* Inside a job: waits for the whole team, and restarts the task counter. */
void workers_barrier(workers *self);

/* Inside a job: hands out 0, 1, 2, ... to whichever worker asks, until the next barrier. */
static inline uint32_t workers_next_task(workers *self) {
    return atomic_fetch_add_explicit(&self->next_task, 1, memory_order_relaxed);
}

#endif
