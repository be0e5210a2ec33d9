/* The CUDA back end's state. Every function here but those that plan needs our context current. */
#ifndef BACKEND_CUDA_DEVICE_H
#define BACKEND_CUDA_DEVICE_H

#include "backend/backend.h"
#include "backend/cuda/blas.h"
#include "backend/cuda/driver.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/link.h"

enum {
    BUCKETS_MAX = 80,
    STORE_LANES = 8,
    PINNED_RANGES_MAX = 12,
    BATCH_SHARED_PERCENT = 70, /* a queue's `shared_percent` for more than one row */
};

/* The body, or one segment of it. */
typedef struct body_graphs {
    cudaGraphExec_t with_tiles;   /* for any step */
    cudaGraphExec_t singles_only; /* without prefill, where that is worth a graph */
} body_graphs;

/* The graphs for steps of more rows than the bucket before has, up to `rows`. */
typedef struct bucket {
    uint32_t rows;
    cudaGraphExec_t head;
} bucket;

/* Weights pass through a part of the workspace on their way to their places. */
typedef struct store_lane {
    pthread_mutex_t lock;
    cuda_queue queue;
} store_lane;

/* But for `groups` and `counts`, each array has an entry or a row for each choice of an expert; see
 * cuda_routing. */
typedef struct experts_scratch {
    uint32_t *places;
    float *shares;
    uint32_t *sources;
    row_group *groups;
    uint32_t *counts; /* of groups, and of places */
    uint16_t *hidden;
    float *results; /* before those, the products of gates and ups that differ in format */
} experts_scratch;

typedef struct cuda_streaming {
    const backend_streaming *shared; /* in a group */
    uint16_t *inputs;
    uint32_t *counts; /* 0, 1, 2 and so on, since a kernel reads its count of rows from the card */
    float *products;  /* the host's, as the card addresses them */
    uint32_t piece_count;
} cuda_streaming;

typedef struct cuda_device {
    driver driver;
    blas blas;
    nccl nccl;
    program *program;
    const backend_exchange *exchange; /* in a group */
    cuda_streaming streaming;
    step_limits limits;
    /* Every row goes through cuda_multiply_many, and attends as a part of a tile. */
    bool is_deterministic;
    uint32_t piece_target; /* pieces of attention that keep the card busy */

    /* On the card, in one block. */
    void *block;
    char *slabs[SLAB_COUNT];
    float *row_scales; /* of the FP8 matrices, in their order */
    char *feed;
    uint16_t *normed;  /* operands that a matmul makes from its F32 input */
    uint16_t *handed;  /* operands that an operation writes for the matmul after it */
    void *recoded;     /* either of those, reordered or as FP8 */
    float *magnitudes; /* of the rows in FP8 */
    uint16_t *tile;    /* for cuBLASLt: quantised weights as F16, or the products of FP8 */
    char *workspace;
    float *partials;
    uint32_t *arrivals;
    sampler *samplers;
    uint16_t *seen;
    uint32_t *masks;
    float *adjusted_logits;
    float *pool_sums;
    experts_scratch experts;
    float *channels; /* these two are the delta rule's scratch */
    delta_chunk *chunks;
    uint64_t tile_bytes;
    uint64_t workspace_bytes;

    /* On the host, and pinned. */
    char *host_feed;
    sampler *host_samplers;
    uint16_t *host_seen;
    uint32_t *host_masks;
    step_result *host_results;
    step_pool *host_pools;
    float *host_pooled;
    step_result *results; /* these three are the same, as the card addresses them */
    step_pool *pools;
    float *pooled;
    void *pinned[PINNED_RANGES_MAX];
    uint32_t pinned_count;

    uint64_t owned_bytes;
    uint64_t operand_values_most; /* in any one region; kernels index them with 32 bits */
    uint64_t extra_allowance_bytes;
    uint64_t device_allowance_bytes;
    uint64_t host_allowance_bytes;
    uint64_t resident_after_probe_bytes; /* what the driver added to the resident set */
    uint64_t resident_at_open_bytes;

    cuda_queue queue;
    store_lane lanes[STORE_LANES];
    bucket buckets[BUCKETS_MAX];
    uint32_t bucket_count;
    body_graphs *bodies; /* [bucket][segment] */
    atomic_bool is_capture_claimed;
} cuda_device;

/* The rows that a graph is being captured for. */
typedef struct cuda_pass {
    cuda_device *device;
    feed input;
    cuda_batch batch;
    bool has_tiles;
    const activation *narrowed; /* what `device->normed` holds, if an operation left it there */
    const activation *handed;   /* what `device->handed` holds */
    float handed_scale;         /* what undoes its scaling */
} cuda_pass;

static inline void *cuda_resolve(const cuda_device *self, address where) {
    return self->slabs[where.slab] + where.offset;
}

static inline const float *cuda_vector(const cuda_device *self, const weight *vector) {
    return vector != NULL ? cuda_resolve(self, vector->address) : NULL;
}

static inline cuda_norm cuda_norm_of(const cuda_device *self, norm settings) {
    return (cuda_norm){cuda_vector(self, settings.weight), cuda_vector(self, settings.bias),
                       settings.epsilon, settings.kind == NORM_LAYER};
}

/* The rows from `row` on, which starts a panel. */
static inline cuda_matrix cuda_matrix_from(cuda_matrix matrix, uint32_t row) {
    matrix.data += (size_t)(row / PANEL_ROWS) * matrix.panel_bytes;
    matrix.row_scales = matrix.row_scales != NULL ? matrix.row_scales + row : NULL;
    matrix.rows -= row;
    return matrix;
}

static inline const streamed_memory *cuda_streamed_memory(const cuda_device *self) {
    return streamed_memory_for(self->streaming.shared, self);
}

static inline uint32_t cuda_segment_count(const cuda_device *self) {
    return self->program->segment_count > 0 ? self->program->segment_count : 1;
}

static inline body_graphs *cuda_bodies_of(const cuda_device *self, const bucket *each) {
    return self->bodies + (size_t)(each - self->buckets) * cuda_segment_count(self);
}

static inline uint64_t cuda_all_mask_words(const cuda_device *self) {
    return (uint64_t)self->limits.slots * sampler_mask_words(self->program->vocabulary);
}

static inline uint32_t cuda_operand_stride(uint32_t width) {
    return (width + OPERAND_COLUMNS - 1) / OPERAND_COLUMNS * OPERAND_COLUMNS;
}

/* Norming an activation into `device->normed`. */
static inline cuda_norming cuda_norming_of(const cuda_pass *pass, const activation *input,
                                           norm settings) {
    return (cuda_norming){
        .batch = pass->batch,
        .input = cuda_resolve(pass->device, input->address),
        .width = input->width,
        .runs = settings.weight != NULL ? input->width / settings.weight->columns : 1,
        .norm = cuda_norm_of(pass->device, settings),
        .operands = {pass->device->normed, cuda_operand_stride(input->width)},
    };
}

#define DEVICE_ARRAY(regions, name, array, count)                                                  \
    plan_add(regions, name, PLAN_ACCELERATOR, (void *)&(array), count, sizeof *(array))

/* regions.c */
uint64_t cuda_matrix_bytes(const void *device, const weight *matrix);
cuda_matrix cuda_matrix_of(const cuda_device *self, const weight *matrix);
void cuda_plan(cuda_device *self, const step_limits *limits, plan *regions);
bool cuda_commit(cuda_device *self, const plan *regions, void *staging, uint64_t staging_bytes,
                 plim_error *error);
bool cuda_pin(cuda_device *self, void *memory, uint64_t bytes, plim_error *error);
bool cuda_share(cuda_device *self, void *memory, uint64_t bytes, void *address_on_card,
                plim_error *error);
bool cuda_check_allowances(const cuda_device *self, plim_error *error);
void cuda_release(cuda_device *self);

/* store.c */
uint64_t cuda_store_bytes(const program *code);
bool cuda_store(cuda_device *self, uint32_t worker, const backend_chunk *chunk, plim_error *error);

/* streaming.c: the first four do nothing unless this card streams */
uint64_t cuda_streaming_workspace_bytes(const cuda_device *self);
void cuda_plan_streaming(cuda_device *self, plan *regions);
bool cuda_open_streaming(cuda_device *self, plim_error *error);
bool cuda_warm_streaming(cuda_device *self, plim_error *error);
bool cuda_send_streamed(cuda_device *self, uint64_t value_count, plim_error *error);
bool cuda_multiply_streamed(cuda_device *self, const streamed_product *job, plim_error *error);
bool cuda_await_streamed(cuda_device *self, plim_error *error);

/* transfer.c */
bool cuda_copy_pages(const cuda_device *self, const backend_pages *copy, plim_error *error);
bool cuda_copy_bytes(const cuda_device *self, const backend_bytes *copy, plim_error *error);

/* matmul.c */
typedef struct matmul_needs {
    uint64_t operand_values;
    uint64_t recoded_bytes;
    uint64_t tile_bytes;
} matmul_needs;

matmul_needs cuda_matmul_needs(const cuda_device *self, const operation *op, uint32_t rows);
bool cuda_share_format(encoding a, encoding b);
bool cuda_matmul_hands_over(const matmul_fields *fields);
bool cuda_record_matmul(cuda_pass *pass, const operation *op, plim_error *error);
cuda_operands cuda_hand_over(cuda_pass *pass, const activation *output, float scale);

/* experts.c */
void cuda_plan_experts(cuda_device *self, plan *regions);
void cuda_record_experts(cuda_pass *pass, const operation *op);

/* delta.c */
uint32_t cuda_chunk_capacity(const cuda_device *self, uint32_t rows);
void cuda_list_spans(const cuda_device *self, const step *work, const feed *into);
void cuda_plan_delta(cuda_device *self, plan *regions);
void cuda_record_delta(cuda_pass *pass, const operation *op);

/* accept.c */
bool cuda_hands_over(const operation *op);
bool cuda_accepts(const program *code, plim_error *error);
void cuda_choose_encodings(program *code, uint32_t capability);

/* record.c */
bool cuda_record(cuda_pass *pass, const operation *op, plim_error *error);

/* graphs.c */
uint64_t cuda_plan_buckets(cuda_device *self);
bool cuda_capture_graphs(cuda_device *self, plim_error *error);
bool cuda_warm_graphs(cuda_device *self, plim_error *error);
void cuda_destroy_graphs(cuda_device *self);

/* logits.c: after the head has run over the step's outputs from `first` on */
bool cuda_copy_logits(const cuda_device *self, const step *work, uint32_t first, uint32_t count,
                      plim_error *error);

/* run.c */
uint32_t cuda_piece_capacity(const cuda_device *self, uint32_t rows);
uint32_t cuda_partial_capacity(const cuda_device *self);
feed cuda_feed_at(const cuda_device *self, char *start, uint32_t rows);
uint64_t cuda_feed_bytes(const cuda_device *self);
bool cuda_bind_sampler(cuda_device *self, uint32_t slot, const sampler *settings,
                       const uint16_t *seen, plim_error *error);
bool cuda_read_memory(cuda_device *self, uint64_t *bytes, plim_error *error);
bool cuda_run(cuda_device *self, const step *work, plim_error *error);
bool cuda_run_segment(cuda_device *self, const step *work, const program_segment *part,
                      plim_error *error);
bool cuda_await_segment(const cuda_device *self, plim_error *error);
bool cuda_run_pools(cuda_device *self, const step *work, plim_error *error);

#endif
