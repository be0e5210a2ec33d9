/* Inputs as the byte dot products of AVX-512 and ARM take them. A stretch depends on nothing but
 * its own values. */
#ifndef BACKEND_CPU_VECTOR_STRETCH_H
#define BACKEND_CPU_VECTOR_STRETCH_H

#include <stdalign.h>

#include "backend/cpu/vector/vector.h"
#include "base/half.h"

/* Adding this rounds to an integer, and leaves it in the low bits. */
#define ROUNDER 0x1.8p23F

enum {
    HALF_BLOCK_VECTORS = BLOCK_COLUMNS / 2 / LANES,
};

/* A value is its block's scale times its code. A group is the columns whose weights share a scale.
 */
typedef struct code_stretch {
    alignas(32) int8_t codes[PANEL_COLUMNS];
    float scales[PANEL_BLOCKS];
    int32_t starts[PANEL_GROUPS_MAX]; /* what a group's sum starts from, to undo the level_bias */
    float totals[PANEL_GROUPS_MAX];   /* of a group's values, for the weights' offset to multiply */
} code_stretch;

/* How much larger than their levels the weights' bytes are when they are multiplied. */
static inline int level_bias(code_layout layout) {
    return layout_is_signed(layout) ? SIGNED_BYTE_BIAS : layout_middle(layout);
}

/* Returns the sum of the codes. */
static inline float round_half_block(const float *values, float factor, int8_t *codes) {
    floats sums = splat(0);
    UNROLLED
    for (size_t i = 0; i < HALF_BLOCK_VECTORS; i++) {
        floats shifted =
            multiply_add(load_floats(values + i * LANES), splat(factor), splat(ROUNDER));
        store_low_bytes(codes + i * LANES, (integers)shifted);
        sums += shifted - ROUNDER;
    }
    return sum_lanes(sums);
}

static inline void convert_to_codes(panel_shape shape, const float *values, void *stretch) {
    code_stretch *self = stretch;
    code_layout layout = code_layouts[layout_for(shape.encoding)];
    size_t groups = BLOCK_COLUMNS / layout_group_columns(layout);
    size_t blocks = shape.columns / BLOCK_COLUMNS;
    float magnitudes[PANEL_BLOCKS];
    for (size_t block = 0; block < blocks; block++) {
        floats largest = splat(MAGNITUDE_LEAST);
        UNROLLED
        for (size_t i = 0; i < BLOCK_COLUMNS; i += LANES) {
            words bits = load_words(values + block * BLOCK_COLUMNS + i);
            largest = larger((floats)(bits & INT32_MAX), largest);
        }
        magnitudes[block] = highest_lane(largest);
    }
    for (size_t block = 0; block < blocks; block++) {
        float sums[2];
        UNROLLED
        for (size_t half = 0; half < 2; half++) {
            size_t first = block * BLOCK_COLUMNS + half * BLOCK_COLUMNS / 2;
            sums[half] =
                round_half_block(values + first, INT8_MAX / magnitudes[block], self->codes + first);
        }
        /* NaN reaches the scale through the sums, and from there the products. */
        float whole = sums[0] + sums[1];
        float scale = magnitudes[block] * (layout_unit(layout) / INT8_MAX) + 0 * whole;
        self->scales[block] = scale;
        for (size_t i = 0; i < groups; i++) {
            float sum = groups == 1 ? whole : sums[i];
            uint32_t integer = float_to_bits(sum + ROUNDER) - float_to_bits(ROUNDER);
            self->starts[block * groups + i] = (int32_t)(integer * (uint32_t)-level_bias(layout));
            self->totals[block * groups + i] = scale * sum;
        }
    }
}

#endif
