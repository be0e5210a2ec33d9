/* The kernels that make one pass over an array of floats. */
#ifndef BACKEND_CPU_VECTOR_ARRAYS_H
#define BACKEND_CPU_VECTOR_ARRAYS_H

#include <math.h>

#include "backend/cpu/vector/delta.h"

static inline void narrow(const float *values, size_t count, uint16_t *halves) {
    for (size_t i = 0; i < count; i += LANES) {
        floats value = load_some(values + i, count - i, 0);
        value = choose(value > F16_LARGEST, splat(F16_LARGEST), value);
        value = choose(value < -F16_LARGEST, splat(-F16_LARGEST), value);
        if (i + LANES <= count) {
            store_f16(halves + i, value);
        } else {
            uint16_t last[LANES];
            store_f16(last, value);
            memcpy(halves + i, last, (count - i) * sizeof *last);
        }
    }
}

static inline floats minus_magnitude(floats x) {
    return (floats)((integers)x | INT32_MIN);
}

/* With e = exp(-|z|), the sigmoid is 1 / (1 + e) above zero and e / (1 + e) below. */
static inline floats times_sigmoid(floats x, floats z) {
    floats small = exponential(minus_magnitude(z));
    return choose(z < 0.0F, x * small, x) / (small + 1.0F);
}

/* The normal distribution's tail is Abramowitz and Stegun's 26.2.17, which is within 7.5e-8. */
static inline floats gelu(floats x) {
    static const float terms[] = {-1.821255978F, 1.781477937F, -0.356563782F, 0.319381530F};
    floats t = 1.0F / multiply_add(minus_magnitude(x), splat(-0.2316419F), splat(1));
    floats series = splat(1.330274429F);
    UNROLLED
    for (size_t i = 0; i < COUNT_OF(terms); i++) {
        series = multiply_add(series, t, splat(terms[i]));
    }
    floats density = exponential(x * x * -0.5F) * 0.3989422804F;
    floats tail = density * (series * t);
    return x * choose(x < 0.0F, tail, 1.0F - tail);
}

static inline floats gelu_tanh(floats x) {
    floats slope =
        multiply_add(x * x, splat(GELU_TANH_SLOPE * GELU_TANH_CUBIC), splat(GELU_TANH_SLOPE));
    return times_sigmoid(x, x * slope);
}

static inline void activate(nonlinearity f, float *values, const float *factors, size_t count) {
    if (f != NONLINEARITY_SILU && f != NONLINEARITY_GELU_QUICK && f != NONLINEARITY_GELU &&
        f != NONLINEARITY_GELU_TANH) {
        portable_kernels.activate(f, values, factors, count);
        return;
    }
    for (size_t i = 0; i < count; i += LANES) {
        floats x = load_floats(values + i);
        if (f == NONLINEARITY_SILU) {
            x = times_sigmoid(x, x);
        } else if (f == NONLINEARITY_GELU_QUICK) {
            x = times_sigmoid(x, x * GELU_QUICK_SLOPE);
        } else {
            x = f == NONLINEARITY_GELU ? gelu(x) : gelu_tanh(x);
        }
        if (factors != NULL) {
            x *= load_floats(factors + i);
        }
        store_floats(values + i, x);
    }
}

static inline float sum_exponentials(const float *values, size_t count, float shift) {
    /* Summed as doubles: a vocabulary's many small terms would vanish beside its largest. */
    double sums[LANES] = {0};
    for (size_t i = 0; i < count; i += LANES) {
        float terms[LANES];
        store_floats(terms, exponential(load_some(values + i, count - i, -INFINITY) - shift));
        for (size_t lane = 0; lane < LANES; lane++) {
            sums[lane] += terms[lane];
        }
    }
    double sum = 0;
    for (size_t lane = 0; lane < LANES; lane++) {
        sum += sums[lane];
    }
    return (float)sum;
}

static inline size_t find_above(const float *values, size_t count, float threshold) {
    size_t i = 0;
    while (i + LANES <= count && !any_lane(load_floats(values + i) > threshold)) {
        i += LANES;
    }
    while (i < count && !(values[i] > threshold)) {
        i++;
    }
    return i;
}

/* For a set's initialiser. */
#define ARRAY_KERNELS                                                                              \
    .narrow = narrow, .activate = activate, .sum_exponentials = sum_exponentials,                  \
    .find_above = find_above, .delta = delta

#endif
