/* The inner loops, one set for each instruction set. Threading and tiling live outside them.
 *
 * Every kernel keeps one rule: the rounding and the order of summation behind an output depend only
 * on the weight's shape and the row's absolute position, never on which rows are computed with it.
 * That is why a request's results do not depend on its batch. */
#ifndef BACKEND_CPU_KERNELS_H
#define BACKEND_CPU_KERNELS_H

#include "backend/cpu/panel.h"
#include "program/program.h"
#include "program/step.h"

/* ---- Matrices ---- */

enum {
    PAIR = 2,
    STREAMS = 4,
};

/* Rounding an input to codes raises magnitudes to this, so that a scale always has an inverse. */
#define MAGNITUDE_LEAST 0x1p-80F

/* A stretch is the part of an input row that meets one panel, in the form that the kernel wants. */
typedef struct matrix_kernel {
    const panel_packing *packing;
    size_t stretch_bytes; /* a multiple of 32, as is a stretch's address */
    void (*convert)(panel_shape shape, const float *values, void *stretch);
    /* products[input][TILE_ROWS] += stretches[input] x transpose(panel) */
    void (*multiply)(panel_shape shape, const void *panel, const void *stretches,
                     uint32_t input_count, float *products);
    /* The same for one input and STREAMS panels, `stride_bytes` apart: products[panel][TILE_ROWS].
     * A lone row waits on memory, and most cores read several streams faster than one. May be NULL.
     */
    void (*multiply_streams)(panel_shape shape, const void *panels, size_t stride_bytes,
                             const void *stretch, float *products);
    /* The same for any inputs and a PAIR of panels: products[panel][input][TILE_ROWS]. Each input
     * that is loaded then serves twice as many weights. May be NULL. */
    void (*multiply_pair)(panel_shape shape, const void *panels, size_t stride_bytes,
                          const void *stretches, uint32_t input_count, float *products);
} matrix_kernel;

/* ---- Attention ---- */

/* Attention is taken over one segment of positions at a time. Segments start at multiples of their
 * length, so a query meets the same ones whatever step it is in. */
enum {
    SEGMENT_PAGES = 8,
    SEGMENT_TOKENS = SEGMENT_PAGES * PAGE_TOKENS,
};

/* A softmax-weighted sum of values, not yet divided. A position's share is exp(score - highest). */
typedef struct attention_part {
    float highest;
    float total;  /* of the shares */
    float sums[]; /* [head_width] */
} attention_part;

typedef struct attention_query {
    const float *values;
    /* It sees these positions of the segment, of which there is at least one. The others may hold
     * anything, NaN included. */
    uint32_t first;
    uint32_t end;
    attention_part *result;
} attention_query;

/* Queries that share a segment and a KV head. */
typedef struct attention_task {
    /* That head's part of the segment's pages, as pages.h draws it, and then of the next segment's
     * as a hint. NULL outside what the queries span. */
    const char *pages[2 * SEGMENT_PAGES];
    cache_type type;
    uint32_t head_width;
    float scale;
    uint32_t query_count;
    const attention_query *queries; /* neither `first` nor `end` falls from one to the next */
} attention_task;

/* ---- The delta rule ---- */

enum {
    DELTA_STRIP_COLUMNS_MAX = 64
};

typedef struct delta_factors {
    float decay;
    float strength;
} delta_factors;

/* One head over consecutive rows. For each: S *= decay; S += outer(k, strength * (v - k S)); and
 * the output is q S. */
typedef struct delta_task {
    float *state; /* S, [key_width][value_width] */
    size_t key_width;
    size_t value_width;
    size_t row_count;
    const float *queries;
    const float *keys;
    const float *values;
    size_t input_stride; /* from one row of those three to the next */
    const delta_factors *factors;
    float *outputs;
    size_t output_stride;
    float *strip; /* scratch, [key_width][DELTA_STRIP_COLUMNS_MAX] */
} delta_task;

/* ---- Sets ---- */

#define F16_LARGEST 65504.0F
/* NONLINEARITY_GELU_TANH is x * sigmoid(SLOPE * (x + CUBIC * x^3)). */
#define GELU_TANH_SLOPE 1.5957691216F
#define GELU_TANH_CUBIC 0.044715F
/* NONLINEARITY_GELU_QUICK is x * sigmoid(SLOPE * x). */
#define GELU_QUICK_SLOPE 1.702F

typedef struct cpu_kernels {
    const char *name;
    bool (*is_supported)(void);
    /* Touches registers that the system makes room for on a thread's first use. Each worker calls
     * it at each step, so that happens in the warm-up, whoever gets which task. May be NULL. */
    void (*prepare_thread)(void);
    const matrix_kernel *(*matrix_kernel_for)(encoding kind);
    void (*attend)(const attention_task *task);
    void (*delta)(const delta_task *task);
    /* Rounds to F16. An outlier saturates: as infinity it would turn a whole row into NaN. `count`
     * is a multiple of HEAD_WIDTH_MULTIPLE. */
    void (*narrow)(const float *values, size_t count, uint16_t *halves);
    /* values = f(values), times `factors` unless that is NULL; `count` is a multiple of TILE_ROWS.
     */
    void (*activate)(nonlinearity f, float *values, const float *factors, size_t count);
    /* The sum of exp(value - shift). No value is above `shift`. */
    float (*sum_exponentials)(const float *values, size_t count, float shift);
    /* The index of the first value above `threshold`, or `count`. NaN is above nothing. */
    size_t (*find_above)(const float *values, size_t count, float threshold);
} cpu_kernels;

/* The `convert` of kernels whose stretches are plain floats. */
void copy_stretch(panel_shape shape, const float *values, void *stretch);

extern const cpu_kernels portable_kernels;

/* The sets built for this architecture, fastest first, ending with NULL. */
extern const cpu_kernels *const cpu_kernel_sets[];

#endif
