/* Matmuls with F32, F16 and BF16 weights. Inputs stay F32. Each output is one chain of fused
 * multiply-adds along a panel's columns, which is then added to the product so far. */
#include "backend/cpu/x86/avx2_vector.h"

enum {
    INPUTS_MAX = 6 /* at a time: 12 sums, 2 weights and an input fill the registers */
};

SPECIALISED size_t pair_bytes(encoding kind) {
    return kind == ENCODING_F32 ? 2 * LINE_BYTES : LINE_BYTES;
}

SPECIALISED __m256 load_weights(encoding kind, const char *pair, size_t column, size_t vector) {
    if (kind == ENCODING_F32) {
        return _mm256_castsi256_ps(
            load_integers(pair + column * LINE_BYTES + vector * VECTOR_BYTES));
    }
    if (kind == ENCODING_F16) {
        return load_f16(pair + (column * TILE_ROWS + vector * LANES) * sizeof(uint16_t));
    }
    __m256i both = load_integers(pair + vector * VECTOR_BYTES);
    return _mm256_castsi256_ps(column == 0 ? _mm256_slli_epi32(both, 16)
                                           : _mm256_and_si256(both, _mm256_set1_epi32(~0xFFFF)));
}

SPECIALISED void add_column(encoding kind, const char *pair, size_t column, const float *inputs,
                            size_t count, __m256 sums[][TILE_VECTORS]) {
    __m256 weights[] = {load_weights(kind, pair, column, 0), load_weights(kind, pair, column, 1)};
    UNROLLED
    for (size_t i = 0; i < count; i++) {
        __m256 input = _mm256_set1_ps(inputs[i * PANEL_COLUMNS + column]);
        sums[i][0] = _mm256_fmadd_ps(weights[0], input, sums[i][0]);
        sums[i][1] = _mm256_fmadd_ps(weights[1], input, sums[i][1]);
    }
}

SPECIALISED void multiply_inputs(encoding kind, size_t columns, const char *pair,
                                 const float *inputs, size_t count, float *products) {
    __m256 sums[INPUTS_MAX][TILE_VECTORS];
    UNROLLED
    for (size_t i = 0; i < count; i++) {
        sums[i][0] = sums[i][1] = _mm256_setzero_ps();
    }
    for (size_t left = columns / 2; left > 0; left--) {
        UNROLLED
        for (size_t line = 0; line < pair_bytes(kind); line += LINE_BYTES) {
            prefetch(pair, PREFETCH_BYTES + line);
        }
        add_column(kind, pair, 0, inputs, count, sums);
        add_column(kind, pair, 1, inputs, count, sums);
        pair += pair_bytes(kind);
        inputs += 2;
    }
    if (columns % 2 != 0) {
        add_column(kind, pair, 0, inputs, count, sums);
    }
    UNROLLED
    for (size_t i = 0; i < count * TILE_VECTORS; i++) {
        __m256 sum = sums[i / TILE_VECTORS][i % TILE_VECTORS];
        _mm256_storeu_ps(products + i * LANES,
                         _mm256_add_ps(_mm256_loadu_ps(products + i * LANES), sum));
    }
}

SPECIALISED void multiply(encoding kind, size_t columns, const char *panel, const float *inputs,
                          size_t count, float *products) {
    for (; count >= INPUTS_MAX; count -= INPUTS_MAX) {
        multiply_inputs(kind, columns, panel, inputs, INPUTS_MAX, products);
        inputs += (size_t)INPUTS_MAX * PANEL_COLUMNS;
        products += (size_t)INPUTS_MAX * TILE_ROWS;
    }
    UNROLLED
    for (size_t rest = 1; rest < INPUTS_MAX; rest++) {
        if (count == rest) {
            multiply_inputs(kind, columns, panel, inputs, rest, products);
        }
    }
}

static void multiply_floats(panel_shape shape, const void *panel, const void *stretches,
                            uint32_t input_count, float *products) {
    if (shape.encoding == ENCODING_BF16) {
        multiply(ENCODING_BF16, shape.columns, panel, stretches, input_count, products);
    } else if (shape.encoding == ENCODING_F16) {
        multiply(ENCODING_F16, shape.columns, panel, stretches, input_count, products);
    } else {
        multiply(ENCODING_F32, shape.columns, panel, stretches, input_count, products);
    }
}

const matrix_kernel avx2_floats = {&float_packing, &float_inputs, multiply_floats};
