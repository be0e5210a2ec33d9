/* Matmuls with BF16 weights, through VDPBF16PS. That is twice the rate of F32 multiply-adds on some
 * processors, but the inputs must be rounded to BF16 as well, so it is never chosen unasked. */
#include "backend/cpu/vector/floats.h"
#include "backend/cpu/x86/sets.h"

/* Each two columns are rounded into the place of the first. An odd last one is left as it is. */
static void round_in_pairs(panel_shape shape, const float *values, void *stretch) {
    float *rounded = stretch;
    for (size_t i = 0; i < shape.columns; i += LANES) {
        __m256bh halves = _mm512_cvtneps_pbh(load_some(values + i, shape.columns - i, 0));
        store_floats(rounded + i, (floats)_mm512_cvtepu32_epi64((__m256i)halves));
    }
    if (shape.columns % 2 != 0) {
        rounded[shape.columns - 1] = values[shape.columns - 1];
    }
}

static inline floats add_pairs(floats sum, floats weights, floats inputs) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(inputs));
    return sum;
}

SPECIALISED float_pass pass_of(size_t tiles, size_t count, size_t stride_bytes) {
    return (float_pass){ENCODING_BF16, tiles, count, stride_bytes, count * TILE_ROWS, add_pairs};
}

static void multiply(panel_shape shape, const void *panel, const void *stretches, uint32_t count,
                     float *products) {
    run_float_passes(pass_of(1, count, 0), shape.columns, panel, stretches, products);
}

static void multiply_streams(panel_shape shape, const void *panels, size_t stride_bytes,
                             const void *stretch, float *products) {
    run_float_passes(pass_of(STREAMS, 1, stride_bytes), shape.columns, panels, stretch, products);
}

static void multiply_pair(panel_shape shape, const void *panels, size_t stride_bytes,
                          const void *stretches, uint32_t count, float *products) {
    run_float_passes(pass_of(PAIR, count, stride_bytes), shape.columns, panels, stretches,
                     products);
}

const matrix_kernel avx512_bf16 = {
    .packing = &float_packing,
    .stretch_bytes = PANEL_COLUMNS * sizeof(float),
    .convert = round_in_pairs,
    .multiply = multiply,
    .multiply_streams = multiply_streams,
    .multiply_pair = multiply_pair,
};
