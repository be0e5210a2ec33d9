/* Moving rows into and out of the panels that backend/panels.h draws. This is plain C, and
 * lossless. */
#ifndef BACKEND_CPU_PANEL_H
#define BACKEND_CPU_PANEL_H

#include "backend/panels.h"

enum {
    PANEL_GROUPS_MAX = 2 * PANEL_BLOCKS, /* of columns that share a scale */
    EXPANDED_PANEL_BYTES =
        FACTORS_BYTES + PANEL_BLOCKS * (FACTORS_BYTES + BLOCK_QUADS * LINE_BYTES),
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

extern const panel_packing float_packing;

/* The rows one after another, as files encode them. */
extern const panel_packing row_packing;

/* Every quantised encoding, in the layout that `layout_for` gives it. */
extern const panel_packing code_packing;

/* From `row_packing` to `code_packing`, for an encoding that has a grid. */
void expand_grid_panel(encoding kind, const void *rows, void *panel);

#endif
