/* How matrices lie on the device.
 *
 * A panel is 16 rows, and a unit is the COLUMNS of a panel that one warp loads at once. Of each
 * group of 32 columns, lane 4 g + t gets the 8 from 8 t on, in row g (its `upper` 0) and in row
 * g + 8 (its `upper` 1). That is not the order of columns that the tensor cores expect, but a dot
 * product does not care, so long as the input is read the same way: 16 bytes at a time.
 *
 * A quantised unit holds the file's codes and scales, rearranged so that a warp's loads are
 * contiguous and a mask puts two codes into the mantissas of a pair of F16s. Each format has:
 *
 *     pack     writes 8 values of a row, from column `at.column` of the file's row
 *     read     a lane takes its part of a unit, from wherever that lies
 *     decode   8 F16s of one group and row */
#ifndef BACKEND_CUDA_KERNELS_FORMATS_CUH
#define BACKEND_CUDA_KERNELS_FORMATS_CUH

#include "backend/cuda/kernels/common.cuh"
#include "format/blocks.h"

constexpr int GROUP_COLUMNS = 32;
constexpr int LANE_COLUMNS = 8;
constexpr int VECTOR_BYTES = 16;
constexpr int WARP_VECTOR_BYTES = WARP_LANES * VECTOR_BYTES;
constexpr int CODE_BYTES = 4 * WARP_VECTOR_BYTES; /* every quantised unit starts with these */

DEVICE_INLINE uint4 load_once(const char *address) {
    uint4 value;
    asm volatile("ld.global.nc.L1::no_allocate.L2::cache_hint.L2::128B.v4.u32 "
                 "{%0, %1, %2, %3}, [%4], %5;"
                 : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
                 : "l"(address), "l"(read_once_policy()));
    return value;
}

DEVICE_INLINE uint32_t word_of(const uint4 &vector, int index) {
    return index == 0 ? vector.x : index == 1 ? vector.y : index == 2 ? vector.z : vector.w;
}

DEVICE_INLINE half2 both_of(half2 pair, int index) {
    return index == 0 ? __low2half2(pair) : __high2half2(pair);
}

/* F16s from 1024 are spaced by 1, so a small integer in the mantissa adds itself. */
constexpr uint32_t TWICE_1024 = 0x64006400;

/* Bytes 2 `pair` and 2 `pair` + 1 of a word, less `bias`. */
DEVICE_INLINE half2 bytes_to_halves(uint32_t word, int pair, float bias) {
    uint32_t bits = __byte_perm(word, TWICE_1024, pair == 0 ? 0x5150 : 0x5352);
    return __hsub2(as_halves(bits), __float2half2_rn(1024 + bias));
}

/* (bits & mask) | rest in one instruction, which the compiler misses when both are constants. */
DEVICE_INLINE uint32_t mask_and_merge(uint32_t bits, uint32_t mask, uint32_t rest) {
    uint32_t result;
    asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(bits), "r"(mask), "r"(rest));
    return result;
}

/* A word of nibbles is | 7 5 3 1 | 6 4 2 0 |. This gives values 2 `pair` and 2 `pair` + 1, less
 * `bias`. F16s from 64 are spaced by 1/16, which saves shifting every other pair. */
DEVICE_INLINE half2 nibbles_to_halves(uint32_t word, int pair, float bias) {
    uint32_t bits = word >> (pair / 2 * 8);
    bits = pair % 2 == 0 ? mask_and_merge(bits, 0x000F000F, TWICE_1024)
                         : mask_and_merge(bits, 0x00F000F0, 0x54005400);
    return __hsub2(as_halves(bits), __float2half2_rn((pair % 2 == 0 ? 1024 : 64) + bias));
}

template <typename pair_function>
DEVICE_INLINE uint4 four_pairs(pair_function pair) {
    return {as_bits(pair(0)), as_bits(pair(1)), as_bits(pair(2)), as_bits(pair(3))};
}

/* Where 8 values of the file go. */
struct pack_place {
    const cuda_matrix &matrix;
    const char *source; /* the file's row */
    char *panel;
    uint32_t unit_count;
    uint32_t row; /* in the panel */
    uint32_t column;

    __device__ int upper() const {
        return row / 8;
    }
    __device__ int lane() const {
        return row % 8 * 4 + column % GROUP_COLUMNS / LANE_COLUMNS;
    }
    /* Word `index` of this lane, among vectors that start at `start`. */
    __device__ uint32_t *word(char *start, int index) const {
        return (uint32_t *)(start + index / 4 * WARP_VECTOR_BYTES + lane() * VECTOR_BYTES) +
               index % 4;
    }
    template <typename code_function>
    __device__ void put_nibbles(char *unit, code_function code) const {
        uint32_t bits = 0;
        for (int i = 0; i < LANE_COLUMNS; i++) {
            bits |= (uint32_t)(code(i) & 15) << (i / 2 * 4 + i % 2 * 16);
        }
        *word(unit, column % 256 / GROUP_COLUMNS * 2 + upper()) = bits;
    }
};

/* F16 [row][padded column], as cuBLASLt reads it too. */
struct format_f16 {
    static constexpr bool IS_CONTIGUOUS = false;
    static constexpr int COLUMNS = 128;
    static constexpr int BYTES = PANEL_ROWS * COLUMNS * 2;
    uint4 values[COLUMNS / GROUP_COLUMNS][2];

    static __device__ void pack(const pack_place &at) {
        uint16_t *row = (uint16_t *)at.panel + (size_t)at.row * at.unit_count * COLUMNS;
        const uint16_t *halves = (const uint16_t *)at.source;
        for (uint32_t i = at.column; i < min(at.column + LANE_COLUMNS, at.matrix.columns); i++) {
            if (at.matrix.kind == ENCODING_F32) {
                row[i] = narrow(((const float *)at.source)[i]);
            } else if (at.matrix.kind == ENCODING_BF16) {
                row[i] = narrow(__uint_as_float((uint32_t)halves[i] << 16));
            } else {
                row[i] = halves[i];
            }
        }
    }

    /* `vector(row, offset)` gives the 16 bytes at an offset in a row of the unit. */
    template <typename reader>
    DEVICE_INLINE void read(reader vector, uint32_t lane) {
#pragma unroll
        for (int upper = 0; upper < 2; upper++) {
#pragma unroll
            for (int group = 0; group < COLUMNS / GROUP_COLUMNS; group++) {
                values[group][upper] = vector(lane / 4 + 8 * upper,
                                              group * GROUP_COLUMNS * 2 + lane % 4 * VECTOR_BYTES);
            }
        }
    }

    DEVICE_INLINE uint4 decode(int group, int upper) const {
        return values[group][upper];
    }
};

/* What the quantised formats share: contiguous units that start with 16 words for each lane. */
template <int UNIT_COLUMNS, int UNIT_BYTES>
struct quantised_format {
    static constexpr bool IS_CONTIGUOUS = true;
    static constexpr int COLUMNS = UNIT_COLUMNS;
    static constexpr int BYTES = UNIT_BYTES;
    uint4 codes[4];

    static __device__ char *unit_at(const pack_place &at) {
        return at.panel + (size_t)(at.column / COLUMNS) * BYTES;
    }

    /* `vector(offset)` gives the 16 bytes at an offset in the unit. */
    template <typename reader>
    DEVICE_INLINE void read_codes(reader vector, uint32_t lane) {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            codes[i] = vector(i * WARP_VECTOR_BYTES + lane * VECTOR_BYTES);
        }
    }

    DEVICE_INLINE uint32_t nibbles(int group, int upper) const {
        return word_of(codes[group / 2], group % 2 * 2 + upper);
    }
};

/* Codes + 128 as [group][lane][upper][8], then scales as [g][upper][group]. */
struct format_q8_0 : quantised_format<128, CODE_BYTES + PANEL_ROWS * 8> {
    uint4 scales;

    static __device__ void pack(const pack_place &at) {
        const block_q8_0 *block = (const block_q8_0 *)at.source + at.column / GROUP_COLUMNS;
        int group = at.column % COLUMNS / GROUP_COLUMNS;
        uint8_t *bytes = (uint8_t *)at.word(unit_at(at), group * 4 + at.upper() * 2);
        for (int i = 0; i < LANE_COLUMNS; i++) {
            bytes[i] = (uint8_t)(block->codes[at.column % GROUP_COLUMNS + i] + 128);
        }
        if (at.column % GROUP_COLUMNS == 0) {
            uint16_t *all_scales = (uint16_t *)(unit_at(at) + CODE_BYTES);
            all_scales[at.row % 8 * 8 + at.upper() * 4 + group] = block->scale_f16;
        }
    }

    template <typename reader>
    DEVICE_INLINE void read(reader vector, uint32_t lane) {
        read_codes(vector, lane);
        scales = vector(CODE_BYTES + lane / 4 * VECTOR_BYTES);
    }

    DEVICE_INLINE uint4 decode(int group, int upper) const {
        half2 scale = both_of(as_halves(word_of(scales, upper * 2 + group / 2)), group % 2);
        return four_pairs([&](int pair) {
            uint32_t word = word_of(codes[group], upper * 2 + pair / 2);
            return __hmul2(bytes_to_halves(word, pair % 2, 128), scale);
        });
    }
};

/* Nibbles, then 16 bytes for each row. `scale_sums` gives a row's dot product over groups 2 `pair`
 * and 2 `pair` + 1, from each group's sum of code x input and its sum of inputs. */
struct four_bit_format : quantised_format<256, CODE_BYTES + PANEL_ROWS * VECTOR_BYTES> {
    uint4 headers[2];

    static __device__ uint16_t *header_at(const pack_place &at) {
        return (uint16_t *)(unit_at(at) + CODE_BYTES + at.row * VECTOR_BYTES);
    }

    template <typename reader>
    DEVICE_INLINE void read(reader vector, uint32_t lane) {
        read_codes(vector, lane);
        headers[0] = vector(CODE_BYTES + lane / 4 * VECTOR_BYTES);
        headers[1] = vector(CODE_BYTES + (lane / 4 + 8) * VECTOR_BYTES);
    }
};

/* A row's header is the scales of its 8 blocks. */
struct format_q4_0 : four_bit_format {
    static __device__ void pack(const pack_place &at) {
        const block_q4_0 *block = (const block_q4_0 *)at.source + at.column / GROUP_COLUMNS;
        int first = at.column % GROUP_COLUMNS;
        at.put_nibbles(unit_at(at), [&](int i) { return block_q4_0_code(block, first + i); });
        if (first == 0) {
            header_at(at)[at.column % COLUMNS / GROUP_COLUMNS] = block->scale_f16;
        }
    }

    DEVICE_INLINE uint4 decode(int group, int upper) const {
        half2 scale = both_of(as_halves(word_of(headers[upper], group / 2)), group % 2);
        return four_pairs([&](int pair) {
            return __hmul2(nibbles_to_halves(nibbles(group, upper), pair, 8), scale);
        });
    }

    DEVICE_INLINE float scale_sums(int upper, int pair, float2 codes, float2 inputs) const {
        float2 scales = __half22float2(as_halves(word_of(headers[upper], pair)));
        return scales.x * (codes.x - 8 * inputs.x) + scales.y * (codes.y - 8 * inputs.y);
    }
};

/* A row's header is the first 16 bytes of its block. */
struct format_q4_k : four_bit_format {
    static __device__ void pack(const pack_place &at) {
        const block_q4_k *block = (const block_q4_k *)at.source + at.column / COLUMNS;
        int first = at.column % COLUMNS;
        at.put_nibbles(unit_at(at), [&](int i) { return block_q4_k_code(block, first + i); });
        if (first % GROUP_COLUMNS == 0) {
            header_at(at)[first / GROUP_COLUMNS] = ((const uint16_t *)block)[first / GROUP_COLUMNS];
        }
    }

    /* The scales (`which` 0) or offsets (1) of groups 2 `pair` and 2 `pair` + 1. */
    DEVICE_INLINE half2 six_bit_values(int upper, int pair, int which) const {
        uint32_t own = word_of(headers[upper], 1 + which);
        uint32_t low_bits = headers[upper].w >> (4 * which);
        uint32_t bytes =
            pair < 2 ? own & 0x3F3F3F3F : (low_bits & 0x0F0F0F0F) | (own >> 2 & 0x30303030);
        return bytes_to_halves(bytes, pair % 2, 0);
    }

    DEVICE_INLINE uint4 decode(int group, int upper) const {
        half2 factors = as_halves(headers[upper].x);
        half2 scales = __hmul2(six_bit_values(upper, group / 2, 0), both_of(factors, 0));
        half2 offsets = __hmul2(six_bit_values(upper, group / 2, 1), both_of(factors, 1));
        return four_pairs([&](int pair) {
            return __hfma2(nibbles_to_halves(nibbles(group, upper), pair, 0),
                           both_of(scales, group % 2), __hneg2(both_of(offsets, group % 2)));
        });
    }

    DEVICE_INLINE float scale_sums(int upper, int pair, float2 codes, float2 inputs) const {
        float2 factors = __half22float2(as_halves(headers[upper].x));
        float2 scales = __half22float2(six_bit_values(upper, pair, 0));
        float2 offsets = __half22float2(six_bit_values(upper, pair, 1));
        return factors.x * (scales.x * codes.x + scales.y * codes.y) -
               factors.y * (offsets.x * inputs.x + offsets.y * inputs.y);
    }
};

/* Low nibbles. Then a word of high bits for each two groups of a row: its halves hold the even and
 * the odd values, 2 bits each. Then group scales + 128 as [g][t / 2][upper][group], and the blocks'
 * scales as [g][upper]. */
struct format_q6_k : quantised_format<256, PANEL_ROWS * sizeof(block_q6_k)> {
    static constexpr int HIGH_BYTES = 2 * WARP_VECTOR_BYTES;
    static constexpr int GROUP_SCALE_BYTES = PANEL_ROWS * 16;
    uint4 high[2];
    uint4 group_scales;
    uint32_t block_scales;

    static __device__ void pack(const pack_place &at) {
        const block_q6_k *block = (const block_q6_k *)at.source + at.column / COLUMNS;
        int first = at.column % COLUMNS;
        int group = first / GROUP_COLUMNS;
        at.put_nibbles(unit_at(at), [&](int i) { return block_q6_k_code(block, first + i); });
        char *rest = unit_at(at) + CODE_BYTES;
        uint8_t *high_bytes = (uint8_t *)at.word(rest, at.upper() * 4 + group / 2);
        for (int odd = 0; odd < 2; odd++) {
            int bits = 0;
            for (int pair = 0; pair < 4; pair++) {
                bits |= block_q6_k_code(block, first + 2 * pair + odd) >> 4 << (2 * pair);
            }
            high_bytes[2 * odd + group % 2] = (uint8_t)bits;
        }
        if (first % 16 == 0) {
            rest[HIGH_BYTES + at.lane() / 2 * VECTOR_BYTES + at.upper() * 8 + group] =
                (char)(block->group_scales[first / 16] + 128);
        }
        if (first == 0) {
            uint16_t *scales = (uint16_t *)(rest + HIGH_BYTES + GROUP_SCALE_BYTES);
            scales[at.row % 8 * 2 + at.upper()] = block->scale_f16;
        }
    }

    template <typename reader>
    DEVICE_INLINE void read(reader vector, uint32_t lane) {
        read_codes(vector, lane);
        high[0] = vector(CODE_BYTES + lane * VECTOR_BYTES);
        high[1] = vector(CODE_BYTES + WARP_VECTOR_BYTES + lane * VECTOR_BYTES);
        group_scales = vector(CODE_BYTES + HIGH_BYTES + lane / 2 * VECTOR_BYTES);
        uint4 four = vector(CODE_BYTES + HIGH_BYTES + GROUP_SCALE_BYTES + lane / 16 * VECTOR_BYTES);
        block_scales = word_of(four, lane / 4 % 4);
    }

    DEVICE_INLINE uint4 decode(int group, int upper) const {
        uint32_t scale_bytes = word_of(group_scales, upper * 2 + group / 4);
        half2 scales = __hmul2(bytes_to_halves(scale_bytes, group / 2 % 2, 128),
                               both_of(as_halves(block_scales), upper));
        uint32_t high_bits = word_of(high[upper], group / 2);
        return four_pairs([&](int pair) {
            /* As in nibbles_to_halves, odd pairs sit 4 bits higher, in an F16 from 64. */
            int raise = pair % 2 * 4;
            int shift = group % 2 * 8 + 2 * pair - 4 - raise;
            uint32_t bits = mask_and_merge(shift < 0 ? high_bits << -shift : high_bits >> shift,
                                           0x00300030 << raise, raise ? 0x54005400 : TWICE_1024);
            bits =
                mask_and_merge(nibbles(group, upper) >> (pair / 2 * 8), 0x000F000F << raise, bits);
            half2 code = __hsub2(as_halves(bits), __float2half2_rn((raise ? 64 : 1024) + 32));
            return __hmul2(code, both_of(scales, group % 2));
        });
    }
};

/* ---- Moving unit `index` of a panel's `count` ---- */

constexpr int F16_ROW_BYTES = format_f16::COLUMNS * sizeof(uint16_t);

/* From global memory to registers. */
template <typename format>
DEVICE_INLINE void load_unit(format &unit, const char *panel, uint32_t index, uint32_t count,
                             uint32_t lane) {
    if constexpr (format::IS_CONTIGUOUS) {
        const char *start = panel + index * format::BYTES;
        unit.read([&](uint32_t offset) { return load_once(start + offset); }, lane);
    } else {
        unit.read(
            [&](uint32_t row, uint32_t offset) {
                return load_once(panel + (row * count + index) * F16_ROW_BYTES + offset);
            },
            lane);
    }
}

/* In a buffer, odd rows of F16 are shuffled so that they use other banks than even ones. */
DEVICE_INLINE uint32_t buffered_f16(uint32_t row, uint32_t offset) {
    return row * F16_ROW_BYTES + (offset ^ (row % 2 * 64));
}

/* A warp starts to copy a unit to a buffer in shared memory. */
template <typename format>
DEVICE_INLINE void fetch_unit(char *buffer, const char *panel, uint32_t index, uint32_t count) {
    uint32_t own = threadIdx.x % WARP_LANES * VECTOR_BYTES;
#pragma unroll
    for (uint32_t first = 0; first < format::BYTES; first += WARP_VECTOR_BYTES) {
        if constexpr (!format::IS_CONTIGUOUS) {
            uint32_t row = first / F16_ROW_BYTES + own / F16_ROW_BYTES;
            copy_once(buffer + first + buffered_f16(own / F16_ROW_BYTES, own % F16_ROW_BYTES),
                      panel + (row * count + index) * F16_ROW_BYTES + own % F16_ROW_BYTES);
        } else if (first + own < format::BYTES) {
            copy_once(buffer + own + first, panel + (index * format::BYTES + own) + first);
        }
    }
}

/* From that buffer to registers. */
template <typename format>
DEVICE_INLINE void take_unit(format &unit, const char *buffer) {
    uint32_t lane = threadIdx.x % WARP_LANES;
    if constexpr (format::IS_CONTIGUOUS) {
        unit.read([&](uint32_t offset) { return *(const uint4 *)(buffer + offset); }, lane);
    } else {
        unit.read(
            [&](uint32_t row, uint32_t offset) {
                return *(const uint4 *)(buffer + buffered_f16(row, offset));
            },
            lane);
    }
}

/* Calls `use` with a value of the format that holds an encoding. */
template <typename function>
auto with_format(encoding kind, function use) {
    switch (kind) {
    case ENCODING_Q8_0:
        return use(format_q8_0{});
    case ENCODING_Q4_0:
        return use(format_q4_0{});
    case ENCODING_Q4_K:
        return use(format_q4_k{});
    case ENCODING_Q6_K:
        return use(format_q6_k{});
    default:
        return use(format_f16{});
    }
}

#endif
