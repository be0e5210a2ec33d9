/* For LD_PRELOAD. Counts calls to the allocator and to mmap, before and after the process writes
 * "ready: " to stderr, in the file that CALL_COUNTER_FILE names. */
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))

typedef enum call_kind {
    CALL_ALLOCATE,
    CALL_FREE,
    CALL_MAP,
    CALL_UNMAP,
    CALL_KINDS,
} call_kind;

typedef struct counts {
    _Atomic uint64_t is_ready;
    _Atomic uint64_t calls[2][CALL_KINDS]; /* before, after */
} counts;

static counts *shared;

/* NOLINTBEGIN(bugprone-reserved-*,readability-inconsistent-*,performance-no-int-to-ptr) */
void *__libc_malloc(size_t bytes);
void *__libc_calloc(size_t count, size_t bytes);
void *__libc_realloc(void *block, size_t bytes);
void *__libc_memalign(size_t alignment, size_t bytes);
void __libc_free(void *block);

static void note(call_kind kind) {
    if (shared != NULL) {
        shared->calls[shared->is_ready][kind]++;
    }
}

EXPORT void *malloc(size_t bytes) {
    note(CALL_ALLOCATE);
    return __libc_malloc(bytes);
}

EXPORT void *calloc(size_t count, size_t bytes) {
    note(CALL_ALLOCATE);
    return __libc_calloc(count, bytes);
}

EXPORT void *realloc(void *block, size_t bytes) {
    note(CALL_ALLOCATE);
    return __libc_realloc(block, bytes);
}

EXPORT void *memalign(size_t alignment, size_t bytes) {
    note(CALL_ALLOCATE);
    return __libc_memalign(alignment, bytes);
}

EXPORT void *aligned_alloc(size_t alignment, size_t bytes) {
    return memalign(alignment, bytes);
}

EXPORT int posix_memalign(void **block, size_t alignment, size_t bytes) {
    *block = memalign(alignment, bytes);
    return *block != NULL ? 0 : ENOMEM;
}

EXPORT void free(void *block) {
    if (block != NULL) {
        note(CALL_FREE);
        __libc_free(block);
    }
}

EXPORT void *mmap(void *address, size_t bytes, int protection, int flags, int file, off_t offset) {
    note(CALL_MAP);
    return (void *)syscall(SYS_mmap, address, bytes, protection, flags, file, offset);
}

EXPORT void *mmap64(void *address, size_t bytes, int protection, int flags, int file,
                    off64_t offset) {
    return mmap(address, bytes, protection, flags, file, offset);
}

EXPORT void *mremap(void *address, size_t old_bytes, size_t bytes, int flags, ...) {
    note(CALL_MAP);
    va_list arguments;
    va_start(arguments, flags);
    void *target = (flags & MREMAP_FIXED) != 0 ? va_arg(arguments, void *) : NULL;
    va_end(arguments);
    return (void *)syscall(SYS_mremap, address, old_bytes, bytes, flags, target);
}

EXPORT int munmap(void *address, size_t bytes) {
    note(CALL_UNMAP);
    return (int)syscall(SYS_munmap, address, bytes);
}

EXPORT ssize_t write(int descriptor, const void *data, size_t bytes) {
    static const char ready[] = "ready: ";
    if (shared != NULL && descriptor == STDERR_FILENO && bytes >= strlen(ready) &&
        memcmp(data, ready, strlen(ready)) == 0) {
        shared->is_ready = 1;
    }
    return syscall(SYS_write, descriptor, data, bytes);
}
/* NOLINTEND(bugprone-reserved-*,readability-inconsistent-*,performance-no-int-to-ptr) */

__attribute__((constructor)) static void open_counts(void) {
    const char *path = getenv("CALL_COUNTER_FILE");
    int file = path != NULL ? open(path, O_RDWR | O_CREAT | O_TRUNC, 0600) : -1;
    if (file < 0 || ftruncate(file, sizeof *shared) != 0) {
        abort();
    }
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    (void)close(file);
}
