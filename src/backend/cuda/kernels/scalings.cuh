/* What follows a unit's codes: one struct for each `code_scaling`, made of fields from which a lane
 * loads just its two rows' part. Each has:
 *
 *     pack        writes a row's numbers, from its block `first` on
 *     read        takes a lane's part
 *     at          the scale and the offset of this lane's columns of a group
 *     scale_sums  for plain nibbles only: a row's dot product over groups 2 `pair` and
 *                 2 `pair` + 1, from each group's sum of code x input and its sum of inputs */
#ifndef BACKEND_CUDA_KERNELS_SCALINGS_CUH
#define BACKEND_CUDA_KERNELS_SCALINGS_CUH

#include "backend/cuda/kernels/planes.cuh"
#include "format/codes.h"

/* ---- Fields ---- */

/* ROW_BYTES for each row. Rows g and g + 8 lie together if one load can take both. */
template <int ROW_BYTES>
struct row_field {
    static constexpr int BYTES = PANEL_ROWS * ROW_BYTES;
    uint4 vectors[2];

    template <typename item>
    static __device__ item *of_row(char *start, uint32_t row) {
        return (item *)(start + ROW_BYTES * (ROW_BYTES == 16 ? row : row % 8 * 2 + row / 8));
    }

    template <typename reader>
    DEVICE_INLINE void read(const reader &unit, uint32_t start, uint32_t lane) {
        if constexpr (ROW_BYTES == 16) {
            unit.load(vectors[0], start + lane / 4 * ROW_BYTES);
            unit.load(vectors[1], start + (lane / 4 + 8) * ROW_BYTES);
        } else if constexpr (ROW_BYTES == 8) {
            unit.load(vectors[0], start + lane / 4 * 2 * ROW_BYTES);
        } else {
            unit.load(vectors[0].x, start + lane / 4 * 2 * ROW_BYTES);
            if constexpr (ROW_BYTES == 4) {
                unit.load(vectors[0].y, start + (lane / 4 * 2 + 1) * ROW_BYTES);
            }
        }
    }

    DEVICE_INLINE uint32_t word(int upper, int index) const {
        return ROW_BYTES == 16 ? word_of(vectors[upper], index)
                               : word_of(vectors[0], upper * ROW_BYTES / 4 + index);
    }

    /* F16 number `index`, twice. */
    DEVICE_INLINE half2 twice(int upper, int index) const {
        return both_of(as_halves(word(upper, index / 2)), ROW_BYTES == 2 ? upper : index % 2);
    }

    DEVICE_INLINE float2 floats(int upper, int pair) const {
        return __half22float2(as_halves(word(upper, pair)));
    }
};

/* A byte for each half of each group, as [g][t / 2][upper][group]. */
struct half_group_field {
    static constexpr int BYTES = PANEL_ROWS * 16;
    uint4 vector;

    static __device__ void pack(char *start, uint32_t row, const code_row &from, int bias) {
        for (int i = 0; i < 16; i++) {
            start[(row % 8 * 2 + i / 8) * VECTOR_BYTES + row / 8 * 8 + i % 8] =
                (char)(from.factors[i % 8][i / 8] + bias);
        }
    }

    template <typename reader>
    DEVICE_INLINE void read(const reader &unit, uint32_t start, uint32_t lane) {
        unit.load(vector, start + lane / 2 * VECTOR_BYTES);
    }

    /* The word that holds a group's byte. */
    DEVICE_INLINE uint32_t word(int group, int upper) const {
        return word_of(vector, upper * 2 + group / 4);
    }
};

/* A group's byte of a word of four, less `bias`, times `scale`. */
DEVICE_INLINE half2 scaled_byte(uint32_t word, int group, float bias, half2 scale) {
    return both_of(__hmul2(bytes_to_halves(word, group / 2 % 2, bias), scale), group % 2);
}

DEVICE_INLINE float dot(float2 first, float2 second) {
    return first.x * second.x + first.y * second.y;
}

/* ---- Scalings ---- */

struct group_scaling {
    half2 scale;
    half2 offset; /* only where the layout has offsets */
};

template <code_scaling KIND, int GROUPS>
struct scaling;

template <int GROUPS>
struct scaling<SCALING_BLOCKS, GROUPS> {
    using field = row_field<2 * GROUPS>;
    static constexpr int BYTES = field::BYTES;
    field scales;

    static __device__ void pack(char *start, uint32_t row, const code_row &from, int first) {
        memcpy(field::template of_row<uint16_t>(start, row), from.block_scales + first, 2 * GROUPS);
    }

    template <typename reader>
    DEVICE_INLINE void read(const reader &unit, uint32_t start, uint32_t lane) {
        scales.read(unit, start, lane);
    }

    DEVICE_INLINE group_scaling at(int group, int upper) const {
        return {scales.twice(upper, group)};
    }

    DEVICE_INLINE float scale_sums(int upper, int pair, float2 codes, float2 inputs) const {
        return dot(scales.floats(upper, pair), {codes.x - 8 * inputs.x, codes.y - 8 * inputs.y});
    }
};

template <>
struct scaling<SCALING_BLOCK_PAIRS, 8> {
    using field = row_field<16>;
    static constexpr int BYTES = 2 * field::BYTES;
    field scales;
    field offsets;

    static __device__ void pack(char *start, uint32_t row, const code_row &from, int) {
        memcpy(field::of_row<uint16_t>(start, row), from.block_scales, 16);
        memcpy(field::of_row<uint16_t>(start + field::BYTES, row), from.block_offsets_f16, 16);
    }

    template <typename reader>
    DEVICE_INLINE void read(const reader &unit, uint32_t start, uint32_t lane) {
        scales.read(unit, start, lane);
        offsets.read(unit, start + field::BYTES, lane);
    }

    DEVICE_INLINE group_scaling at(int group, int upper) const {
        return {scales.twice(upper, group), offsets.twice(upper, group)};
    }

    DEVICE_INLINE float scale_sums(int upper, int pair, float2 codes, float2 inputs) const {
        return dot(scales.floats(upper, pair), codes) - dot(offsets.floats(upper, pair), inputs);
    }
};

/* A row's zero points fill a word: 8 nibbles, or 4 signed bytes. */
template <int GROUPS>
struct scaling<SCALING_ZERO_POINTS, GROUPS> {
    using blocks = scaling<SCALING_BLOCKS, GROUPS>;
    static constexpr int BITS = 32 / GROUPS;
    static constexpr int BYTES = blocks::BYTES + row_field<4>::BYTES;
    typename blocks::field scales;
    row_field<4> zeros;

    static __device__ void pack(char *start, uint32_t row, const code_row &from, int first) {
        blocks::pack(start, row, from, first);
        uint32_t word = 0;
        for (int i = 0; i < GROUPS; i++) {
            word |= (uint32_t)(uint8_t)from.zeros[first + i] << BITS * i;
        }
        *row_field<4>::of_row<uint32_t>(start + blocks::BYTES, row) = word;
    }

    template <typename reader>
    DEVICE_INLINE void read(const reader &unit, uint32_t start, uint32_t lane) {
        scales.read(unit, start, lane);
        zeros.read(unit, start + blocks::BYTES, lane);
    }

    /* Those of groups 2 `pair` and 2 `pair` + 1. */
    DEVICE_INLINE half2 zeros_of(int upper, int pair) const {
        if constexpr (BITS == 8) {
            return bytes_to_halves(zeros.word(upper, 0) ^ 0x80808080, pair, 128);
        } else {
            uint32_t both = zeros.word(upper, 0) >> 8 * pair & 0xFF;
            return bytes_to_halves((both | both << 4) & 0x0F0F, 0, 0);
        }
    }

    DEVICE_INLINE group_scaling at(int group, int upper) const {
        half2 offsets =
            __hmul2(zeros_of(upper, group / 2), as_halves(scales.word(upper, group / 2)));
        return {scales.twice(upper, group), both_of(offsets, group % 2)};
    }

    DEVICE_INLINE float scale_sums(int upper, int pair, float2 codes, float2 inputs) const {
        float2 zero = __half22float2(zeros_of(upper, pair));
        return dot(scales.floats(upper, pair),
                   {codes.x - zero.x * inputs.x, codes.y - zero.y * inputs.y});
    }
};

/* Factors + 128, and then the rows' scales. */
template <>
struct scaling<SCALING_FACTOR_BLOCKS, 8> {
    static constexpr int BYTES = row_field<8>::BYTES + row_field<2>::BYTES;
    row_field<8> factors;
    row_field<2> scale;

    static __device__ void pack(char *start, uint32_t row, const code_row &from, int) {
        for (int i = 0; i < 8; i++) {
            row_field<8>::of_row<uint8_t>(start, row)[i] = (uint8_t)(from.factors[i][0] + 128);
        }
        *row_field<2>::of_row<uint16_t>(start + row_field<8>::BYTES, row) = from.scale_f16;
    }

    template <typename reader>
    DEVICE_INLINE void read(const reader &unit, uint32_t start, uint32_t lane) {
        factors.read(unit, start, lane);
        scale.read(unit, start + row_field<8>::BYTES, lane);
    }

    DEVICE_INLINE group_scaling at(int group, int upper) const {
        return {scaled_byte(factors.word(upper, group / 4), group, 128, scale.twice(upper, 0))};
    }
};

/* A row's 16 bytes are the first 16 of a block_q4_k, whose factors have 6 bits. */
template <>
struct scaling<SCALING_OFFSET_BLOCKS, 8> {
    static constexpr int BYTES = row_field<16>::BYTES;
    row_field<16> header;

    static __device__ void pack(char *start, uint32_t row, const code_row &from, int) {
        uint16_t *halves = row_field<16>::of_row<uint16_t>(start, row);
        halves[0] = from.scale_f16;
        halves[1] = from.offset_f16;
        uint8_t *bytes = (uint8_t *)(halves + 2);
        for (int i = 0; i < 4; i++) {
            const int8_t *later = from.factors[i + 4];
            bytes[i] = (uint8_t)(from.factors[i][0] | later[0] >> 4 << 6);
            bytes[i + 4] = (uint8_t)(from.factors[i][1] | later[1] >> 4 << 6);
            bytes[i + 8] = (uint8_t)((later[0] & 15) | later[1] << 4);
        }
    }

    template <typename reader>
    DEVICE_INLINE void read(const reader &unit, uint32_t start, uint32_t lane) {
        header.read(unit, start, lane);
    }

    /* For the scales (`which` 0) or the offsets (1) of groups 2 `pair` and 2 `pair` + 1. */
    DEVICE_INLINE half2 factors(int upper, int pair, int which) const {
        uint32_t own = header.word(upper, 1 + which);
        uint32_t low_bits = header.word(upper, 3) >> (4 * which);
        uint32_t bytes =
            pair < 2 ? own & 0x3F3F3F3F : (low_bits & 0x0F0F0F0F) | (own >> 2 & 0x30303030);
        return bytes_to_halves(bytes, pair % 2, 0);
    }

    DEVICE_INLINE group_scaling at(int group, int upper) const {
        auto product = [&](int which) {
            return both_of(__hmul2(factors(upper, group / 2, which), header.twice(upper, which)),
                           group % 2);
        };
        return {product(0), product(1)};
    }

    DEVICE_INLINE float scale_sums(int upper, int pair, float2 codes, float2 inputs) const {
        float2 both = header.floats(upper, 0);
        return both.x * dot(__half22float2(factors(upper, pair, 0)), codes) -
               both.y * dot(__half22float2(factors(upper, pair, 1)), inputs);
    }
};

/* Factors + 128, and then the rows' scales. */
template <>
struct scaling<SCALING_HALF_BLOCKS, 8> {
    static constexpr int BYTES = half_group_field::BYTES + row_field<2>::BYTES;
    half_group_field factors;
    row_field<2> scale;

    static __device__ void pack(char *start, uint32_t row, const code_row &from, int) {
        half_group_field::pack(start, row, from, 128);
        *row_field<2>::of_row<uint16_t>(start + half_group_field::BYTES, row) = from.scale_f16;
    }

    template <typename reader>
    DEVICE_INLINE void read(const reader &unit, uint32_t start, uint32_t lane) {
        factors.read(unit, start, lane);
        scale.read(unit, start + half_group_field::BYTES, lane);
    }

    DEVICE_INLINE group_scaling at(int group, int upper) const {
        return {scaled_byte(factors.word(group, upper), group, 128, scale.twice(upper, 0))};
    }
};

/* Pairs of nibbles, and then each row's scale and offset. */
template <>
struct scaling<SCALING_OFFSET_HALF_BLOCKS, 8> {
    static constexpr int BYTES = half_group_field::BYTES + row_field<4>::BYTES;
    half_group_field factors;
    row_field<4> both;

    static __device__ void pack(char *start, uint32_t row, const code_row &from, int) {
        half_group_field::pack(start, row, from, 0);
        uint16_t *halves = row_field<4>::of_row<uint16_t>(start + half_group_field::BYTES, row);
        halves[0] = from.scale_f16;
        halves[1] = from.offset_f16;
    }

    template <typename reader>
    DEVICE_INLINE void read(const reader &unit, uint32_t start, uint32_t lane) {
        factors.read(unit, start, lane);
        both.read(unit, start + half_group_field::BYTES, lane);
    }

    DEVICE_INLINE group_scaling at(int group, int upper) const {
        uint32_t word = factors.word(group, upper);
        return {scaled_byte(word & 0x0F0F0F0F, group, 0, both.twice(upper, 0)),
                scaled_byte(word >> 4 & 0x0F0F0F0F, group, 0, both.twice(upper, 1))};
    }
};

#endif
