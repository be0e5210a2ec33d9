#include "os/workers.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/assert.h"
#include "os/clock.h"

/* Long enough to bridge uneven tasks and the gap between two steps. */
#define SPIN_NS (1 * NS_PER_MS)
/* Between yields, which let a worker that shares our core catch up. */
enum {
    SPINS_PER_YIELD = 4096
};

static bool spin_while(const atomic_uint *word, uint32_t value) {
    uint64_t deadline_ns = 0;
    for (;;) {
        for (int spin = 0; spin < SPINS_PER_YIELD; spin++) {
            if (atomic_load_explicit(word, memory_order_acquire) != value) {
                return true;
            }
        }
        uint64_t now_ns = os_now_ns();
        if (deadline_ns == 0) {
            deadline_ns = now_ns + SPIN_NS;
        } else if (now_ns > deadline_ns) {
            return false;
        }
        sched_yield();
    }
}

/* Counts `arrivals` workers in, then waits for the rest. */
static void meet(workers *self, uint32_t arrivals) {
    uint32_t generation = atomic_load(&self->generation);
    if (atomic_fetch_add(&self->arrived, arrivals) + arrivals == self->count) {
        atomic_store_explicit(&self->arrived, 0, memory_order_relaxed);
        atomic_store_explicit(&self->next_task, 0, memory_order_relaxed);
        atomic_store(&self->generation, generation + 1);
        if (atomic_load(&self->sleepers) > 0) {
            syscall(SYS_futex, &self->generation, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
        }
        return;
    }
    if (spin_while(&self->generation, generation)) {
        return;
    }
    atomic_fetch_add(&self->sleepers, 1);
    while (atomic_load(&self->generation) == generation) {
        syscall(SYS_futex, &self->generation, FUTEX_WAIT_PRIVATE, generation, NULL, NULL, 0);
    }
    atomic_fetch_sub(&self->sleepers, 1);
}

void workers_barrier(workers *self) {
    meet(self, 1);
}

static void *serve(void *argument) {
    team_member *member = argument;
    workers *team = member->team;
    for (;;) {
        workers_barrier(team);
        if (team->job == NULL) {
            return NULL;
        }
        team->job(team->context, (uint32_t)(member - team->members));
        workers_barrier(team);
    }
}

bool workers_start(workers *self, uint32_t count, char *stacks, plim_error *error) {
    ASSERT(count >= 1 && count <= WORKERS_MAX);
    self->count = count;
    for (uint32_t i = 1; i < count; i++) {
        team_member *member = &self->members[i];
        member->team = self;
        char *stack = stacks + (i - 1) * OS_STACK_BYTES;
        if (!os_thread_start(&member->thread, "plim-worker", stack, serve, member, error)) {
            return false;
        }
    }
    return true;
}

void workers_stop(workers *self) {
    if (self->count == 0) {
        return;
    }
    /* Arrive for ourselves and for every thread that failed to start. */
    uint32_t arrivals = 0;
    for (uint32_t i = 0; i < self->count; i++) {
        arrivals += !self->members[i].thread.started;
    }
    self->job = NULL;
    meet(self, arrivals);
    for (uint32_t i = 1; i < self->count; i++) {
        os_thread_join(&self->members[i].thread);
    }
    self->count = 0;
}

void workers_run(workers *self, workers_job *job, void *context) {
    self->job = job;
    self->context = context;
    workers_barrier(self);
    job(context, 0);
    workers_barrier(self);
}
