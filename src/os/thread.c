#include "os/thread.h"

#include <errno.h>
#include <signal.h>
#include <sys/mman.h>

#include "os/memory.h"

bool os_thread_start(os_thread *self, const char *name, void *stack, void *(*run)(void *),
                     void *argument, plim_error *error) {
    size_t guard_bytes = os_page_bytes();
    os_touch(stack, OS_STACK_BYTES);
    if (mprotect(stack, guard_bytes, PROT_NONE) != 0) {
        return error_errno(error, PLIM_ERROR_SYSTEM, "cannot guard a thread's stack");
    }
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, (char *)stack + guard_bytes, OS_STACK_BYTES - guard_bytes);

    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int result = pthread_create(&self->handle, &attributes, run, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attributes);
    if (result != 0) {
        errno = result;
        return error_errno(error, PLIM_ERROR_SYSTEM, "cannot start a thread");
    }
    (void)pthread_setname_np(self->handle, name);
    self->started = true;
    return true;
}

void os_thread_join(os_thread *self) {
    if (self->started) {
        pthread_join(self->handle, NULL);
        self->started = false;
    }
}
