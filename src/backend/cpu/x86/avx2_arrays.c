/* The kernels that make one pass over an array of floats. */
#include "backend/cpu/x86/avx2_vector.h"
#include "base/math.h"

void avx2_narrow(const float *values, size_t count, uint16_t *halves) {
    for (size_t i = 0; i < count; i += LANES) {
        /* In this order of operands, NaN passes through. */
        __m256 value = _mm256_min_ps(_mm256_set1_ps(F16_LARGEST), _mm256_loadu_ps(values + i));
        value = _mm256_max_ps(_mm256_set1_ps(-F16_LARGEST), value);
        _mm_storeu_si128((void *)(halves + i), _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
    }
}

void avx2_swiglu(float *gates, const float *ups, size_t count) {
    __m256 one = _mm256_set1_ps(1);
    for (size_t i = 0; i < count; i += LANES) {
        /* With e = exp(-|x|), the sigmoid is 1 / (1 + e) above zero and e / (1 + e) below. */
        __m256 gate = _mm256_loadu_ps(gates + i);
        __m256 small = exponential(_mm256_or_ps(gate, _mm256_set1_ps(-0.0F)));
        __m256 above = _mm256_mul_ps(gate, _mm256_blendv_ps(one, small, gate));
        __m256 silu = _mm256_div_ps(above, _mm256_add_ps(one, small));
        _mm256_storeu_ps(gates + i, _mm256_mul_ps(silu, _mm256_loadu_ps(ups + i)));
    }
}

float avx2_sum_exponentials(const float *values, size_t count, float shift) {
    /* Summed as doubles: a vocabulary's many small terms would vanish beside its largest. */
    __m256d sums[2] = {_mm256_setzero_pd(), _mm256_setzero_pd()};
    for (size_t i = 0; i < count; i += LANES) {
        __m256i present = first_lanes((int)MIN(LANES, count - i));
        __m256 value =
            _mm256_sub_ps(_mm256_maskload_ps(values + i, present), _mm256_set1_ps(shift));
        __m256 term = _mm256_and_ps(exponential(value), _mm256_castsi256_ps(present));
        sums[0] = _mm256_add_pd(sums[0], _mm256_cvtps_pd(_mm256_castps256_ps128(term)));
        sums[1] = _mm256_add_pd(sums[1], _mm256_cvtps_pd(_mm256_extractf128_ps(term, 1)));
    }
    double lanes[4];
    _mm256_storeu_pd(lanes, _mm256_add_pd(sums[0], sums[1]));
    return (float)(lanes[0] + lanes[1] + lanes[2] + lanes[3]);
}

size_t avx2_find_above(const float *values, size_t count, float threshold) {
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        __m256 is_above =
            _mm256_cmp_ps(_mm256_loadu_ps(values + i), _mm256_set1_ps(threshold), _CMP_GT_OQ);
        unsigned lanes = (unsigned)_mm256_movemask_ps(is_above);
        if (lanes != 0) {
            return i + (size_t)__builtin_ctz(lanes);
        }
    }
    return i + portable_kernels.find_above(values + i, count - i, threshold);
}
