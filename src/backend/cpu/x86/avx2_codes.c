/* Matmuls with quantised weights, written once over `code_layout`.
 *
 * A group of columns that share a scale is summed exactly, in integers. Groups are then scaled and
 * added in order, as floats. The first few inputs meet the packed panel as it streams in, and that
 * pass also saves the codes as whole bytes or words for the inputs that follow. */
#include <assert.h>

#include "backend/cpu/x86/avx2_stretch.h"
#include "backend/cpu/x86/sets.h"

enum {
    INPUTS_MAX = 4, /* in a pass; with more, the sums no longer stay in registers */
    /* A term is one lane of an input against a line of weights: four bytes, or two words. */
    PANEL_TERMS_MAX = PANEL_COLUMNS / 2,
};

static_assert((int)STREAMS <= (int)INPUTS_MAX, "a stream takes the registers of an input");

typedef struct expanded_panel {
    __m256i codes[PANEL_TERMS_MAX][TILE_VECTORS];
    __m256 scales[PANEL_GROUPS_MAX][TILE_VECTORS];
    __m256 offsets[PANEL_GROUPS_MAX][TILE_VECTORS];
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
    const code_format *format;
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
    size_t half = at.group % groups;
    const char *lines = block_at(how, at) + layout_planes_offset(how.layout) +
                        plane_bytes(first_bit) + half * (bits / groups) * LINE_BYTES;
    __m256i line = load_integers(lines + quad * bits / 8 * LINE_BYTES + at.vector * VECTOR_BYTES);
    if (bits < groups) { /* both halves of the block are in one line */
        line = _mm256_srlv_epi32(line, _mm256_set1_epi32((int)half * 4));
    }
    int shift = (int)(quad * bits % 8) - (int)first_bit;
    line = shift >= 0 ? _mm256_srli_epi16(line, shift) : _mm256_slli_epi16(line, -shift);
    return _mm256_and_si256(line, _mm256_set1_epi8((char)(((1 << bits) - 1) << first_bit)));
}

SPECIALISED __m256i unpack_quad(pass how, place at, size_t quad) {
    uint32_t low_bits = layout_low_bits(how.layout);
    __m256i codes = read_plane(how, at, quad, 0, low_bits);
    if (how.layout.bits > low_bits) {
        codes =
            _mm256_or_si256(codes, read_plane(how, at, quad, low_bits, how.layout.bits - low_bits));
    }
    if (how.layout.has_codebook) {
        __m128i levels = _mm_loadu_si128((const void *)how.format->codebook);
        codes = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(levels), codes);
    }
    return codes;
}

SPECIALISED __m256i unpack_codes(pass how, place at, size_t term) {
    if (!takes_words(how.layout)) {
        return unpack_quad(how, at, term);
    }
    __m256i bytes = unpack_quad(how, at, term / 2);
    return _mm256_srai_epi16(term % 2 == 0 ? _mm256_slli_epi16(bytes, 8) : bytes, 8);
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

/* From 16 signed bytes, one for each row. */
SPECIALISED __m256i load_bytes(const char *bytes, place at) {
    return _mm256_cvtepi8_epi32(_mm_loadu_si64(bytes + at.vector * LANES));
}

SPECIALISED __m256i take_nibble(__m256i bytes, size_t which) {
    return _mm256_and_si256(_mm256_srli_epi32(bytes, (int)which * 4), _mm256_set1_epi32(15));
}

/* The row's F16 scale or offset, times the group's byte or nibble. */
SPECIALISED __m256 unpack_product(pass how, place at, bool is_offset) {
    size_t groups = block_groups(how.layout);
    size_t factor = groups == 1 ? is_offset : at.group % groups;
    __m256i factors = load_bytes(block_at(how, at) + factor * TILE_ROWS, at);
    if (how.layout.scaling == SCALING_OFFSET_HALF_BLOCKS) {
        factors = take_nibble(factors, is_offset);
    }
    const char *halves = panel_at(how, at) + (is_offset ? FACTORS_BYTES : 0);
    return _mm256_mul_ps(load_f16(halves + at.vector * LANES * sizeof(uint16_t)),
                         _mm256_cvtepi32_ps(factors));
}

SPECIALISED __m256 unpack_scale(pass how, place at) {
    if (!layout_has_block_scales(how.layout)) {
        return unpack_product(how, at, false);
    }
    const void *halves = block_at(how, at) + at.vector * LANES * sizeof(uint16_t);
    if (layout_allows_bf16(how.layout) && how.format->has_bf16_scales) {
        __m256i words = _mm256_cvtepu16_epi32(_mm_loadu_si128(halves));
        return _mm256_castsi256_ps(_mm256_slli_epi32(words, 16));
    }
    return load_f16(halves);
}

SPECIALISED __m256 unpack_offset(pass how, place at) {
    if (how.layout.scaling == SCALING_ZERO_POINTS) {
        __m256i zeros =
            load_bytes(panel_at(how, at) + layout_zeros_offset(how.layout, at.group), at);
        zeros = how.layout.bits == 4 ? take_nibble(zeros, at.group % 2) : zeros;
        return _mm256_mul_ps(unpack_scale(how, at), _mm256_cvtepi32_ps(zeros));
    }
    __m256 offset =
        how.layout.scaling == SCALING_BLOCK_PAIRS
            ? load_f16(block_at(how, at) + FACTORS_BYTES + at.vector * LANES * sizeof(uint16_t))
            : unpack_product(how, at, true);
    __m256 centre = _mm256_set1_ps((float)code_centre(how.layout));
    return code_centre(how.layout) == 0 ? offset
                                        : _mm256_fnmadd_ps(centre, unpack_scale(how, at), offset);
}

SPECIALISED __m256 unpack_factor(pass how, place at, bool is_offset) {
    return is_offset ? unpack_offset(how, at) : unpack_scale(how, at);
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
        sum = code_centre(layout) != 0 ? broadcast_lane(input->starts[group])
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
    bool has_offsets = layout_has_offsets(how.layout);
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
        const byte_stretch *bytes = input_for(how, stretches, at.row);
        const word_stretch *words = input_for(how, stretches, at.row);
        if (!takes_words(how.layout)) {
            sums[i] = _mm256_madd_epi16(sums[i], broadcast_lane(bytes->steps[block]));
        }
        totals[i] = _mm256_fmadd_ps(_mm256_cvtepi32_ps(sums[i]), scales[at.vector], totals[i]);
        if (has_offsets) {
            __m256 input_total = _mm256_set1_ps(takes_words(how.layout) ? words->totals[group]
                                                                        : bytes->totals[group]);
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

SPECIALISED void multiply_inputs(code_layout layout, const code_format *format, size_t columns,
                                 const char *panel, const char *stretches, size_t count,
                                 float *products) {
    expanded_panel expanded;
    size_t done = 0;
    if (count >= INPUTS_MAX) {
        pass how = {layout, READ_AND_EXPAND, INPUTS_MAX, panel, .expanded = &expanded, format};
        run_pass(how, columns, stretches, products);
        how.reading = READ_EXPANDED;
        for (done = INPUTS_MAX; done + INPUTS_MAX <= count; done += INPUTS_MAX) {
            run_pass(how, columns, input_for(how, stretches, done), products + done * TILE_ROWS);
        }
    }
    UNROLLED
    for (size_t rest = 1; rest < INPUTS_MAX; rest++) {
        if (done + rest == count) {
            pass how = {layout, READ_PACKED, rest, .panel = panel, .format = format};
            run_pass(how, columns, input_for(how, stretches, done), products + done * TILE_ROWS);
        }
    }
}

static void multiply(panel_shape shape, const void *panel, const void *stretches,
                     uint32_t input_count, float *products) {
    const code_format *format = code_format_for(shape.encoding);
    UNROLLED
    for (size_t name = 0; name < LAYOUT_COUNT; name++) {
        if (name == format->layout) {
            multiply_inputs(code_layouts[name], format, shape.columns, panel, stretches,
                            input_count, products);
        }
    }
}

static void multiply_streams(panel_shape shape, const void *panels, size_t stride_bytes,
                             const void *stretch, float *products) {
    const code_format *format = code_format_for(shape.encoding);
    UNROLLED
    for (size_t name = 0; name < LAYOUT_COUNT; name++) {
        if (name == format->layout) {
            pass how = {code_layouts[name], READ_STREAMS, STREAMS, panels,
                        stride_bytes,       NULL,         format};
            run_pass(how, shape.columns, stretch, products);
        }
    }
}

const matrix_kernel *avx2_kernel_for_codes(encoding kind) {
    static const matrix_kernel words = {
        .packing = &code_packing,
        .stretch_bytes = sizeof(word_stretch),
        .convert = avx2_convert_to_words,
        .multiply = multiply,
        .multiply_streams = multiply_streams,
    };
    static const matrix_kernel bytes = {
        .packing = &code_packing,
        .stretch_bytes = sizeof(byte_stretch),
        .convert = avx2_convert_to_bytes,
        .multiply = multiply,
        .multiply_streams = multiply_streams,
    };
    return takes_words(code_layouts[layout_for(kind)]) ? &words : &bytes;
}
