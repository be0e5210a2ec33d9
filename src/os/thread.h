/* Threads on stacks that the caller planned. */
#ifndef OS_THREAD_H
#define OS_THREAD_H

#include <pthread.h>

#include "base/error.h"

/* One stack, its guard page included. The build raises it for sanitizers. */
#ifndef OS_STACK_BYTES
#define OS_STACK_BYTES ((size_t)512 * 1024)
#endif

typedef struct os_thread {
    pthread_t handle;
    bool started;
} os_thread;

/* `stack` is OS_STACK_BYTES, aligned to a page. The thread takes no signals. */
bool os_thread_start(os_thread *self, const char *name, void *stack, void *(*run)(void *),
                     void *argument, plim_error *error);

/* Does nothing if the thread never started. */
void os_thread_join(os_thread *self);

#endif
