/* Matmuls with F32, F16 and BF16 weights. Inputs stay F32. Each output is one chain of fused
 * multiply-adds along a panel's columns, which is then added to the product so far. */
#include "backend/cpu/x86/avx2_vector.h"
#include "base/math.h"

enum {
    INPUTS_MAX = 6 /* in a pass: 12 sums, 2 weights and an input fill the registers */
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

/* A pass fills `count` rows of products: from as many inputs or, with streams, as many panels. */
typedef struct pass {
    encoding kind;
    size_t count;
    bool has_streams;
    size_t stride_bytes;
} pass;

SPECIALISED void add_column(pass how, const char *pair, size_t column, const float *inputs,
                            __m256 sums[][TILE_VECTORS]) {
    UNROLLED
    for (size_t i = 0; i < how.count; i++) {
        const char *weights = pair + i * how.stride_bytes;
        __m256 input = _mm256_set1_ps(inputs[(how.has_streams ? 0 : i * PANEL_COLUMNS) + column]);
        sums[i][0] = _mm256_fmadd_ps(load_weights(how.kind, weights, column, 0), input, sums[i][0]);
        sums[i][1] = _mm256_fmadd_ps(load_weights(how.kind, weights, column, 1), input, sums[i][1]);
    }
}

SPECIALISED void run_pass(pass how, size_t columns, const char *pair, const float *inputs,
                          float *products) {
    __m256 sums[INPUTS_MAX][TILE_VECTORS];
    UNROLLED
    for (size_t i = 0; i < how.count; i++) {
        sums[i][0] = sums[i][1] = _mm256_setzero_ps();
    }
    for (size_t left = columns / 2; left > 0; left--) {
        if (!how.has_streams) {
            prefetch_weights(pair, pair_bytes(how.kind));
        }
        add_column(how, pair, 0, inputs, sums);
        add_column(how, pair, 1, inputs, sums);
        pair += pair_bytes(how.kind);
        inputs += 2;
    }
    if (columns % 2 != 0) {
        add_column(how, pair, 0, inputs, sums);
    }
    UNROLLED
    for (size_t i = 0; i < how.count * TILE_VECTORS; i++) {
        __m256 sum = sums[i / TILE_VECTORS][i % TILE_VECTORS];
        _mm256_storeu_ps(products + i * LANES,
                         _mm256_add_ps(_mm256_loadu_ps(products + i * LANES), sum));
    }
}

SPECIALISED void multiply_inputs(encoding kind, size_t columns, const char *panel,
                                 const float *inputs, size_t count, float *products) {
    size_t done = 0;
    /* A last pass of one or two inputs has too few sums to hide their latency, so it is avoided. */
    for (; done + INPUTS_MAX == count || done + INPUTS_MAX + 3 <= count; done += INPUTS_MAX) {
        run_pass((pass){kind, .count = INPUTS_MAX}, columns, panel, inputs + done * PANEL_COLUMNS,
                 products + done * TILE_ROWS);
    }
    while (done < count) {
        size_t taken = count - done > INPUTS_MAX ? (count - done) / 2 : count - done;
        UNROLLED
        for (size_t size = 1; size < INPUTS_MAX; size++) {
            if (size == taken) {
                run_pass((pass){kind, .count = size}, columns, panel, inputs + done * PANEL_COLUMNS,
                         products + done * TILE_ROWS);
            }
        }
        done += taken;
    }
}

static const encoding kinds[] = {ENCODING_BF16, ENCODING_F16, ENCODING_F32};

static void multiply(panel_shape shape, const void *panel, const void *stretches,
                     uint32_t input_count, float *products) {
    UNROLLED
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (kinds[i] == shape.encoding) {
            multiply_inputs(kinds[i], shape.columns, panel, stretches, input_count, products);
        }
    }
}

static void multiply_streams(panel_shape shape, const void *panels, size_t stride_bytes,
                             const void *stretch, float *products) {
    UNROLLED
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (kinds[i] == shape.encoding) {
            run_pass((pass){kinds[i], STREAMS, true, stride_bytes}, shape.columns, panels, stretch,
                     products);
        }
    }
}

const matrix_kernel avx2_floats = {&float_packing, PANEL_COLUMNS * sizeof(float), copy_stretch,
                                   multiply, multiply_streams};
