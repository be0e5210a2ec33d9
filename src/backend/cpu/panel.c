#include "backend/cpu/panel.h"

#include <stdalign.h>

#include "base/assert.h"
#include "base/half.h"
#include "base/math.h"
#include "format/blocks.h"

/* ---- Floats ---- */

/* How much of a row is kept together. */
static size_t run_bytes(encoding kind) {
    return kind == ENCODING_F16 ? sizeof(uint16_t) : LANE_BYTES;
}

static size_t float_bytes(panel_shape shape) {
    uint64_t row_bytes = encoding_row_bytes(shape.encoding, shape.columns);
    return TILE_ROWS * round_up(row_bytes, run_bytes(shape.encoding));
}

/* Copies a row run by run. The sizes are spelled out so that each copy is one move. */
static void copy_runs(panel_shape shape, char *to, size_t to_stride, const char *from,
                      size_t from_stride) {
    size_t left = encoding_row_bytes(shape.encoding, shape.columns);
    for (; run_bytes(shape.encoding) == LANE_BYTES && left >= LANE_BYTES; left -= LANE_BYTES) {
        memcpy(to, from, LANE_BYTES);
        to += to_stride;
        from += from_stride;
    }
    for (size_t i = 0; i < left / sizeof(uint16_t); i++) {
        memcpy(to + i * to_stride, from + i * from_stride, sizeof(uint16_t));
    }
}

static void pack_floats(panel_shape shape, const void *blocks, size_t row, void *panel) {
    size_t run = run_bytes(shape.encoding);
    copy_runs(shape, (char *)panel + row * run, TILE_ROWS * run, blocks, run);
}

static void unpack_floats(panel_shape shape, const void *panel, size_t row, float *values) {
    alignas(float) char encoded[PANEL_COLUMNS * sizeof(float)];
    size_t run = run_bytes(shape.encoding);
    copy_runs(shape, encoded, run, (const char *)panel + row * run, TILE_ROWS * run);
    encoding_describe(shape.encoding)->decode(encoded, values, shape.columns);
}

const panel_packing float_packing = {float_bytes, pack_floats, unpack_floats};

/* ---- Taking the encodings apart ---- */

/* One row of a panel, in the terms of its `code_layout`. */
typedef struct code_row {
    uint8_t codes[PANEL_COLUMNS];
    uint16_t scale_f16;
    uint16_t offset_f16;
    uint16_t block_scales_f16[PANEL_BLOCKS];
    uint8_t factors[PANEL_BLOCKS][2];
} code_row;

/* Moves a field of bits from each of `count` bytes into as many codes, keeping their lower bits. */
static inline void move_bits(const uint8_t *from, size_t from_bit, size_t bits, uint8_t *codes,
                             size_t to_bit, size_t count) {
    uint64_t mask = ((1U << bits) - 1) * UINT64_C(0x0101010101010101);
    for (size_t i = 0; i < count; i += sizeof(uint64_t)) {
        uint64_t fields;
        uint64_t eight = 0;
        memcpy(&fields, from + i, sizeof fields);
        if (to_bit > 0) {
            memcpy(&eight, codes + i, sizeof eight);
        }
        eight |= (fields >> from_bit & mask) << to_bit;
        memcpy(codes + i, &eight, sizeof eight);
    }
}

static void split_q8_0(const void *blocks, size_t columns, code_row *restrict row) {
    const block_q8_0 *block = blocks;
    for (size_t i = 0; i < columns / BLOCK_COLUMNS; i++) {
        row->block_scales_f16[i] = block[i].scale_f16;
        memcpy(row->codes + i * BLOCK_COLUMNS, block[i].codes, BLOCK_COLUMNS);
    }
}

static void split_q4_0(const void *blocks, size_t columns, code_row *restrict row) {
    const block_q4_0 *block = blocks;
    for (size_t i = 0; i < columns / BLOCK_COLUMNS; i++) {
        row->block_scales_f16[i] = block[i].scale_f16;
        move_bits(block[i].codes, 0, 4, row->codes + i * BLOCK_COLUMNS, 0, 16);
        move_bits(block[i].codes, 4, 4, row->codes + i * BLOCK_COLUMNS + 16, 0, 16);
    }
}

static void split_q4_k(const void *blocks, size_t columns, code_row *restrict row) {
    const block_q4_k *block = blocks;
    row->scale_f16 = block->scale_f16;
    row->offset_f16 = block->offset_scale_f16;
    for (size_t i = 0; i < columns / BLOCK_COLUMNS; i++) {
        row->factors[i][0] = (uint8_t)block_q4_k_scale(block, (int)i);
        row->factors[i][1] = (uint8_t)block_q4_k_offset(block, (int)i);
        move_bits(block->codes + i / 2 * 32, i % 2 * 4, 4, row->codes + i * BLOCK_COLUMNS, 0, 32);
    }
}

static void split_q6_k(const void *blocks, size_t columns, code_row *restrict row) {
    const block_q6_k *block = blocks;
    row->scale_f16 = block->scale_f16;
    memcpy(row->factors, block->group_scales, sizeof row->factors);
    for (size_t i = 0; i < columns / BLOCK_COLUMNS; i++) {
        size_t run = i % 4;
        uint8_t *codes = row->codes + i * BLOCK_COLUMNS;
        move_bits(block->low + i / 4 * 64 + run % 2 * 32, run / 2 * 4, 4, codes, 0, 32);
        move_bits(block->high + i / 4 * 32, run * 2, 2, codes, 4, 32);
    }
}

static const struct {
    layout_name layout;
    void (*split)(const void *blocks, size_t columns, code_row *row);
} recipes[ENCODING_COUNT] = {
    [ENCODING_Q8_0] = {LAYOUT_BLOCKS_8, split_q8_0},
    [ENCODING_Q4_0] = {LAYOUT_BLOCKS_4, split_q4_0},
    [ENCODING_Q4_K] = {LAYOUT_OFFSET_BLOCKS_4, split_q4_k},
    [ENCODING_Q6_K] = {LAYOUT_HALF_BLOCKS_6, split_q6_k},
};

layout_name layout_for(encoding kind) {
    ASSERT(recipes[kind].split != NULL);
    return recipes[kind].layout;
}

/* ---- Codes ---- */

static size_t code_bytes(panel_shape shape) {
    return layout_block_offset(code_layouts[layout_for(shape.encoding)],
                               shape.columns / BLOCK_COLUMNS);
}

/* Stores `bits` bits of a block's codes, from `first_bit` up, in one row's lane of a plane. */
static inline void pack_plane(const uint8_t *codes, uint32_t first_bit, uint32_t bits,
                              uint8_t *lane) {
    uint32_t mask = ((1U << bits) - 1) * 0x01010101U;
    for (size_t line = 0; line < bits; line++) {
        uint32_t packed = 0;
        for (uint32_t shift = 0; shift < 8; shift += bits, codes += LANE_BYTES) {
            uint32_t quad;
            memcpy(&quad, codes, LANE_BYTES);
            packed |= (quad >> first_bit & mask) << shift;
        }
        memcpy(lane + line * LINE_BYTES, &packed, LANE_BYTES);
    }
}

static void pack_codes(panel_shape shape, const void *blocks, size_t row, void *panel) {
    code_layout layout = code_layouts[layout_for(shape.encoding)];
    code_row split;
    recipes[shape.encoding].split(blocks, shape.columns, &split);
    if (layout.scaling != SCALING_BLOCKS) {
        ((uint16_t *)panel)[row] = split.scale_f16;
    }
    if (layout.scaling == SCALING_OFFSET_BLOCKS) {
        ((uint16_t *)panel)[TILE_ROWS + row] = split.offset_f16;
    }
    for (size_t i = 0; i < shape.columns / BLOCK_COLUMNS; i++) {
        uint8_t *block = (uint8_t *)panel + layout_block_offset(layout, i);
        if (layout.scaling == SCALING_BLOCKS) {
            memcpy(block + row * sizeof(uint16_t), &split.block_scales_f16[i], sizeof(uint16_t));
        } else {
            block[row] = split.factors[i][0];
            block[TILE_ROWS + row] = split.factors[i][1];
        }
        const uint8_t *codes = split.codes + i * BLOCK_COLUMNS;
        uint8_t *lane = block + FACTORS_BYTES + row * LANE_BYTES;
        if (layout.bits == 8) {
            pack_plane(codes, 0, 8, lane);
        } else {
            pack_plane(codes, 0, 4, lane);
        }
        if (layout.bits == 6) {
            pack_plane(codes, 4, 2, lane + plane_bytes(4));
        }
    }
}

static int read_plane(const uint8_t *lane, uint32_t bits, size_t column) {
    size_t bit = column / LANE_BYTES * bits;
    return lane[bit / 8 * LINE_BYTES + column % LANE_BYTES] >> bit % 8 & ((1 << bits) - 1);
}

static int read_code(code_layout layout, const uint8_t *block, size_t row, size_t column) {
    const uint8_t *lane = block + FACTORS_BYTES + row * LANE_BYTES;
    if (layout.bits == 8) {
        return (int8_t)read_plane(lane, 8, column);
    }
    int high = layout.bits > 4 ? read_plane(lane + plane_bytes(4), layout.bits - 4, column) : 0;
    return (high << 4 | read_plane(lane, 4, column)) - layout_middle(layout);
}

static void unpack_codes(panel_shape shape, const void *panel, size_t row, float *values) {
    code_layout layout = code_layouts[layout_for(shape.encoding)];
    const uint16_t *panel_factors = panel;
    size_t group_columns = layout_group_columns(layout);
    for (size_t first = 0; first < shape.columns; first += group_columns) {
        const void *block =
            (const char *)panel + layout_block_offset(layout, first / BLOCK_COLUMNS);
        const int8_t *factors = (const int8_t *)block + row;
        size_t column = first % BLOCK_COLUMNS;
        size_t group = column / group_columns;
        float scale = layout.scaling == SCALING_BLOCKS
                          ? f16_to_float(((const uint16_t *)block)[row])
                          : f16_to_float(panel_factors[row]) * (float)factors[group * TILE_ROWS];
        float offset =
            layout.scaling == SCALING_OFFSET_BLOCKS
                ? f16_to_float(panel_factors[TILE_ROWS + row]) * (float)factors[TILE_ROWS]
                : 0;
        for (size_t i = 0; i < group_columns; i++) {
            values[first + i] = scale * (float)read_code(layout, block, row, column + i) - offset;
        }
    }
}

const panel_packing code_packing = {code_bytes, pack_codes, unpack_codes};
