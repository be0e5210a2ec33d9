/* Matmuls with quantised weights, written once over `code_layout`.
 *
 * A group of columns that share a scale is summed exactly, in integers. Groups are then scaled and
 * added in order, as floats. A lone input meets the packed panel as it streams in. For several, the
 * panel is first expanded into whole bytes or words. The arithmetic is the same either way. */
#include "backend/cpu/x86/avx2_stretch.h"

enum {
    INPUTS_MAX = 4, /* at a time */
    /* A term is one lane of inputs against a line of weights: four bytes, or two words. */
    BLOCK_TERMS_MAX = 2 * BLOCK_QUADS,
};

typedef struct expanded_block {
    __m256i codes[BLOCK_TERMS_MAX][TILE_VECTORS];
    __m256 factors[2][TILE_VECTORS];
} expanded_block;

/* One block of weights: in its panel, or expanded. */
typedef struct block_source {
    code_layout layout;
    bool is_expanded;
    const char *panel;
    const char *packed;
    const expanded_block *expanded;
} block_source;

SPECIALISED bool takes_words(code_layout layout) {
    return layout.bits == 8;
}

SPECIALISED size_t block_terms(code_layout layout) {
    return takes_words(layout) ? 2 * BLOCK_QUADS : BLOCK_QUADS;
}

SPECIALISED size_t block_groups(code_layout layout) {
    return BLOCK_COLUMNS / layout_group_columns(layout);
}

SPECIALISED size_t stretch_bytes(code_layout layout) {
    return takes_words(layout) ? sizeof(word_stretch) : sizeof(byte_stretch);
}

/* ---- Reading weights ---- */

/* A quad's bits from a plane, moved to `first_bit` of each byte. */
SPECIALISED __m256i read_plane(const char *plane, uint32_t bits, size_t quad, int first_bit) {
    __m256i line = load_integers(plane + quad * bits / 8 * LINE_BYTES);
    int shift = (int)(quad * bits % 8) - first_bit;
    line = shift >= 0 ? _mm256_srli_epi16(line, shift) : _mm256_slli_epi16(line, -shift);
    return _mm256_and_si256(line, _mm256_set1_epi8((char)(((1 << bits) - 1) << first_bit)));
}

SPECIALISED __m256i read_codes(block_source from, size_t term, size_t vector) {
    if (from.is_expanded) {
        return from.expanded->codes[term][vector];
    }
    const char *plane = from.packed + FACTORS_BYTES + vector * VECTOR_BYTES;
    if (takes_words(from.layout)) {
        __m256i line = load_integers(plane + term / 2 * LINE_BYTES);
        return _mm256_srai_epi16(term % 2 == 0 ? _mm256_slli_epi16(line, 8) : line, 8);
    }
    __m256i low = read_plane(plane, 4, term, 0);
    if (from.layout.bits == 4) {
        return low;
    }
    return _mm256_or_si256(low, read_plane(plane + plane_bytes(4), from.layout.bits - 4, term, 4));
}

/* Factor 0 is the first group's scale. Factor 1 is the second's, or the block's offset. */
SPECIALISED __m256 read_factor(block_source from, size_t factor, size_t vector) {
    if (from.is_expanded) {
        return from.expanded->factors[factor][vector];
    }
    size_t f16_offset = vector * LANES * sizeof(uint16_t);
    if (from.layout.scaling == SCALING_BLOCKS) {
        return load_f16(from.packed + f16_offset);
    }
    size_t outer = from.layout.scaling == SCALING_OFFSET_BLOCKS ? factor : 0;
    __m128i bytes = _mm_loadu_si64(from.packed + factor * TILE_ROWS + vector * LANES);
    return _mm256_mul_ps(load_f16(from.panel + outer * FACTORS_BYTES + f16_offset),
                         _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(bytes)));
}

SPECIALISED block_source find_block(block_source panel, size_t block) {
    if (panel.is_expanded) {
        panel.expanded += block;
        return panel;
    }
    panel.packed = panel.panel + layout_block_offset(panel.layout, block);
    UNROLLED
    for (size_t line = 0; line < layout_block_bytes(panel.layout); line += LINE_BYTES) {
        prefetch(panel.packed, PREFETCH_BYTES + line);
    }
    return panel;
}

SPECIALISED void expand_block(block_source from, expanded_block *to) {
    UNROLLED
    for (size_t vector = 0; vector < TILE_VECTORS; vector++) {
        UNROLLED
        for (size_t term = 0; term < block_terms(from.layout); term++) {
            to->codes[term][vector] = read_codes(from, term, vector);
        }
        to->factors[0][vector] = read_factor(from, 0, vector);
        if (from.layout.scaling != SCALING_BLOCKS) {
            to->factors[1][vector] = read_factor(from, 1, vector);
        }
    }
}

/* ---- Multiplying ---- */

/* Keeps a sum in a register at this point. Integer additions may be reordered, and a compiler left
 * to itself does all the multiplies first and spills their results. */
SPECIALISED __m256i pin(__m256i sum) {
    __asm__ volatile("" : "+x"(sum));
    return sum;
}

/* The integer sums of one group of a block, for `count` inputs. */
SPECIALISED void sum_group(block_source from, size_t block, size_t group, const void *stretches,
                           size_t count, __m256i sums[][TILE_VECTORS]) {
    const word_stretch *words = stretches;
    const byte_stretch *bytes = stretches;
    code_layout layout = from.layout;
    size_t terms = block_terms(layout) / block_groups(layout);
    UNROLLED
    for (size_t done = 0; done < terms; done++) {
        size_t term = group * terms + done;
        __m256i weights[] = {read_codes(from, term, 0), read_codes(from, term, 1)};
        UNROLLED
        for (size_t i = 0; i < count; i++) {
            size_t first = block * BLOCK_COLUMNS;
            __m256i input = takes_words(layout)
                                ? broadcast_lane(words[i].codes + first + term * 2)
                                : broadcast_lane(bytes[i].codes + first + term * LANE_BYTES);
            UNROLLED
            for (size_t vector = 0; vector < TILE_VECTORS; vector++) {
                __m256i sum;
                if (takes_words(layout)) {
                    sum = _mm256_madd_epi16(weights[vector], input);
                    sum = done == 0 ? sum : _mm256_add_epi32(sums[i][vector], sum);
                } else {
                    sum = _mm256_maddubs_epi16(weights[vector], input);
                    if (done > 0) {
                        sum = _mm256_add_epi16(sums[i][vector], sum);
                    } else if (layout_middle(layout) != 0) {
                        size_t index = block * block_groups(layout) + group;
                        sum = _mm256_add_epi16(broadcast_lane(bytes[i].starts[index]), sum);
                    }
                }
                sums[i][vector] = pin(sum);
            }
        }
    }
}

SPECIALISED void add_group(block_source from, size_t block, size_t group, const void *stretches,
                           size_t count, __m256 totals[][TILE_VECTORS]) {
    const byte_stretch *bytes = stretches;
    __m256i sums[INPUTS_MAX][TILE_VECTORS];
    sum_group(from, block, group, stretches, count, sums);
    UNROLLED
    for (size_t i = 0; i < count; i++) {
        UNROLLED
        for (size_t vector = 0; vector < TILE_VECTORS; vector++) {
            __m256i sum = sums[i][vector];
            if (!takes_words(from.layout)) {
                sum = _mm256_madd_epi16(sum, broadcast_lane(bytes[i].steps[block]));
            }
            __m256 total = _mm256_fmadd_ps(_mm256_cvtepi32_ps(sum),
                                           read_factor(from, group, vector), totals[i][vector]);
            if (from.layout.scaling == SCALING_OFFSET_BLOCKS) {
                total = _mm256_fnmadd_ps(_mm256_set1_ps(bytes[i].totals[block]),
                                         read_factor(from, 1, vector), total);
            }
            totals[i][vector] = total;
        }
    }
}

SPECIALISED void multiply_inputs(block_source panel, size_t block_count, const void *stretches,
                                 size_t count, float *products) {
    __m256 totals[INPUTS_MAX][TILE_VECTORS];
    UNROLLED
    for (size_t i = 0; i < count; i++) {
        totals[i][0] = totals[i][1] = _mm256_setzero_ps();
    }
    for (size_t block = 0; block < block_count; block++) {
        block_source from = find_block(panel, block);
        UNROLLED
        for (size_t group = 0; group < block_groups(panel.layout); group++) {
            add_group(from, block, group, stretches, count, totals);
        }
    }
    UNROLLED
    for (size_t i = 0; i < count; i++) {
        float scale = takes_words(panel.layout) ? ((const word_stretch *)stretches)[i].scale
                                                : ((const byte_stretch *)stretches)[i].scale;
        UNROLLED
        for (size_t vector = 0; vector < TILE_VECTORS; vector++) {
            float *product = products + i * TILE_ROWS + vector * LANES;
            _mm256_storeu_ps(product, _mm256_fmadd_ps(totals[i][vector], _mm256_set1_ps(scale),
                                                      _mm256_loadu_ps(product)));
        }
    }
}

SPECIALISED void multiply(code_layout layout, size_t columns, const char *panel,
                          const char *stretches, size_t count, float *products) {
    size_t block_count = columns / BLOCK_COLUMNS;
    block_source source = {.layout = layout, .panel = panel};
    if (count == 1) {
        multiply_inputs(source, block_count, stretches, 1, products);
        return;
    }
    expanded_block expanded[PANEL_BLOCKS];
    for (size_t block = 0; block < block_count; block++) {
        expand_block(find_block(source, block), &expanded[block]);
    }
    source = (block_source){.layout = layout, .is_expanded = true, .expanded = expanded};
    for (; count >= INPUTS_MAX; count -= INPUTS_MAX) {
        multiply_inputs(source, block_count, stretches, INPUTS_MAX, products);
        stretches += INPUTS_MAX * stretch_bytes(layout);
        products += (size_t)INPUTS_MAX * TILE_ROWS;
    }
    UNROLLED
    for (size_t rest = 1; rest < INPUTS_MAX; rest++) {
        if (count == rest) {
            multiply_inputs(source, block_count, stretches, rest, products);
        }
    }
}

static void multiply_q8_0(panel_shape shape, const void *panel, const void *stretches,
                          uint32_t input_count, float *products) {
    multiply(code_layouts[ENCODING_Q8_0], shape.columns, panel, stretches, input_count, products);
}

static void multiply_q4_0(panel_shape shape, const void *panel, const void *stretches,
                          uint32_t input_count, float *products) {
    multiply(code_layouts[ENCODING_Q4_0], shape.columns, panel, stretches, input_count, products);
}

static void multiply_q4_k(panel_shape shape, const void *panel, const void *stretches,
                          uint32_t input_count, float *products) {
    multiply(code_layouts[ENCODING_Q4_K], shape.columns, panel, stretches, input_count, products);
}

static void multiply_q6_k(panel_shape shape, const void *panel, const void *stretches,
                          uint32_t input_count, float *products) {
    multiply(code_layouts[ENCODING_Q6_K], shape.columns, panel, stretches, input_count, products);
}

const matrix_kernel avx2_q8_0 = {&code_packing, &avx2_words, multiply_q8_0};
const matrix_kernel avx2_q4_0 = {&code_packing, &avx2_bytes_q4_0, multiply_q4_0};
const matrix_kernel avx2_q4_k = {&code_packing, &avx2_bytes_q4_k, multiply_q4_k};
const matrix_kernel avx2_q6_k = {&code_packing, &avx2_bytes_q6_k, multiply_q6_k};
