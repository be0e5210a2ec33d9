/* The vectors of AVX2. backend/cpu/vector/vector.h says what most of these functions do. */
#ifndef BACKEND_CPU_X86_AVX2_VECTOR_H
#define BACKEND_CPU_X86_AVX2_VECTOR_H

#include <immintrin.h>

#include "backend/cpu/vector/inlining.h"

enum {
    LANES = 8,
    VECTOR_BYTES = 32,
    REGISTERS = 16,
    TILE_VECTORS = TILE_ROWS / LANES,
};

typedef __m256 floats;
typedef int32_t integers __attribute__((vector_size(VECTOR_BYTES)));

static inline floats splat(float value) {
    return _mm256_set1_ps(value);
}

static inline floats multiply_add(floats left, floats right, floats sum) {
    return _mm256_fmadd_ps(left, right, sum);
}

static inline floats larger(floats left, floats right) {
    return _mm256_max_ps(left, right);
}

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

static inline floats load_int8(const void *from) {
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadu_si64(from)));
}

static inline void store_f16(void *to, floats values) {
    _mm_storeu_si128(to, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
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

static inline bool any_lane(integers mask) {
    return _mm256_movemask_ps((floats)mask) != 0;
}

#endif
