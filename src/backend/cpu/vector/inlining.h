/* How kernels ask the compiler for straight-line code, and the processor for memory. */
#ifndef BACKEND_CPU_VECTOR_INLINING_H
#define BACKEND_CPU_VECTOR_INLINING_H

#include "backend/cpu/panel.h"

/* A kernel is written once, over parameters that are constants at each call. Inlining and
 * unrolling then turn its small arrays into registers. With a sanitizer's checks in every copy that
 * takes many minutes to compile, so there the one copy is left as it is written. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SPECIALISED static __attribute__((noinline, unused))
#define UNROLLED
#else
#define SPECIALISED static inline __attribute__((always_inline))
#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 32")
#endif
#endif

enum {
    PREFETCH_BYTES = 2048,      /* how far ahead of its reads a kernel asks for weights */
    LONE_PREFETCH_BYTES = 8192, /* the same, where one input leaves little to do but read */
};

/* The address may lie past the end of anything, so it is not formed as a pointer sum. */
SPECIALISED void prefetch(const void *base, size_t offset) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    __builtin_prefetch((const void *)((uintptr_t)base + offset));
}

SPECIALISED void prefetch_lines(const void *base, size_t offset, size_t bytes) {
    UNROLLED
    for (size_t line = 0; line < bytes; line += LINE_BYTES) {
        prefetch(base, offset + line);
    }
}

/* For one panel or a pair. STREAMS are read fastest when left to the processor's own prefetcher. */
SPECIALISED void prefetch_weights(const char *weights, size_t bytes) {
    prefetch_lines(weights, PREFETCH_BYTES, bytes);
}

#endif
