/* The vectors of whichever instruction set this file is compiled for. The other headers of this
 * folder are kernels written over them, and each set's source files include the ones it uses.
 *
 * Arithmetic, shifts and comparisons are the compiler's own operators on vectors. An instruction
 * set's header supplies the rest:
 *
 *     LANES, VECTOR_BYTES, REGISTERS
 *     TILE_VECTORS                 the vectors that hold one output for each row of a tile
 *     floats, integers             vectors of F32 and of int32_t
 *     splat(x)                     x in every lane
 *     multiply_add(a, b, c)        a * b + c, rounded once
 *     larger(a, b)                 lane by lane
 *     load_f16, load_int8          LANES narrow numbers as floats
 *     store_f16                    rounding to nearest
 *     sum_lanes, highest_lane      across a vector of floats
 *     any_lane(mask)               whether a comparison held anywhere
 */
#ifndef BACKEND_CPU_VECTOR_VECTOR_H
#define BACKEND_CPU_VECTOR_VECTOR_H

#if defined(__AVX512F__)
#include "backend/cpu/x86/avx512_vector.h"
#elif defined(__AVX2__)
#include "backend/cpu/x86/avx2_vector.h"
#else
#include "backend/cpu/arm/neon_vector.h"
#endif

#include "backend/cpu/kernels.h"
#include "base/math.h"

typedef uint32_t words __attribute__((vector_size(VECTOR_BYTES)));

static inline floats load_floats(const void *from) {
    floats values;
    memcpy(&values, from, sizeof values);
    return values;
}

static inline words load_words(const void *from) {
    words values;
    memcpy(&values, from, sizeof values);
    return values;
}

static inline void store_floats(void *to, floats values) {
    memcpy(to, &values, sizeof values);
}

/* Takes at most `count` values, and puts `filler` in the other lanes. */
static inline floats load_some(const float *from, size_t count, float filler) {
    if (count >= LANES) {
        return load_floats(from);
    }
    floats values = splat(filler);
    memcpy(&values, from, count * sizeof(float));
    return values;
}

/* `mask` is the result of a comparison. */
static inline floats choose(integers mask, floats if_true, floats if_false) {
    return (floats)((mask & (integers)if_true) | (~mask & (integers)if_false));
}

/* exp(x) for x <= 0, to about one unit in the last place; NaN stays NaN. Below -64 it gives 0,
 * which keeps slow subnormal numbers out of what follows. */
static inline floats exponential(floats x) {
    /* x = n ln 2 + r. Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits. */
    floats shifted = multiply_add(x, splat(0x1.715476p0F), splat(0x1.8p23F));
    floats n = shifted - 0x1.8p23F;
    floats r = multiply_add(n, splat(-0x1.62E43p-1F), x);
    r = multiply_add(n, splat(0x1.05C61p-29F), r);

    static const float taylor[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 1.0F / 2, 1, 1};
    floats series = splat(1.0F / 5040);
    UNROLLED
    for (size_t i = 0; i < COUNT_OF(taylor); i++) {
        series = multiply_add(series, r, splat(taylor[i]));
    }
    floats power = (floats)(((words)shifted << 23) + (words)splat(1));
    return choose(x < -64.0F, splat(0), series * power);
}

#endif
