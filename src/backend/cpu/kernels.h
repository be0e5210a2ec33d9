/* The inner loops, one set for each instruction set. Threading and tiling live outside them.
 *
 * Every kernel keeps one rule: the rounding and the order of summation behind an output depend only
 * on the weight's shape and the row's absolute position, never on which rows are computed with it.
 * That is why a request's results do not depend on its batch. */
#ifndef BACKEND_CPU_KERNELS_H
#define BACKEND_CPU_KERNELS_H

#include "program/program.h"
#include "program/step.h"

enum {
    TILE_ROWS = 16, /* rows of a matrix that are packed, and multiplied, together */
    QUERIES_MAX = 8,
};

/* The form in which a matrix kernel wants its activations. */
typedef struct input_format {
    uint64_t (*row_bytes)(uint32_t columns);
    void (*convert)(const float *values, uint32_t columns, void *row);
} input_format;

typedef struct matrix_kernel {
    const input_format *input;
    uint64_t (*tile_bytes)(const weight *matrix);
    /* Repacks up to TILE_ROWS rows without loss. The tile starts out zeroed. */
    void (*pack)(const weight *matrix, const void *rows, uint32_t row_count, void *tile);
    void (*unpack_row)(const weight *matrix, const void *tile, uint32_t row, float *values);
    /* products[input][TILE_ROWS], for inputs that lie `input_stride` bytes apart. */
    void (*multiply)(const weight *matrix, const void *tile, const void *inputs,
                     size_t input_stride, uint32_t input_count, float *products);
} matrix_kernel;

/* Queries of one sequence that share a KV head. That head's part of a page is
 *
 *     keys[head_width][PAGE_TOKENS]    values[PAGE_TOKENS][head_width]
 *
 * with the keys transposed so that a vector of scores needs no sum across lanes. */
typedef struct attention_task {
    const uint16_t *cache; /* the head's part of page 0 */
    size_t page_stride;    /* in F16 values */
    const uint32_t *pages;
    uint32_t head_width;
    float scale;
    uint32_t first_position; /* the queries see this position up to their own */
    uint32_t position;
    uint32_t query_count;
    const float *queries; /* [query][head_width] */
    float *outputs;       /* the same shape */
} attention_task;

typedef struct cpu_kernels {
    const char *name;
    bool (*is_supported)(void);
    const matrix_kernel *(*matrix_kernel_for)(encoding kind);
    void (*attend)(const attention_task *task);
    /* gates = silu(gates) * ups; `count` is a multiple of TILE_ROWS. */
    void (*swiglu)(float *gates, const float *ups, size_t count);
    /* The sum of exp(value - shift). */
    float (*sum_exponentials)(const float *values, size_t count, float shift);
} cpu_kernels;

extern const cpu_kernels portable_kernels;

/* The sets built for this architecture, fastest first, ending with NULL. */
extern const cpu_kernels *const cpu_kernel_sets[];

#endif
