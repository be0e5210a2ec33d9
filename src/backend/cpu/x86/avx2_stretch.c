/* Quantises inputs. A stretch depends on nothing but its own values. */
#include "backend/cpu/x86/avx2_stretch.h"

#include "base/half.h"

/* Magnitudes are compared as integers, among which NaN is the highest. So it reaches the scale, and
 * from there the products. */
static __m256i largest_by_lane(const float *values, size_t count) {
    __m256i largest = _mm256_castps_si256(_mm256_set1_ps(MAGNITUDE_LEAST));
    for (size_t i = 0; i < count; i += LANES) {
        __m256i bits = _mm256_and_si256(load_integers(values + i), _mm256_set1_epi32(INT32_MAX));
        largest = _mm256_max_epi32(largest, bits);
    }
    return largest;
}

static float largest_of_lanes(__m256i lanes) {
    __m128i four = _mm_max_epi32(_mm256_castsi256_si128(lanes), _mm256_extracti128_si256(lanes, 1));
    __m128i two = _mm_max_epi32(four, _mm_unpackhi_epi64(four, four));
    __m128i one = _mm_max_epi32(two, _mm_srli_epi64(two, 32));
    return float_from_bits((uint32_t)_mm_cvtsi128_si32(one));
}

/* 16 values as words, in the order of quads 0, 2, 1, 3. */
static __m256i round_to_words(const float *values, float factor) {
    __m256 first = _mm256_mul_ps(_mm256_loadu_ps(values), _mm256_set1_ps(factor));
    __m256 second = _mm256_mul_ps(_mm256_loadu_ps(values + LANES), _mm256_set1_ps(factor));
    return _mm256_packs_epi32(_mm256_cvtps_epi32(first), _mm256_cvtps_epi32(second));
}

void avx2_convert_to_words(panel_shape shape, const float *values, void *stretch) {
    word_stretch *self = stretch;
    self->scale = largest_of_lanes(largest_by_lane(values, shape.columns)) / INT16_MAX;
    float inverse = 1 / self->scale;
    for (size_t i = 0; i < shape.columns; i += (size_t)2 * LANES) {
        __m256i words = round_to_words(values + i, inverse);
        words = _mm256_permute4x64_epi64(words, _MM_SHUFFLE(3, 1, 2, 0));
        words = _mm256_shufflelo_epi16(words, _MM_SHUFFLE(3, 1, 2, 0));
        words = _mm256_shufflehi_epi16(words, _MM_SHUFFLE(3, 1, 2, 0));
        _mm256_store_si256((void *)(self->codes + i), words);
    }
    code_layout layout = code_layouts[layout_for(shape.encoding)];
    for (size_t i = 0; layout_has_offsets(layout) && i < shape.columns; i += BLOCK_COLUMNS) {
        __m256i ones = _mm256_set1_epi16(1);
        __m256i first = _mm256_madd_epi16(load_integers(self->codes + i), ones);
        __m256i second =
            _mm256_madd_epi16(load_integers(self->codes + i + BLOCK_COLUMNS / 2), ones);
        self->totals[i / BLOCK_COLUMNS] =
            sum_lanes(_mm256_cvtepi32_ps(_mm256_add_epi32(first, second)));
    }
    self->scale *= layout_unit(layout);
}

static __m256i round_to_bytes(const float *values, float factor) {
    __m256i bytes = _mm256_packs_epi16(round_to_words(values, factor),
                                       round_to_words(values + BLOCK_COLUMNS / 2, factor));
    return _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

static void note_sums(code_layout layout, __m256i codes, size_t block, byte_stretch *self) {
    /* Each half of the vector comes to hold its quads' two sums, in every lane. */
    __m256i sums = _mm256_maddubs_epi16(_mm256_set1_epi8(1), codes);
    sums = _mm256_add_epi16(sums, _mm256_shuffle_epi32(sums, _MM_SHUFFLE(1, 0, 3, 2)));
    sums = _mm256_add_epi16(sums, _mm256_shuffle_epi32(sums, _MM_SHUFFLE(2, 3, 0, 1)));
    __m128i first = _mm256_castsi256_si128(sums);
    __m128i second = _mm256_extracti128_si256(sums, 1);
    /* Lanes 0 and 1 are for the block's groups. Where it has one, the next block overwrites lane 1.
     */
    size_t groups = BLOCK_COLUMNS / layout_group_columns(layout);
    __m128i pairs = groups == 2 ? _mm_unpacklo_epi32(first, second) : _mm_add_epi16(first, second);
    if (code_centre(layout) != 0) {
        __m128i centre = _mm_set1_epi16((int16_t)-code_centre(layout));
        _mm_storeu_si64(self->starts[block * groups], _mm_mullo_epi16(pairs, centre));
    }
    if (layout_has_offsets(layout)) {
        __m128i totals = _mm_madd_epi16(pairs, _mm_set1_epi16(self->steps[block][0]));
        _mm_storeu_si64(&self->totals[block * groups], _mm_castps_si128(_mm_cvtepi32_ps(totals)));
    }
}

void avx2_convert_to_bytes(panel_shape shape, const float *values, void *stretch) {
    byte_stretch *self = stretch;
    code_layout layout = code_layouts[layout_for(shape.encoding)];
    float magnitudes[PANEL_BLOCKS] = {0};
    for (size_t block = 0; block < shape.columns / BLOCK_COLUMNS; block++) {
        magnitudes[block] =
            largest_of_lanes(largest_by_lane(values + block * BLOCK_COLUMNS, BLOCK_COLUMNS));
    }
    self->scale = largest_of_lanes(load_integers(magnitudes)) / (INT8_MAX * INT16_MAX);

    /* Each block takes the least step at which its codes stay within 127. */
    __m256 scale = _mm256_set1_ps(self->scale);
    __m256 needed =
        _mm256_div_ps(_mm256_loadu_ps(magnitudes), _mm256_set1_ps(self->scale * INT8_MAX));
    __m256 steps = _mm256_min_ps(_mm256_ceil_ps(needed), _mm256_set1_ps(INT16_MAX));
    steps = _mm256_max_ps(steps, _mm256_set1_ps(1));
    __m256i step_words = _mm256_cvtps_epi32(steps);
    _mm256_storeu_si256((void *)self->steps,
                        _mm256_or_si256(step_words, _mm256_slli_epi32(step_words, 16)));
    float inverses[PANEL_BLOCKS];
    _mm256_storeu_ps(inverses, _mm256_div_ps(_mm256_set1_ps(1), _mm256_mul_ps(steps, scale)));

    for (size_t block = 0; block < shape.columns / BLOCK_COLUMNS; block++) {
        __m256i codes = round_to_bytes(values + block * BLOCK_COLUMNS, inverses[block]);
        _mm256_store_si256((void *)(self->codes + block * BLOCK_COLUMNS), codes);
        note_sums(layout, codes, block, self);
    }
}
