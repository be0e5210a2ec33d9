/* Stands in for libc's calls that can fail, in the one program that includes this. It can make any
 * one of them fail, and counts the heap's blocks. */
#ifndef TESTS_FAULTS_H
#define TESTS_FAULTS_H

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))

static struct {
    atomic_long countdown; /* the call that takes this from 1 to 0 fails */
    const char *_Atomic failed_call;
    atomic_long heap_blocks;
} faults;

static bool fails(const char *call, int cause) {
    if (atomic_fetch_sub(&faults.countdown, 1) != 1) {
        return false;
    }
    faults.failed_call = call;
    errno = cause;
    return true;
}

static void *count_block(void *block) {
    faults.heap_blocks += block != NULL;
    return block;
}

/* NOLINTBEGIN(bugprone-reserved-*,readability-inconsistent-*,performance-no-int-to-ptr,misc-def*)
 */
void *__libc_malloc(size_t bytes);
void *__libc_calloc(size_t count, size_t bytes);
void *__libc_realloc(void *block, size_t bytes);
void __libc_free(void *block);

EXPORT void *malloc(size_t bytes) {
    return fails("malloc", ENOMEM) ? NULL : count_block(__libc_malloc(bytes));
}

EXPORT void *calloc(size_t count, size_t bytes) {
    return fails("calloc", ENOMEM) ? NULL : count_block(__libc_calloc(count, bytes));
}

EXPORT void *realloc(void *block, size_t bytes) {
    if (block == NULL) {
        return malloc(bytes);
    }
    return fails("realloc", ENOMEM) ? NULL : __libc_realloc(block, bytes);
}

EXPORT void free(void *block) {
    faults.heap_blocks -= block != NULL;
    __libc_free(block);
}

EXPORT void *mmap(void *address, size_t bytes, int protection, int flags, int file, off_t offset) {
    return fails("mmap", ENOMEM)
               ? MAP_FAILED
               : (void *)syscall(SYS_mmap, address, bytes, protection, flags, file, offset);
}

EXPORT int mprotect(void *address, size_t bytes, int protection) {
    return fails("mprotect", ENOMEM) ? -1 : (int)syscall(SYS_mprotect, address, bytes, protection);
}

/* An engine creates no file, so there is no mode to pass on. */
EXPORT int open(const char *path, int flags, ...) {
    return fails("open", EMFILE) ? -1 : openat(AT_FDCWD, path, flags);
}

EXPORT int stat(const char *restrict path, struct stat *restrict status) {
    return fails("stat", EIO) ? -1 : fstatat(AT_FDCWD, path, status, 0);
}

EXPORT int fstat(int file, struct stat *status) {
    return fails("fstat", EIO) ? -1 : fstatat(file, "", status, AT_EMPTY_PATH);
}

EXPORT ssize_t read(int file, void *data, size_t bytes) {
    return fails("read", EIO) ? -1 : syscall(SYS_read, file, data, bytes);
}

EXPORT ssize_t pread(int file, void *data, size_t bytes, off_t offset) {
    return fails("pread", EIO) ? -1 : syscall(SYS_pread64, file, data, bytes, offset);
}

EXPORT int eventfd(unsigned count, int flags) {
    return fails("eventfd", EMFILE) ? -1 : (int)syscall(SYS_eventfd2, count, flags);
}

EXPORT int pthread_create(pthread_t *restrict thread, const pthread_attr_t *restrict attributes,
                          void *(*run)(void *), void *restrict argument) {
    __typeof__(pthread_create) *create = dlsym(RTLD_NEXT, "pthread_create");
    return fails("pthread_create", EAGAIN) ? EAGAIN : create(thread, attributes, run, argument);
}
/* NOLINTEND(bugprone-reserved-*,readability-inconsistent-*,performance-no-int-to-ptr,misc-def*) */

#endif
