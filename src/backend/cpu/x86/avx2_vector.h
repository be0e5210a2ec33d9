/* Small operations on vectors, for the files that are compiled for AVX2. */
#ifndef BACKEND_CPU_X86_AVX2_VECTOR_H
#define BACKEND_CPU_X86_AVX2_VECTOR_H

#include <immintrin.h>

#include "backend/cpu/x86/avx2.h"

/* A kernel is written once, over parameters that are constants at each call. Inlining and
 * unrolling then turn its small arrays into registers. */
#define SPECIALISED static inline __attribute__((always_inline))
#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif

enum {
    LANES = 8,
    VECTOR_BYTES = 32,
    TILE_VECTORS = TILE_ROWS / LANES,
    /* How far ahead of its reads a kernel asks for weights. */
    PREFETCH_BYTES = 2048,
};

static inline __m256i load_integers(const void *from) {
    return _mm256_loadu_si256(from);
}

static inline __m256 load_f16(const void *from) {
    return _mm256_cvtph_ps(_mm_loadu_si128(from));
}

static inline __m256i broadcast_lane(const void *from) {
    int32_t lane;
    memcpy(&lane, from, sizeof lane);
    return _mm256_set1_epi32(lane);
}

/* The address may lie past the end of anything, so it is not formed as a pointer sum. */
SPECIALISED void prefetch(const void *base, size_t offset) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    __builtin_prefetch((const void *)((uintptr_t)base + offset));
}

/* For a single stream. Several are read fastest when left to the processor's own prefetcher. */
SPECIALISED void prefetch_weights(const char *weights, size_t bytes) {
    UNROLLED
    for (size_t line = 0; line < bytes; line += LINE_BYTES) {
        prefetch(weights, PREFETCH_BYTES + line);
    }
}

static inline float sum_lanes(__m256 values) {
    __m128 four = _mm_add_ps(_mm256_castps256_ps128(values), _mm256_extractf128_ps(values, 1));
    __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)));
}

static inline float highest_lane(__m256 values) {
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(values), _mm256_extractf128_ps(values, 1));
    __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)));
}

/* All ones in the first `count` lanes. The count may be negative, or above LANES. */
static inline __m256i first_lanes(int count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

/* exp(x) for x <= 0, to about one unit in the last place; NaN stays NaN. Below -64 it gives 0,
 * which keeps slow subnormal numbers out of what follows. */
static inline __m256 exponential(__m256 x) {
    /* x = n ln 2 + r. Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits. */
    __m256 shifter = _mm256_set1_ps(0x1.8p23F);
    __m256 shifted = _mm256_fmadd_ps(x, _mm256_set1_ps(0x1.715476p0F), shifter);
    __m256 n = _mm256_sub_ps(shifted, shifter);
    __m256 r = _mm256_fnmadd_ps(n, _mm256_set1_ps(0x1.62E43p-1F), x);
    r = _mm256_fnmadd_ps(n, _mm256_set1_ps(-0x1.05C61p-29F), r);

    static const float taylor[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 1.0F / 2, 1, 1};
    __m256 series = _mm256_set1_ps(1.0F / 5040);
    UNROLLED
    for (size_t i = 0; i < sizeof taylor / sizeof *taylor; i++) {
        series = _mm256_fmadd_ps(series, r, _mm256_set1_ps(taylor[i]));
    }
    __m256i exponent = _mm256_slli_epi32(_mm256_castps_si256(shifted), 23);
    __m256i power = _mm256_add_epi32(exponent, _mm256_castps_si256(_mm256_set1_ps(1)));
    __m256 vanishes = _mm256_cmp_ps(x, _mm256_set1_ps(-64), _CMP_LT_OQ);
    return _mm256_andnot_ps(vanishes, _mm256_mul_ps(series, _mm256_castsi256_ps(power)));
}

#endif
