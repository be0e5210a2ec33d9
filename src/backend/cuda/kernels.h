/* What the host's C code may launch. A function that launches puts its kernels on a queue, and a
 * failure shows in cudaGetLastError. Pointers are the device's, and a `uint16_t` is an F16, except
 * in the sampler's `seen`.
 *
 * Tensor cores multiply F16 by F16 and sum in F32. A matmul's input rows in that form are called
 * operands. Their buffers only ever hold finite values, and matrices are padded with zeros, so
 * kernels read whole units and never check for the end of a row. */
#ifndef BACKEND_CUDA_KERNELS_H
#define BACKEND_CUDA_KERNELS_H

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "backend/cuda/feed.h"
#include "format/codes.h"
#include "format/fp8.h"
#include "program/nonlinearity.h"
#include "program/sampler.h"

enum {
    PANEL_ROWS = 16,       /* matrices are stored in panels of this many rows */
    OPERAND_COLUMNS = 256, /* rows of operands are padded to a multiple of this */
    MULTIPLY_ROWS_MAX = 64,
    ATTENTION_WIDTH_MAX = 512,
    ROUTED_EXPERTS_MAX = 512,
    DELTA_WIDTH_MAX = 128,
    CONVOLUTION_TAPS_MAX = 4,
    PARTIAL_EXTRA_FLOATS = 4, /* what follows a head's sums in `partials` */
};

/* A gated product is the one operand that nothing bounds. It is stored divided by this, which moves
 * the point where it saturates from 65,504 to a million. */
#define GATED_HEADROOM 16.0F

typedef struct cuda_queue {
    cudaStream_t stream;
    uint32_t multiprocessors;
    uint32_t shared_bytes; /* that a block may take */
    /* Of a multiprocessor's memory, the rest being L1. Kernels overlap only if they agree on it. */
    uint32_t shared_percent;
    bool can_overlap;  /* a kernel may start before the last one ends */
    bool follows_ours; /* the last thing queued was one of these kernels */
} cuda_queue;

/* Whether the code that the driver chose for this card was built with dependent launch. */
bool cuda_kernels_can_overlap(void);

/* The rows that a kernel covers. */
typedef struct cuda_batch {
    const uint32_t *count;
    uint32_t capacity; /* known at launch, and at least `*count` */
} cuda_batch;

/* ---- Weights ---- */

typedef struct cuda_matrix {
    char *data;
    float *row_scales; /* for FP8; else NULL */
    encoding kind;     /* every unquantised kind is F16 here */
    uint32_t rows;
    uint32_t columns;
    uint32_t panel_bytes;
} cuda_matrix;

uint32_t cuda_padded_columns(encoding kind, uint32_t columns);
uint32_t cuda_panel_bytes(encoding kind, uint32_t columns);

/* Fills a zeroed matrix from rows in its encoding. */
void cuda_pack(cuda_queue *queue, cuda_matrix matrix, const void *rows, uint64_t row_bytes);

/* The same from tiles as backend/panels.h draws them, for neither FP8 nor a grid. */
void cuda_pack_tiles(cuda_queue *queue, cuda_matrix matrix, const void *tiles, uint32_t tile_bytes,
                     uint32_t panel_bytes);

/* Writes whole panels as F16 [row][padded column]. Neither this nor cuda_embed takes FP8. */
void cuda_unpack(cuda_queue *queue, cuda_matrix matrix, uint16_t *tile);

/* Only reads, for measuring bandwidth. `bytes` is a positive multiple of 16. */
void cuda_read(cuda_queue *queue, const char *memory, uint64_t bytes);

/* output[row] (+)= scale * table[an index from the row's feed_row] */
typedef struct cuda_embedding {
    cuda_batch batch;
    cuda_matrix table;
    const uint32_t *first_index;
    float scale;
    bool adds;
    float *output;
} cuda_embedding;

void cuda_embed(cuda_queue *queue, const cuda_embedding *job);

/* ---- Rows ---- */

typedef struct cuda_norm {
    const float *gains; /* NULL for no norm */
    const float *bias;  /* or NULL */
    float epsilon;
    bool centres; /* NORM_LAYER */
} cuda_norm;

typedef struct cuda_operands {
    uint16_t *values;
    uint32_t stride;
} cuda_operands;

/* Gives norm(input) to `output`, to `operands` or to both; what is not wanted is NULL. */
typedef struct cuda_norming {
    cuda_batch batch;
    const float *input;
    uint32_t width;
    uint32_t runs; /* of a row, each normed by itself */
    cuda_norm norm;
    float *output;
    bool adds;          /* to `output`, and `operands` get the sum */
    const float *scale; /* one value for that sum, or NULL */
    cuda_operands operands;
} cuda_norming;

void cuda_normalise(cuda_queue *queue, const cuda_norming *job);

/* OPERATION_GATE. `factors` starts at the first column that is wanted. */
typedef struct cuda_gating {
    cuda_batch batch;
    nonlinearity function;
    const float *gates;
    uint32_t gate_width;
    const float *factors;
    uint32_t factor_stride;
    float *output;
    uint32_t width;
    bool adds;
} cuda_gating;

void cuda_gate(cuda_queue *queue, const cuda_gating *job);

void cuda_soft_cap(cuda_queue *queue, cuda_batch batch, float *values, uint32_t width, float cap);

/* output[row][i] = input[row][order[i]], with the stride of the input. */
void cuda_reorder(cuda_queue *queue, cuda_batch batch, cuda_operands input, const float *order,
                  uint32_t width, uint16_t *output);

/* Operands as E4M3 codes in the order of an FP8 matrix's, with the stride of the input. A row's
 * `magnitudes` entry is what its largest code, FP8_LARGEST, stands for. */
void cuda_quantise(cuda_queue *queue, cuda_batch batch, cuda_operands input, uint32_t width,
                   uint8_t *codes, float *magnitudes);

/* For each of `count` pools; see `pooling`. */
typedef struct cuda_pooling {
    const step_pool *pools;
    uint32_t count;
    const float *input;
    uint32_t width;
    cuda_norm norm;
    float *sums;   /* [slot][width] */
    float *pooled; /* [pool][width] */
} cuda_pooling;

void cuda_pool(cuda_queue *queue, const cuda_pooling *job);

/* ---- Matmuls ---- */

typedef enum product_use {
    PRODUCT_STORE,  /* F32 */
    PRODUCT_ADD,    /* F32 */
    PRODUCT_NARROW, /* operands: f(product) */
    PRODUCT_GATED,  /* operands: f(first product) * second product / GATED_HEADROOM */
} product_use;

typedef struct cuda_output {
    product_use use;
    nonlinearity function;
    void *values;
    uint32_t stride;
    float limit; /* see experts_fields */
} cuda_output;

/* Consecutive rows that meet one expert's weights. */
typedef struct row_group {
    uint32_t expert;
    uint32_t first_row;
    uint32_t row_count;
} row_group;

typedef struct cuda_groups {
    row_group *list;
    uint32_t *count;
    uint32_t capacity;
    uint32_t rows_max; /* in a group: 8, 16 or MULTIPLY_ROWS_MAX */
} cuda_groups;

typedef struct cuda_product {
    cuda_batch batch;
    /* If these have a list, they stand in for the batch. The matrices and biases are then the first
     * expert's, which the others' follow. */
    cuda_groups groups;
    const uint32_t *sources; /* if not NULL, the operands' row for each row of the output */
    cuda_matrix matrix;
    const float *bias; /* or NULL */
    cuda_matrix up;    /* for PRODUCT_GATED, of the same shape and format */
    const float *up_bias;

    const float *unnormed; /* if not NULL, the input is this with `norm`, and not `operands` */
    cuda_norm norm;        /* RMS, with no bias */
    cuda_operands operands;
    float scale;

    cuda_output output;
} cuda_product;

/* For one row, if it fits in shared memory, and for any matrix without a grid. The jobs do not
 * depend on one another. `rows` is those of a lone matrix, or 0 if there are several. */
bool cuda_can_stream(const cuda_queue *queue, uint32_t rows, uint32_t columns, bool has_norm);
void cuda_multiply_stream(cuda_queue *queue, const cuda_product *jobs, uint32_t count);

/* These take operands. The first suits up to MULTIPLY_ROWS_MAX rows. The second takes any number,
 * and calls the first where that is faster. A row's results are the same from both, and in any
 * batch. */
void cuda_multiply_batch(cuda_queue *queue, const cuda_product *job);
void cuda_multiply_many(cuda_queue *queue, const cuda_product *job);

void cuda_add_bias(cuda_queue *queue, cuda_batch batch, const float *bias, uint32_t width,
                   float *output, uint32_t output_stride);

/* The epilogue for products that were left as F16. Each stands for
 *
 *     value * scale * row_scales[row] * column_scales[column] + bias[column]
 *
 * where the arrays may be NULL. The second part is for PRODUCT_GATED. */
typedef struct cuda_finishing {
    cuda_batch batch;
    uint32_t width;
    uint32_t stride;
    float scale;
    const float *row_scales;
    struct {
        const uint16_t *values;
        const float *column_scales;
        const float *bias;
    } parts[2];
    cuda_output output;
} cuda_finishing;

void cuda_finish(cuda_queue *queue, const cuda_finishing *job);

/* ---- Experts ---- */

typedef struct cuda_routing {
    cuda_batch batch;
    const float *logits;
    uint32_t experts;
    uint32_t chosen;
    bool renormalises;
    const float *scales; /* or NULL */
    /* The results. */
    uint32_t *places;   /* [row][rank] */
    float *shares;      /* [row][rank] */
    uint32_t *sources;  /* [place]: the row */
    cuda_groups groups; /* of places */
    uint32_t *place_count;
} cuda_routing;

void cuda_route(cuda_queue *queue, const cuda_routing *job);

/* `results` is [place][width]. */
void cuda_combine(cuda_queue *queue, const cuda_routing *job, const float *results, uint32_t width,
                  float *output, bool adds);

/* ---- The delta rule ---- */

/* One head of a chunk; see delta_chunks.cu. The extra columns put rows in different banks. */
typedef struct delta_chunk {
    uint16_t vectors[2][FEED_CHUNK_ROWS][DELTA_WIDTH_MAX + 8]; /* the queries, then the keys */
    uint16_t solved[FEED_CHUNK_ROWS][FEED_CHUNK_ROWS + 8];
    uint16_t mixing[FEED_CHUNK_ROWS][FEED_CHUNK_ROWS + 8];
    float log_decays[FEED_CHUNK_ROWS];
} delta_chunk;

typedef struct cuda_delta {
    feed input;
    cuda_batch batch;
    uint32_t span_capacity;
    uint32_t chunk_capacity;
    const float *projected;
    uint32_t projected_width;
    float *channels; /* scratch: [row][channel_count] */
    uint32_t channel_count;
    delta_chunk *chunks; /* scratch: [chunk][head] */
    float *states;       /* [copy][state_floats] */
    uint64_t state_floats;
    uint32_t heads;
    uint32_t key_heads;
    bool cycles_key_heads;
    uint32_t key_width;
    uint32_t value_width;
    uint32_t taps;
    const float *convolution;
    const float *rates;
    const float *step_bias;
    cuda_norm norm;
    cuda_operands output;
} cuda_delta;

/* In this order. Each span is taken by one of the two in the middle. */
void cuda_convolve(cuda_queue *queue, const cuda_delta *job);
void cuda_recur_in_chunks(cuda_queue *queue, const cuda_delta *job);
void cuda_recur_in_order(cuda_queue *queue, const cuda_delta *job);
void cuda_conclude_delta(cuda_queue *queue, const cuda_delta *job);

/* ---- Attention ---- */

void cuda_angles(cuda_queue *queue, cuda_batch batch, const feed_row *rows,
                 const float *frequencies, uint32_t count, float scale, float *output);

typedef struct cuda_attention {
    feed input;
    uint32_t row_capacity;
    uint32_t piece_capacity;
    uint32_t usual_tiles; /* if there are more, blocks take several */
    float *projected;     /* [row][query, key and value heads][width] */
    uint32_t projected_width;
    bool is_gated;
    bool shares_cache;
    const float *angles; /* [row][cosines, sines][angle_count] */
    uint32_t angle_count;
    const float *sinks; /* or NULL */
    char *cache;        /* [page][KV head][head_bytes], as kernels/pages.cuh draws it */
    uint32_t head_bytes;
    bool holds_bytes; /* CACHE_INT8 */
    uint32_t heads;
    uint32_t kv_heads;
    uint32_t width;
    uint32_t window;
    bool is_bidirectional;
    float scale;
    cuda_norm query_norm;
    cuda_norm key_norm;
    cuda_norm value_norm;
    float *partials;    /* [partial][head][width + PARTIAL_EXTRA_FLOATS] */
    uint32_t *arrivals; /* [partial][head], zero between kernels */
    cuda_operands output;
} cuda_attention;

/* OPERATION_ROTATE for the rows in tiles. Each query is left as F16 at the start of its place. */
void cuda_rotate_tiles(cuda_queue *queue, const cuda_attention *job);

void cuda_attend_tiles(cuda_queue *queue, const cuda_attention *job);

/* Both OPERATION_ROTATE and OPERATION_ATTEND for the single rows. */
void cuda_attend_singles(cuda_queue *queue, const cuda_attention *job);

/* ---- The head ---- */

void cuda_gather(cuda_queue *queue, cuda_batch batch, const feed_output *outputs,
                 const float *input, uint32_t width, float *output);

typedef struct cuda_sampling {
    cuda_batch batch;
    const feed_output *outputs;
    const float *logits;
    uint32_t vocabulary;
    const sampler *samplers; /* [slot] */
    uint16_t *seen;          /* [slot][vocabulary] */
    const uint32_t *masks;   /* [slot][word] */
    float *adjusted;         /* scratch, shaped as `logits` */
    step_result *results;
} cuda_sampling;

void cuda_sample(cuda_queue *queue, const cuda_sampling *job);

#ifdef __cplusplus
}
#endif

#endif
