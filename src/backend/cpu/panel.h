/* How matrices lie in memory. A matrix is cut into tiles of TILE_ROWS rows, and a tile into panels
 * of PANEL_COLUMNS columns, of which the last may be narrower. Panels follow one another, so a
 * matmul reads its weights as one stream.
 *
 * The fast layouts interleave a panel's rows, four bytes of each at a time:
 *
 *     line    | row 0 | row 1 | ... | row 15 |     64 bytes
 *
 * A vector then has one output in each 32-bit lane, and no sum ever crosses lanes. This is also the
 * operand order of the dot-product instructions of x86 and ARM. Packing is plain C and lossless. */
#ifndef BACKEND_CPU_PANEL_H
#define BACKEND_CPU_PANEL_H

#include "format/encoding.h"

enum {
    TILE_ROWS = 16,
    PANEL_COLUMNS = 256, /* whole blocks in every encoding */
    LANE_BYTES = 4,
    LINE_BYTES = TILE_ROWS * LANE_BYTES,
};

typedef struct panel_shape {
    encoding encoding;
    uint32_t columns;
} panel_shape;

typedef struct panel_packing {
    size_t (*bytes)(panel_shape shape);
    /* `blocks` is the row's part of the panel, as files encode it. The panel starts out zeroed. */
    void (*pack_row)(panel_shape shape, const void *blocks, size_t row, void *panel);
    /* Gives exactly what the encoding's own decoder gives. */
    void (*unpack_row)(panel_shape shape, const void *panel, size_t row, float *values);
} panel_packing;

/* F32 has a line for each column, and BF16 one for each pair. F16 is widened a vector at a time, so
 * it has half a line for each column. */
extern const panel_packing float_packing;

/* Every quantised encoding, in the layout that `layout_for` gives it. */
extern const panel_packing code_packing;

/* ---- The layouts of quantised weights ---- */

enum {
    BLOCK_COLUMNS = 32,
    BLOCK_QUADS = BLOCK_COLUMNS / LANE_BYTES, /* a quad is four columns: one lane of byte codes */
    PANEL_BLOCKS = PANEL_COLUMNS / BLOCK_COLUMNS,
    FACTORS_BYTES = TILE_ROWS * sizeof(uint16_t),
};

typedef enum code_scaling {
    /* scale * (code - middle), with an F16 scale for each block */
    SCALING_BLOCKS,
    /* panel scale * factor * (code - middle), with a signed byte factor for each half of a block */
    SCALING_HALF_BLOCKS,
    /* panel scale * factor * code - panel offset * factor, with two byte factors for each block */
    SCALING_OFFSET_BLOCKS,
} code_scaling;

/* Scaling and the width of a code vary independently, and kernels are written over both.
 *
 *     panel    | F16 scales[16], if any | F16 offsets[16], if any | block | block | ...
 *     block    | F16 scales[16], or byte factors[2][16] | low plane | high plane, if any |
 *
 * Codes of 8 bits are signed, so their middle is 0, and they fill one plane. Narrower ones are
 * unsigned, with 4 bits in the low plane and the rest in the high one. In a plane of n bits, a line
 * holds 8 / n consecutive quads, the first in the lowest bits of each byte. */
typedef struct code_layout {
    uint32_t bits;
    code_scaling scaling;
} code_layout;

typedef enum layout_name {
    LAYOUT_BLOCKS_8,
    LAYOUT_BLOCKS_4,
    LAYOUT_OFFSET_BLOCKS_4,
    LAYOUT_HALF_BLOCKS_6,
    LAYOUT_COUNT,
} layout_name;

/* In this header, so that each kernel is compiled once for each entry. */
static const code_layout code_layouts[LAYOUT_COUNT] = {
    [LAYOUT_BLOCKS_8] = {8, SCALING_BLOCKS},
    [LAYOUT_BLOCKS_4] = {4, SCALING_BLOCKS},
    [LAYOUT_OFFSET_BLOCKS_4] = {4, SCALING_OFFSET_BLOCKS},
    [LAYOUT_HALF_BLOCKS_6] = {6, SCALING_HALF_BLOCKS},
};

/* The layout of a quantised encoding. */
layout_name layout_for(encoding kind);

static inline int layout_middle(code_layout layout) {
    return layout.bits == 8 || layout.scaling == SCALING_OFFSET_BLOCKS ? 0 : 1 << (layout.bits - 1);
}

/* The columns that share a scale. */
static inline size_t layout_group_columns(code_layout layout) {
    return layout.scaling == SCALING_HALF_BLOCKS ? BLOCK_COLUMNS / 2 : BLOCK_COLUMNS;
}

static inline size_t plane_bytes(uint32_t bits) {
    return (size_t)bits * LINE_BYTES;
}

static inline size_t layout_block_bytes(code_layout layout) {
    return FACTORS_BYTES + plane_bytes(layout.bits);
}

/* Where a block starts in its panel. */
static inline size_t layout_block_offset(code_layout layout, size_t block) {
    size_t panel_factors = layout.scaling == SCALING_OFFSET_BLOCKS ? 2
                           : layout.scaling == SCALING_HALF_BLOCKS ? 1
                                                                   : 0;
    return panel_factors * FACTORS_BYTES + block * layout_block_bytes(layout);
}

#endif
