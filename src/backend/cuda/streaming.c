/* The card's side of backend/streaming.h. No graph runs during the CPU's turn, so the pieces pass
 * through the workspace, in lanes that overlap one another. Each piece is
 *
 *     copied from the pinned weights | packed as our own matrices are | multiplied
 *
 * and the kernel writes its products straight into pinned memory. cuBLASLt is not used, since it
 * allocates unless it is in a graph. */
#include "backend/cuda/device.h"
#include "program/placement.h"

enum {
    LANES = 4,
    /* The driver's tables take 8 bytes for each pinned 4 KiB. This is twice that. */
    PINNED_BYTES_PER_TABLE_BYTE = 256,
};

_Static_assert((int)LANES <= STORE_LANES, "each has the stream of a lane for loading");
_Static_assert((int)STREAMED_COLUMNS_MULTIPLE == OPERAND_COLUMNS, "the inputs are operands");

/* ---- Planning and opening ---- */

uint64_t cuda_streaming_workspace_bytes(const cuda_device *self) {
    const streamed_memory *host = cuda_streamed_memory(self);
    uint64_t lane_bytes = 0;
    for (encoding kind = 0; host != NULL && kind < ENCODING_COUNT; kind++) {
        if (host->columns_most[kind] > 0) {
            uint64_t panel_bytes = cuda_panel_bytes(kind, host->columns_most[kind]);
            lane_bytes = MAX(lane_bytes, panel_bytes + host->tile_bytes_most);
        }
    }
    return LANES * (round_up(lane_bytes, PLACEMENT_ALIGNMENT_BYTES) + PLACEMENT_ALIGNMENT_BYTES);
}

void cuda_plan_streaming(cuda_device *self, plan *regions) {
    const streamed_memory *host = cuda_streamed_memory(self);
    if (host == NULL) {
        return;
    }
    DEVICE_ARRAY(regions, "streaming.inputs", self->streaming.inputs, host->input_values);
    DEVICE_ARRAY(regions, "streaming.row_counts", self->streaming.counts, self->limits.rows + 1);
    uint64_t table_bytes = host->weights_bytes / PINNED_BYTES_PER_TABLE_BYTE;
    plan_account(regions, "runtime.pinned_weights", PLAN_ACCELERATOR, PLIM_MEMORY_RUNTIME,
                 table_bytes);
    plan_account(regions, "runtime.pinned_weights", PLAN_HOST, PLIM_MEMORY_RUNTIME, table_bytes);
}

static bool upload(const cuda_device *self, void *target, const void *pinned, uint64_t bytes,
                   plim_error *error) {
    cudaStream_t stream = self->queue.stream;
    cudaError_t result = cudaMemcpyAsync(target, pinned, bytes, cudaMemcpyHostToDevice, stream);
    return cuda_check(result != cudaSuccess ? result : cudaStreamSynchronize(stream),
                      "copying to the GPU", error);
}

bool cuda_open_streaming(cuda_device *self, plim_error *error) {
    const streamed_memory *host = cuda_streamed_memory(self);
    if (host == NULL) {
        return true;
    }
    /* The products have room for these, and are not in use yet. */
    for (uint32_t count = 0; count <= self->limits.rows; count++) {
        memcpy(&host->products[count], &count, sizeof count);
    }
    if (!cuda_pin(self, *host->weights, host->weights_bytes, error)) {
        return error_wrap(error, "the CPU's weights cannot stream, so try --stream-weights off");
    }
    return cuda_pin(self, host->inputs, sizeof(uint16_t) * host->input_values, error) &&
           cuda_share(self, host->products, sizeof(float) * host->product_values,
                      &self->streaming.products, error) &&
           upload(self, self->streaming.counts, host->products,
                  sizeof(uint32_t) * (self->limits.rows + 1), error);
}

/* ---- Multiplying ---- */

bool cuda_send_streamed(cuda_device *self, uint64_t value_count, plim_error *error) {
    return upload(self, self->streaming.inputs, cuda_streamed_memory(self)->inputs,
                  sizeof(uint16_t) * value_count, error);
}

static uint64_t lane_bytes(const cuda_device *self) {
    return self->workspace_bytes / LANES;
}

/* A grid's tiles are already as our kernels read them. */
static void fetch(cuda_queue *queue, const streamed_product *job, uint32_t first_row,
                  cuda_matrix piece) {
    uint64_t tiles = divide_up(piece.rows, PANEL_ROWS);
    bool is_packed = encoding_has_grid(job->encoding);
    char *landing = piece.data;
    landing += is_packed ? 0 : round_up(tiles * piece.panel_bytes, PLACEMENT_ALIGNMENT_BYTES);
    (void)cudaMemcpyAsync(landing, job->tiles + (size_t)(first_row / PANEL_ROWS) * job->tile_bytes,
                          tiles * job->tile_bytes, cudaMemcpyHostToDevice, queue->stream);
    if (!is_packed) {
        (void)cudaMemsetAsync(piece.data, 0, tiles * piece.panel_bytes, queue->stream);
        cuda_pack_tiles(queue, piece, landing, job->tile_bytes, job->panel_bytes);
    }
}

/* A kernel reads weights before it waits for the one before it, so these two may not overlap. */
static void multiply(cuda_queue *queue, const cuda_product *product) {
    queue->follows_ours = false;
    queue->shared_percent = BATCH_SHARED_PERCENT;
    cuda_multiply_many(queue, product);
}

bool cuda_multiply_streamed(cuda_device *self, const streamed_product *job, plim_error *error) {
    cuda_streaming *own = &self->streaming;
    uint32_t stride = streamed_input_stride(job->columns);
    cuda_product product = {
        .batch = {own->counts + job->inputs.count, job->inputs.count},
        .matrix = {.kind = job->encoding,
                   .columns = job->columns,
                   .panel_bytes = cuda_panel_bytes(job->encoding, job->columns)},
        .operands = {own->inputs + (size_t)job->inputs.first * stride, stride},
        .scale = 1,
        .output = {.use = PRODUCT_STORE, .stride = job->product_stride},
    };
    float *products =
        own->products + job->first_product + (size_t)job->inputs.first * job->product_stride;
    uint64_t rows_at_once = (lane_bytes(self) - PLACEMENT_ALIGNMENT_BYTES) /
                            (job->tile_bytes + product.matrix.panel_bytes) * PANEL_ROWS;
    for (uint32_t row = 0; row < job->rows; row += product.matrix.rows) {
        uint32_t lane = own->piece_count++ % LANES;
        product.matrix.data = self->workspace + lane * lane_bytes(self);
        product.matrix.rows = (uint32_t)MIN(rows_at_once, job->rows - row);
        product.output.values = products + row;
        fetch(&self->lanes[lane].queue, job, row, product.matrix);
        multiply(&self->lanes[lane].queue, &product);
    }
    return cuda_check(cudaGetLastError(), "streaming weights", error);
}

bool cuda_await_streamed(cuda_device *self, plim_error *error) {
    cudaError_t result = cudaSuccess;
    for (uint32_t lane = 0; lane < LANES && result == cudaSuccess; lane++) {
        result = cudaStreamSynchronize(self->lanes[lane].queue.stream);
    }
    return cuda_check(result, "streaming weights", error);
}

/* ---- Warming ---- */

/* The count of rows picks the kernel. Each is launched for no rows, and so reads nothing. */
static void load_kernels(cuda_device *self, encoding kind, cuda_queue *queue) {
    cuda_product product = {
        .batch.count = self->streaming.counts,
        .matrix = {self->workspace, NULL, kind, 1, OPERAND_COLUMNS,
                   cuda_panel_bytes(kind, OPERAND_COLUMNS)},
    };
    if (!encoding_has_grid(kind)) {
        cuda_pack_tiles(queue, product.matrix, self->workspace + lane_bytes(self), 0, 0);
    }
    for (uint32_t rows = 1; rows < 2 * MULTIPLY_ROWS_MAX * queue->multiprocessors; rows *= 2) {
        product.batch.capacity = rows;
        multiply(queue, &product);
    }
}

bool cuda_warm_streaming(cuda_device *self, plim_error *error) {
    const streamed_memory *host = cuda_streamed_memory(self);
    if (host == NULL) {
        return true;
    }
    for (encoding kind = 0; kind < ENCODING_COUNT; kind++) {
        if (host->columns_most[kind] > 0) {
            load_kernels(self, kind, &self->lanes->queue);
        }
    }
    return cuda_check(cudaGetLastError(), "warming up", error) && cuda_await_streamed(self, error);
}
