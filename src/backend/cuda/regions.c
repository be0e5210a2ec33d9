/* The back end's lines in the plan: naming them, committing them, and checking the allowances. */
#include "backend/common.h"
#include "backend/cuda/device.h"
#include "base/assert.h"
#include "base/math.h"
#include "base/writer.h"
#include "os/memory.h"
#include "program/placement.h"

/* The driver hands out memory in pages of this size. */
#define DEVICE_PAGE_BYTES (2 * MIB)
/* What NVIDIA recommends for cuBLASLt on Hopper and later. */
#define BLAS_WORKSPACE_BYTES (32 * MIB)

/* The most shared memory that a kernel declares beside what it is launched with. */
#define STATIC_SHARED_BYTES 256

/* The allowances; docs/gpu.md has what was measured against them. A context keeps a stack for every
 * thread that the card can hold, and graphs cost in proportion to the operations in them. */
#define THREAD_STACK_BYTES KIB
#define CONTEXT_DEVICE_BYTES (360 * MIB)
#define CONTEXT_HOST_BYTES (480 * MIB)
#define OPERATION_DEVICE_BYTES (10 * KIB)
#define OPERATION_HOST_BYTES (32 * KIB)
#define COMPILER_HOST_BYTES (1024 * MIB)
#define NCCL_DEVICE_BYTES (1024 * MIB)
#define NCCL_HOST_BYTES (1024 * MIB)

enum {
    PIECE_TARGET_MAX = 64
};

/* ---- Planning ---- */

uint64_t cuda_matrix_bytes(const void *device, const weight *matrix) {
    (void)device;
    return divide_up(matrix->rows, PANEL_ROWS) *
           cuda_panel_bytes(matrix->encoding, matrix->columns);
}

static uint64_t fp8_rows_before(const program *code, const weight *end) {
    uint64_t rows = 0;
    for (const weight *each = code->weights; each < end; each++) {
        rows += each->encoding == ENCODING_FP8 ? each->rows : 0;
    }
    return rows;
}

cuda_matrix cuda_matrix_of(const cuda_device *self, const weight *matrix) {
    bool has_scales = matrix->encoding == ENCODING_FP8;
    return (cuda_matrix){
        .data = cuda_resolve(self, matrix->address),
        .row_scales = has_scales ? self->row_scales + fp8_rows_before(self->program, matrix) : NULL,
        .kind = matrix->encoding,
        .rows = matrix->rows,
        .columns = matrix->columns,
        .panel_bytes = cuda_panel_bytes(matrix->encoding, matrix->columns),
    };
}

/* The most that any operation needs. */
typedef struct needs {
    uint64_t normed_values;
    uint64_t handed_values;
    uint64_t recoded_bytes;
    uint64_t tile_bytes;
    uint64_t partial_floats;
    uint32_t heads;
    uint32_t kv_heads;
} needs;

static needs survey(const cuda_device *self, const step_limits *limits) {
    const program *code = self->program;
    needs most = {.kv_heads = 1};
    for (const operation *op = code->operations; op < code->operations + code->operation_count;
         op++) {
        if (op->kind == OPERATION_MATMUL) {
            uint32_t rows = op->input->in_head ? limits->logit_rows : limits->rows;
            matmul_needs own = cuda_matmul_needs(self, op, rows);
            bool is_handed = op > code->operations && cuda_hands_over(op - 1);
            uint64_t *values = is_handed ? &most.handed_values : &most.normed_values;
            *values = MAX(*values, own.operand_values);
            most.recoded_bytes = MAX(most.recoded_bytes, own.recoded_bytes);
            most.tile_bytes = MAX(most.tile_bytes, own.tile_bytes);
        } else if (op->kind == OPERATION_EXPERTS) {
            uint64_t values = (uint64_t)limits->rows * cuda_operand_stride(op->input->width);
            most.normed_values = MAX(most.normed_values, values);
        } else if (op->kind == OPERATION_ATTEND) {
            const attention_fields *fields = &op->attention;
            uint64_t head_floats = fields->cache->head_width + PARTIAL_EXTRA_FLOATS;
            most.partial_floats = MAX(most.partial_floats, fields->heads * head_floats);
            most.heads = MAX(most.heads, fields->heads);
            most.kv_heads = MAX(most.kv_heads, fields->cache->kv_heads);
        }
    }
    return most;
}

/* Only a model with a head samples. */
static uint64_t sampled_tokens(const cuda_device *self) {
    return program_has_head(self->program) ? self->program->vocabulary : 0;
}

static uint64_t pooled_values(const cuda_device *self) {
    return (uint64_t)self->limits.slots * self->program->pooling.input->width;
}

static void plan_device(cuda_device *self, const needs *most, plan *regions) {
    const program *code = self->program;
    const step_limits *limits = &self->limits;
    uint64_t vocabulary = sampled_tokens(self);
    uint64_t fp8_rows = fp8_rows_before(code, code->weights + code->weight_count);
    uint64_t partials = cuda_partial_capacity(self);
    self->tile_bytes = most->tile_bytes;
    self->operand_values_most = MAX(most->normed_values, most->handed_values);
    self->workspace_bytes = MAX(BLAS_WORKSPACE_BYTES, cuda_store_bytes(self->program));
    self->workspace_bytes = MAX(self->workspace_bytes, cuda_streaming_workspace_bytes(self));
    placement_plan(self->program, limits, cuda_matrix_bytes, self, regions, PLAN_ACCELERATOR,
                   self->slabs);
    DEVICE_ARRAY(regions, "model.row_scales", self->row_scales, fp8_rows);
    DEVICE_ARRAY(regions, "compute.normed_inputs", self->normed, most->normed_values);
    DEVICE_ARRAY(regions, "compute.matmul_inputs", self->handed, most->handed_values);
    plan_add(regions, "compute.recoded_inputs", PLAN_ACCELERATOR, &self->recoded,
             most->recoded_bytes, 1);
    DEVICE_ARRAY(regions, "compute.input_scales", self->magnitudes,
                 fp8_rows > 0 ? limits->rows : 0);
    DEVICE_ARRAY(regions, "compute.weight_tile", self->tile, self->tile_bytes / sizeof(uint16_t));
    DEVICE_ARRAY(regions, "compute.workspace", self->workspace, self->workspace_bytes);
    DEVICE_ARRAY(regions, "compute.attention_sums", self->partials,
                 partials * most->partial_floats);
    DEVICE_ARRAY(regions, "compute.attention_counters", self->arrivals, partials * most->heads);
    cuda_plan_experts(self, regions);
    cuda_plan_delta(self, regions);
    cuda_plan_streaming(self, regions);
    DEVICE_ARRAY(regions, "compute.pooled_sums", self->pool_sums, pooled_values(self));
    DEVICE_ARRAY(regions, "step.feed", self->feed, cuda_feed_bytes(self));
    DEVICE_ARRAY(regions, "sampling.settings", self->samplers, limits->slots);
    DEVICE_ARRAY(regions, "sampling.tokens_seen", self->seen, limits->slots * vocabulary);
    DEVICE_ARRAY(regions, "sampling.masks", self->masks, cuda_all_mask_words(self));
    DEVICE_ARRAY(regions, "sampling.adjusted_logits", self->adjusted_logits,
                 limits->logit_rows * vocabulary);

    uint64_t used_bytes = plan_block_bytes(regions, PLAN_ACCELERATOR);
    self->owned_bytes = round_up(used_bytes, DEVICE_PAGE_BYTES);
    plan_account(regions, "compute.page_rounding", PLAN_ACCELERATOR, PLIM_MEMORY_OWNED,
                 self->owned_bytes - used_bytes);
}

/* Machine code runs on later cards of its generation. For any other the driver compiles PTX, and
 * whether it has cached the result cannot be known. */
static bool needs_compiler(uint32_t capability) {
    static const uint32_t built[] = {BUILT_CAPABILITIES};
    for (size_t i = 0; i < COUNT_OF(built); i++) {
        if (built[i] / 10 == capability / 10 && built[i] <= capability) {
            return false;
        }
    }
    return true;
}

static void plan_allowances(cuda_device *self, plan *regions) {
    uint64_t operations = cuda_plan_buckets(self);
    self->device_allowance_bytes = CONTEXT_DEVICE_BYTES +
                                   self->driver.resident_threads * THREAD_STACK_BYTES +
                                   operations * OPERATION_DEVICE_BYTES;
    self->host_allowance_bytes =
        CONTEXT_HOST_BYTES + operations * OPERATION_HOST_BYTES +
        (needs_compiler(self->driver.capability) ? COMPILER_HOST_BYTES : 0);
    self->device_allowance_bytes =
        size_add(self->device_allowance_bytes, self->extra_allowance_bytes);
    self->host_allowance_bytes = size_add(self->host_allowance_bytes, self->extra_allowance_bytes);
    plan_account(regions, "runtime.cuda_context", PLAN_ACCELERATOR, PLIM_MEMORY_RUNTIME,
                 self->device_allowance_bytes);
    plan_account(regions, "runtime.cuda_libraries", PLAN_HOST, PLIM_MEMORY_RUNTIME,
                 self->host_allowance_bytes);
    if (self->nccl.library != NULL) {
        plan_account(regions, "runtime.nccl", PLAN_ACCELERATOR, PLIM_MEMORY_RUNTIME,
                     NCCL_DEVICE_BYTES);
        plan_account(regions, "runtime.nccl", PLAN_HOST, PLIM_MEMORY_RUNTIME, NCCL_HOST_BYTES);
    }
}

void cuda_plan(cuda_device *self, const step_limits *limits, plan *regions) {
    needs most = survey(self, limits);
    self->limits = *limits;
    /* A piece takes a block for each KV head, and two such blocks fit on a multiprocessor. */
    uint32_t pieces = 2 * self->driver.multiprocessors / most.kv_heads;
    self->piece_target = MIN(MAX(pieces, 1), PIECE_TARGET_MAX);
    plan_device(self, &most, regions);
    PLAN_ARRAY(regions, "step.pinned_feed", self->host_feed, cuda_feed_bytes(self));
    PLAN_ARRAY(regions, "step.pinned_results", self->host_results, limits->logit_rows);
    PLAN_ARRAY(regions, "step.pinned_pools", self->host_pools, limits->slots);
    PLAN_ARRAY(regions, "step.pinned_pooled", self->host_pooled, pooled_values(self));
    PLAN_ARRAY(regions, "sampling.pinned_settings", self->host_samplers, limits->slots);
    PLAN_ARRAY(regions, "sampling.pinned_masks", self->host_masks, cuda_all_mask_words(self));
    PLAN_ARRAY(regions, "sampling.pinned_tokens_seen", self->host_seen, self->program->vocabulary);
    plan_allowances(self, regions);
    PLAN_ARRAY(regions, "step.graphs", self->bodies,
               (uint64_t)self->bucket_count * cuda_segment_count(self));
}

/* ---- Committing ---- */

bool cuda_pin(cuda_device *self, void *memory, uint64_t bytes, plim_error *error) {
    ASSERT(self->pinned_count < PINNED_RANGES_MAX);
    if (bytes == 0) {
        return true;
    }
    unsigned flags =
        cudaHostRegisterMapped | (self->exchange != NULL ? cudaHostRegisterPortable : 0);
    cudaError_t result = cudaHostRegister(memory, bytes, flags);
    /* The members of a group share the staging region and the exchange. */
    if (result == cudaErrorHostMemoryAlreadyRegistered && self->exchange != NULL) {
        (void)cudaGetLastError();
        return true;
    }
    if (!cuda_check(result, "pinning host memory", error)) {
        return false;
    }
    self->pinned[self->pinned_count++] = memory;
    return true;
}

bool cuda_share(cuda_device *self, void *memory, uint64_t bytes, void *address_on_card,
                plim_error *error) {
    return bytes == 0 || (cuda_pin(self, memory, bytes, error) &&
                          cuda_check(cudaHostGetDevicePointer(address_on_card, memory, 0),
                                     "pinning host memory", error));
}

static bool pin_host_regions(cuda_device *self, plim_error *error) {
    const step_limits *limits = &self->limits;
    const backend_exchange *exchange = self->exchange;
    return (exchange == NULL || cuda_pin(self, exchange->values, exchange->bytes, error)) &&
           cuda_pin(self, self->host_feed, cuda_feed_bytes(self), error) &&
           cuda_pin(self, self->host_samplers, limits->slots * sizeof(sampler), error) &&
           cuda_pin(self, self->host_masks, cuda_all_mask_words(self) * sizeof(uint32_t), error) &&
           cuda_pin(self, self->host_seen, self->program->vocabulary * sizeof(uint16_t), error) &&
           cuda_share(self, self->host_results, limits->logit_rows * sizeof(step_result),
                      &self->results, error) &&
           cuda_share(self, self->host_pools, limits->slots * sizeof(step_pool), &self->pools,
                      error) &&
           cuda_share(self, self->host_pooled, pooled_values(self) * sizeof(float), &self->pooled,
                      error);
}

static bool open_queue(const cuda_device *self, cuda_queue *queue, plim_error *error) {
    queue->multiprocessors = self->driver.multiprocessors;
    queue->can_overlap = cuda_kernels_can_overlap();
    queue->shared_bytes = self->driver.block_shared_bytes - STATIC_SHARED_BYTES;
    return cuda_check(cudaStreamCreateWithFlags(&queue->stream, cudaStreamNonBlocking),
                      "making a stream", error);
}

static bool open_queues(cuda_device *self, plim_error *error) {
    for (store_lane *lane = self->lanes; lane < self->lanes + STORE_LANES; lane++) {
        lane->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
        if (!open_queue(self, &lane->queue, error)) {
            return false;
        }
    }
    return open_queue(self, &self->queue, error);
}

bool cuda_commit(cuda_device *self, const plan *regions, void *staging, uint64_t staging_bytes,
                 plim_error *error) {
    if (self->operand_values_most > UINT32_MAX) {
        return error_set(error, PLIM_ERROR_UNSUPPORTED,
                         "a step of %u tokens gives a matmul %s of inputs, and CUDA's kernels take "
                         "under 8 GiB; lower --batch-tokens, or an encoder's --context",
                         self->limits.rows,
                         size_in_words(self->operand_values_most * sizeof(uint16_t)).text);
    }
    if (!cuda_check(cudaMalloc(&self->block, self->owned_bytes), "taking the planned memory",
                    error)) {
        return error_wrap(error, "another program may have taken GPU memory since the plan");
    }
    plan_bind(regions, PLAN_ACCELERATOR, self->block);
    /* Padding and counters must start as zeros. */
    return open_queues(self, error) &&
           cuda_check(cudaMemsetAsync(self->block, 0, self->owned_bytes, self->queue.stream),
                      "clearing its memory", error) &&
           cuda_pin(self, staging, staging_bytes, error) && pin_host_regions(self, error) &&
           cuda_open_streaming(self, error) &&
           cuda_check(cudaStreamSynchronize(self->queue.stream), "clearing its memory", error);
}

static void close_queue(const cuda_queue *queue) {
    if (queue->stream != NULL) {
        (void)cudaStreamDestroy(queue->stream);
    }
}

/* A primary context may outlive us, so nothing is left to go with the context. */
void cuda_release(cuda_device *self) {
    close_queue(&self->queue);
    for (const store_lane *lane = self->lanes; lane < self->lanes + STORE_LANES; lane++) {
        close_queue(&lane->queue);
    }
    (void)cudaFree(self->block);
    for (; self->pinned_count > 0; self->pinned_count--) {
        (void)cudaHostUnregister(self->pinned[self->pinned_count - 1]);
    }
}

/* ---- Checking ---- */

bool cuda_check_allowances(const cuda_device *self, plim_error *error) {
    uint64_t device_bytes =
        size_subtract(nvml_growth_bytes(&self->driver.gauge), self->owned_bytes);
    uint64_t host_bytes = self->resident_after_probe_bytes +
                          size_subtract(os_resident_bytes(), self->resident_at_open_bytes);
    return backend_check_allowance("CUDA", "the GPU", device_bytes, self->device_allowance_bytes,
                                   error) &&
           backend_check_allowance("CUDA", "the host", host_bytes, self->host_allowance_bytes,
                                   error);
}
