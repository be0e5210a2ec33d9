/* Cuts a run of a matrix's tiles into what its kernel multiplies at once, and multiplies that. */
#ifndef BACKEND_CPU_BATCH_H
#define BACKEND_CPU_BATCH_H

#include "backend/cpu/matrix.h"

enum {
    BATCH_ROWS = 288, /* input rows at a time: whole passes of 4, 6, 12 or 16 */
    /* Of a gate and of what it multiplies. */
    BATCH_PRODUCTS_BYTES = sizeof(float) * 2 * PAIR * BATCH_ROWS * TILE_ROWS,
    /* From this many rows, storing the outputs takes longer than reading the weights. */
    MANY_ROWS = 32,
};

/* Consecutive input rows against one tile or a PAIR, or one row against STREAMS tiles. Its products
 * are [tile][row][TILE_ROWS]. */
typedef struct tile_batch {
    size_t row;
    uint32_t row_count;
    size_t tile;
    size_t tile_count;
    size_t tile_step;
} tile_batch;

static inline size_t batch_product_count(tile_batch at) {
    return at.tile_count * at.row_count * TILE_ROWS;
}

/* Tiles [first, end) against every input row. */
typedef struct tile_run {
    size_t first;
    size_t end;
    uint32_t row_count;
    size_t at_once;
} tile_run;

/* Whole sets of tiles, and then those left over one by one. */
static inline size_t run_turn_count(tile_run run) {
    return (run.end - run.first) / run.at_once + (run.end - run.first) % run.at_once;
}

static inline size_t run_batch_count(tile_run run) {
    return divide_up(run.row_count, BATCH_ROWS) * run_turn_count(run);
}

/* Tiles taken at once lie far apart, so that each is a long stream, or with many rows side by side,
 * so that their outputs are. */
static inline tile_batch run_batch(tile_run run, size_t index) {
    size_t sets = (run.end - run.first) / run.at_once;
    size_t turn = index % run_turn_count(run);
    size_t row = index / run_turn_count(run) * BATCH_ROWS;
    uint32_t count = (uint32_t)MIN(BATCH_ROWS, run.row_count - row);
    if (turn >= sets) {
        return (tile_batch){row, count, run.first + sets * run.at_once + turn - sets, 1, 0};
    }
    return run.row_count < MANY_ROWS
               ? (tile_batch){row, count, run.first + turn, run.at_once, sets}
               : (tile_batch){row, count, run.first + turn * run.at_once, run.at_once, 1};
}

/* The most that the matrix's kernel takes with this many rows. */
uint32_t cpu_tiles_at_once(const packed_matrix *matrix, uint32_t row_count);

typedef struct batch_inputs {
    const char *stretches; /* [panel][row] */
    size_t row_count;
} batch_inputs;

void cpu_multiply_batch(const cpu_device *self, const packed_matrix *matrix, batch_inputs inputs,
                        tile_batch at, float *products);

/* `bias` may be NULL. */
void cpu_add_bias(const cpu_device *self, const weight *bias, tile_batch at, float *products);

#endif
