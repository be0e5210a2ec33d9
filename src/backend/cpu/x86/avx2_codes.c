/* Matmuls with quantised weights, written once over `code_layout`.
 *
 * A group of columns that share a scale is summed exactly, in integers. Groups are then scaled and
 * added in order, as floats. The first few inputs meet the packed panel as it streams in, and that
 * pass also saves the codes as whole bytes or words for the inputs that follow. */
#include <assert.h>

#include "backend/cpu/x86/avx2_stretch.h"

enum {
    INPUTS_MAX = 4, /* in a pass; with more, the sums no longer stay in registers */
    /* A term is one lane of an input against a line of weights: four bytes, or two words. */
    PANEL_TERMS_MAX = PANEL_COLUMNS / 2,
    PANEL_GROUPS_MAX = 2 * PANEL_BLOCKS,
};

static_assert((int)STREAMS <= (int)INPUTS_MAX, "a stream takes the registers of an input");

typedef struct expanded_panel {
    __m256i codes[PANEL_TERMS_MAX][TILE_VECTORS];
    __m256 scales[PANEL_GROUPS_MAX][TILE_VECTORS];
    __m256 offsets[PANEL_BLOCKS][TILE_VECTORS];
} expanded_panel;

typedef enum reading {
    READ_PACKED,
    READ_AND_EXPAND,
    READ_EXPANDED,
    READ_STREAMS, /* packed, with a panel for each row of products and one input for all */
} reading;

/* One trip along a panel, which adds to `count` rows of products. */
typedef struct pass {
    code_layout layout;
    reading reading;
    size_t count;
    const char *panel;
    size_t stride_bytes; /* between streams */
    expanded_panel *expanded;
} pass;

SPECIALISED size_t block_groups(code_layout layout) {
    return BLOCK_COLUMNS / layout_group_columns(layout);
}

SPECIALISED size_t group_terms(code_layout layout) {
    return layout_group_columns(layout) / (takes_words(layout) ? 2 : LANE_BYTES);
}

SPECIALISED const void *input_for(pass how, const char *stretches, size_t row) {
    size_t stretch_bytes = takes_words(how.layout) ? sizeof(word_stretch) : sizeof(byte_stretch);
    return how.reading == READ_STREAMS ? stretches : stretches + row * stretch_bytes;
}

/* ---- Reading weights ---- */

/* Which weights: those of a group of columns, for one vector of one row of products. */
typedef struct place {
    size_t group;
    size_t row;
    size_t vector;
} place;

SPECIALISED const char *panel_at(pass how, place at) {
    return how.panel + at.row * how.stride_bytes;
}

SPECIALISED const char *block_at(pass how, place at) {
    return panel_at(how, at) + layout_block_offset(how.layout, at.group / block_groups(how.layout));
}

/* A quad's bits from the plane that holds `first_bit`, moved to that bit of each byte. */
SPECIALISED __m256i read_plane(pass how, place at, size_t quad, uint32_t first_bit, uint32_t bits) {
    size_t groups = block_groups(how.layout);
    const char *lines = block_at(how, at) + FACTORS_BYTES + plane_bytes(first_bit) +
                        at.group % groups * (plane_bytes(bits) / groups);
    __m256i line = load_integers(lines + quad * bits / 8 * LINE_BYTES + at.vector * VECTOR_BYTES);
    int shift = (int)(quad * bits % 8) - (int)first_bit;
    line = shift >= 0 ? _mm256_srli_epi16(line, shift) : _mm256_slli_epi16(line, -shift);
    return _mm256_and_si256(line, _mm256_set1_epi8((char)(((1 << bits) - 1) << first_bit)));
}

SPECIALISED __m256i unpack_codes(pass how, place at, size_t term) {
    if (takes_words(how.layout)) {
        __m256i line = read_plane(how, at, term / 2, 0, 8);
        return _mm256_srai_epi16(term % 2 == 0 ? _mm256_slli_epi16(line, 8) : line, 8);
    }
    __m256i low = read_plane(how, at, term, 0, 4);
    uint32_t high_bits = how.layout.bits - 4;
    return high_bits == 0 ? low : _mm256_or_si256(low, read_plane(how, at, term, 4, high_bits));
}

SPECIALISED __m256i read_codes(pass how, place at, size_t term) {
    size_t index = at.group * group_terms(how.layout) + term;
    if (how.reading == READ_EXPANDED) {
        return how.expanded->codes[index][at.vector];
    }
    __m256i codes = unpack_codes(how, at, term);
    if (how.reading == READ_AND_EXPAND) {
        how.expanded->codes[index][at.vector] = codes;
    }
    return codes;
}

SPECIALISED __m256 unpack_factor(pass how, place at, bool is_offset) {
    size_t f16_bytes = at.vector * LANES * sizeof(uint16_t);
    if (how.layout.scaling == SCALING_BLOCKS) {
        return load_f16(block_at(how, at) + f16_bytes);
    }
    size_t factor = is_offset ? 1 : at.group % block_groups(how.layout);
    __m128i bytes = _mm_loadu_si64(block_at(how, at) + factor * TILE_ROWS + at.vector * LANES);
    return _mm256_mul_ps(load_f16(panel_at(how, at) + (is_offset ? FACTORS_BYTES : 0) + f16_bytes),
                         _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(bytes)));
}

/* A group's scale, or its offset. */
SPECIALISED __m256 read_factor(pass how, place at, bool is_offset) {
    if (how.reading != READ_EXPANDED && how.reading != READ_AND_EXPAND) {
        return unpack_factor(how, at, is_offset);
    }
    __m256 *saved = is_offset ? how.expanded->offsets[at.group] : how.expanded->scales[at.group];
    if (how.reading == READ_AND_EXPAND) {
        saved[at.vector] = unpack_factor(how, at, is_offset);
    }
    return saved[at.vector];
}

/* The rows of a pass share the first one's weights, unless they are streams. */
SPECIALISED bool needs_reading(pass how, place at) {
    return at.row == 0 || how.reading == READ_STREAMS;
}

/* ---- Multiplying ---- */

/* Has a sum computed by this point. Left to itself, a compiler puts off the additions of an
 * unrolled loop until after all the multiplies, and spills their results. */
SPECIALISED __m256i pin(__m256i sum) {
    __asm__ volatile("" : : "x"(sum));
    return sum;
}

/* Adds one term to a group's sum, which term 0 starts afresh. */
SPECIALISED __m256i add_term(code_layout layout, __m256i sum, __m256i weights, const void *stretch,
                             size_t group, size_t term) {
    size_t first_column = group * layout_group_columns(layout);
    if (takes_words(layout)) {
        const word_stretch *input = stretch;
        __m256i words = broadcast_lane(input->codes + first_column + term * 2);
        __m256i product = _mm256_madd_epi16(weights, words);
        return term == 0 ? product : _mm256_add_epi32(sum, product);
    }
    const byte_stretch *input = stretch;
    __m256i bytes = broadcast_lane(input->codes + first_column + term * LANE_BYTES);
    if (term == 0) {
        sum = layout_middle(layout) != 0 ? broadcast_lane(input->starts[group])
                                         : _mm256_setzero_si256();
    }
    return _mm256_add_epi16(sum, _mm256_maddubs_epi16(weights, bytes));
}

SPECIALISED void sum_group(pass how, size_t group, const char *stretches, __m256i *sums) {
    /* Inputs take turns at each term. A stream first uses up the lines that it has loaded. */
    size_t turn_terms = how.reading == READ_STREAMS ? 4 : 1;
    __m256i weights[TILE_VECTORS];
    UNROLLED
    for (size_t first = 0; first < group_terms(how.layout); first += turn_terms) {
        UNROLLED
        for (size_t i = 0; i < how.count * TILE_VECTORS; i++) {
            place at = {group, i / TILE_VECTORS, i % TILE_VECTORS};
            const void *input = input_for(how, stretches, at.row);
            UNROLLED
            for (size_t term = first; term < first + turn_terms; term++) {
                if (needs_reading(how, at)) {
                    weights[at.vector] = read_codes(how, at, term);
                }
                sums[i] =
                    pin(add_term(how.layout, sums[i], weights[at.vector], input, group, term));
            }
        }
    }
}

SPECIALISED void add_group(pass how, size_t group, const char *stretches, __m256 *totals) {
    __m256i sums[INPUTS_MAX * TILE_VECTORS] = {0};
    sum_group(how, group, stretches, sums);
    bool has_offsets = how.layout.scaling == SCALING_OFFSET_BLOCKS;
    size_t block = group / block_groups(how.layout);
    __m256 scales[TILE_VECTORS];
    __m256 offsets[TILE_VECTORS];
    UNROLLED
    for (size_t i = 0; i < how.count * TILE_VECTORS; i++) {
        place at = {group, i / TILE_VECTORS, i % TILE_VECTORS};
        if (needs_reading(how, at)) {
            scales[at.vector] = read_factor(how, at, false);
            offsets[at.vector] = has_offsets ? read_factor(how, at, true) : _mm256_setzero_ps();
        }
        const byte_stretch *input = input_for(how, stretches, at.row);
        if (!takes_words(how.layout)) {
            sums[i] = _mm256_madd_epi16(sums[i], broadcast_lane(input->steps[block]));
        }
        totals[i] = _mm256_fmadd_ps(_mm256_cvtepi32_ps(sums[i]), scales[at.vector], totals[i]);
        if (has_offsets) {
            __m256 input_total = _mm256_set1_ps(input->totals[block]);
            totals[i] = _mm256_fnmadd_ps(input_total, offsets[at.vector], totals[i]);
        }
    }
}

SPECIALISED void run_pass(pass how, size_t columns, const char *stretches, float *products) {
    __m256 totals[INPUTS_MAX * TILE_VECTORS] = {0};
    size_t group_bytes = layout_block_bytes(how.layout) / block_groups(how.layout);
    for (size_t group = 0; group < columns / layout_group_columns(how.layout); group++) {
        if (how.reading == READ_PACKED || how.reading == READ_AND_EXPAND) {
            prefetch_weights(how.panel + group * group_bytes, group_bytes);
        }
        add_group(how, group, stretches, totals);
    }
    UNROLLED
    for (size_t i = 0; i < how.count * TILE_VECTORS; i++) {
        const void *input = input_for(how, stretches, i / TILE_VECTORS);
        float scale = takes_words(how.layout) ? ((const word_stretch *)input)->scale
                                              : ((const byte_stretch *)input)->scale;
        __m256 product = _mm256_loadu_ps(products + i * LANES);
        _mm256_storeu_ps(products + i * LANES,
                         _mm256_fmadd_ps(totals[i], _mm256_set1_ps(scale), product));
    }
}

SPECIALISED void multiply_inputs(code_layout layout, size_t columns, const char *panel,
                                 const char *stretches, size_t count, float *products) {
    expanded_panel expanded;
    size_t done = 0;
    if (count >= INPUTS_MAX) {
        pass how = {layout, READ_AND_EXPAND, INPUTS_MAX, panel, .expanded = &expanded};
        run_pass(how, columns, stretches, products);
        how.reading = READ_EXPANDED;
        for (done = INPUTS_MAX; done + INPUTS_MAX <= count; done += INPUTS_MAX) {
            run_pass(how, columns, input_for(how, stretches, done), products + done * TILE_ROWS);
        }
    }
    UNROLLED
    for (size_t rest = 1; rest < INPUTS_MAX; rest++) {
        if (done + rest == count) {
            pass how = {layout, READ_PACKED, rest, .panel = panel};
            run_pass(how, columns, input_for(how, stretches, done), products + done * TILE_ROWS);
        }
    }
}

static void multiply(panel_shape shape, const void *panel, const void *stretches,
                     uint32_t input_count, float *products) {
    layout_name wanted = layout_for(shape.encoding);
    UNROLLED
    for (size_t name = 0; name < LAYOUT_COUNT; name++) {
        if (name == wanted) {
            multiply_inputs(code_layouts[name], shape.columns, panel, stretches, input_count,
                            products);
        }
    }
}

static void multiply_streams(panel_shape shape, const void *panels, size_t stride_bytes,
                             const void *stretch, float *products) {
    layout_name wanted = layout_for(shape.encoding);
    UNROLLED
    for (size_t name = 0; name < LAYOUT_COUNT; name++) {
        if (name == wanted) {
            pass how = {code_layouts[name], READ_STREAMS, STREAMS, panels, stride_bytes, NULL};
            run_pass(how, shape.columns, stretch, products);
        }
    }
}

const matrix_kernel *avx2_kernel_for_codes(encoding kind) {
    static const matrix_kernel words = {&code_packing, sizeof(word_stretch), avx2_convert_to_words,
                                        multiply, multiply_streams};
    static const matrix_kernel bytes = {&code_packing, sizeof(byte_stretch), avx2_convert_to_bytes,
                                        multiply, multiply_streams};
    return takes_words(code_layouts[layout_for(kind)]) ? &words : &bytes;
}
