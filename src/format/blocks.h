/* GGUF's quantised blocks, byte for byte. Scales named `*_f16` are IEEE halves. */
#ifndef FORMAT_BLOCKS_H
#define FORMAT_BLOCKS_H

#include <stdint.h>

/* 32 values: scale * code. */
typedef struct block_q8_0 {
    uint16_t scale_f16;
    int8_t codes[32];
} block_q8_0;

/* 32 values: scale * (code - 8).
 *
 *     codes[i]    | value 16 + i | value i |      high and low nibble
 */
typedef struct block_q4_0 {
    uint16_t scale_f16;
    uint8_t codes[16];
} block_q4_0;

/* 8 groups of 32 values: scale * group_scale * code - offset_scale * group_offset, with group
 * scales and offsets of 6 bits each.
 *
 *     groups[g]          | scale g+4, top 2 bits  | scale g  |     for g < 4
 *     groups[g + 4]      | offset g+4, top 2 bits | offset g |
 *     groups[g + 8]      | offset g+4, low 4 bits | scale g+4, low 4 bits |
 *     codes[32 p + i]    | group 2p+1, value i    | group 2p, value i     |
 */
typedef struct block_q4_k {
    uint16_t scale_f16;
    uint16_t offset_scale_f16;
    uint8_t groups[12];
    uint8_t codes[128];
} block_q4_k;

/* 16 groups of 16 values: scale * group_scale * (code - 32). Each half of the block has 4 runs of
 * 32 values, and each code is split into 4 low bits and 2 high ones.
 *
 *     low[64 half + i]         | run 2 | run 0 |
 *     low[64 half + 32 + i]    | run 3 | run 1 |
 *     high[32 half + i]        | run 3 | run 2 | run 1 | run 0 |
 */
typedef struct block_q6_k {
    uint8_t low[128];
    uint8_t high[64];
    int8_t group_scales[16];
    uint16_t scale_f16;
} block_q6_k;

#ifdef __CUDACC__
#define BLOCK_INLINE static inline __host__ __device__
#else
#define BLOCK_INLINE static inline
#endif

BLOCK_INLINE int block_q4_0_code(const block_q4_0 *block, int index) {
    return block->codes[index % 16] >> (index / 16 * 4) & 15;
}

BLOCK_INLINE int block_q4_k_code(const block_q4_k *block, int index) {
    return block->codes[index / 64 * 32 + index % 32] >> (index / 32 % 2 * 4) & 15;
}

BLOCK_INLINE int block_q4_k_scale(const block_q4_k *block, int group) {
    const uint8_t *bytes = block->groups;
    return group < 4 ? bytes[group] & 63 : (bytes[group + 4] & 15) | (bytes[group - 4] >> 6) << 4;
}

BLOCK_INLINE int block_q4_k_offset(const block_q4_k *block, int group) {
    const uint8_t *bytes = block->groups;
    return group < 4 ? bytes[group + 4] & 63 : bytes[group + 4] >> 4 | (bytes[group] >> 6) << 4;
}

BLOCK_INLINE int block_q6_k_code(const block_q6_k *block, int index) {
    int half = index / 128;
    int run = index / 32 % 4;
    int low = block->low[half * 64 + index % 64] >> (run / 2 * 4) & 15;
    int high = block->high[half * 32 + index % 32] >> (run * 2) & 3;
    return high << 4 | low;
}

#endif
