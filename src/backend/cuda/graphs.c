/* The program as CUDA graphs. A graph's launches have fixed sizes, so row counts are rounded up to
 * a bucket, and each bucket's graphs are captured at start. */
#include "backend/cuda/device.h"
#include "base/math.h"

/* A step this short would notice the launches that prefill needs, even with nothing to do. */
enum {
    SINGLES_ONLY_ROWS_MAX = 64
};

/* What a segment's graph is allowed for itself, counted as operations. */
enum {
    SEGMENT_OPERATIONS = 8
};

/* ---- Buckets ---- */

/* Small steps take as long as reading the weights does, so rounding them up is free. Large ones pay
 * for every row, and are rounded by an eighth at most. */
static uint32_t rows_after(uint32_t rows) {
    uint32_t eighth = (1U << (31 - __builtin_clz(rows))) / 8;
    return rows + (rows < 32 ? rows : rows < 128 ? 32 : MAX(64, eighth));
}

static uint32_t least_rows(const cuda_device *self, const bucket *each) {
    return each == self->buckets ? 1 : each[-1].rows + 1;
}

static bool needs_tiles(const cuda_device *self, const bucket *each) {
    return each->rows > 1 || self->is_deterministic;
}

static bool needs_singles_only(const cuda_device *self, const bucket *each) {
    return !self->is_deterministic &&
           least_rows(self, each) <= MIN(self->limits.slots, SINGLES_ONLY_ROWS_MAX);
}

static bool needs_head(const cuda_device *self, const bucket *each) {
    return program_has_head(self->program) && least_rows(self, each) <= self->limits.logit_rows;
}

/* Returns how many operations all of the graphs hold. */
uint64_t cuda_plan_buckets(cuda_device *self) {
    const program *code = self->program;
    uint64_t body = code->body_count + (uint64_t)code->segment_count * SEGMENT_OPERATIONS;
    uint64_t operations = 0;
    self->bucket_count = 0;
    for (uint32_t rows = 1, covered = 0; covered < self->limits.rows; rows = rows_after(rows)) {
        bucket *each = &self->buckets[self->bucket_count++];
        /* Only an encoder's context can be so long that the last bucket has to take the rest. */
        bool is_last = self->bucket_count == BUCKETS_MAX;
        covered = is_last ? self->limits.rows : MIN(rows, self->limits.rows);
        *each = (bucket){.rows = covered};
        operations += needs_tiles(self, each) ? body : 0;
        operations += needs_singles_only(self, each) ? body : 0;
        operations += needs_head(self, each) ? code->operation_count - code->body_count : 0;
    }
    return operations;
}

/* ---- Capturing ---- */

static bool capture(cuda_pass pass, uint32_t first, uint32_t end, cudaGraphExec_t *captured,
                    plim_error *error) {
    const char *doing = "capturing a graph";
    cuda_queue *queue = &pass.device->queue;
    queue->follows_ours = false;
    queue->shared_percent = pass.batch.capacity == 1 ? 100 : BATCH_SHARED_PERCENT;
    if (!cuda_check(cudaStreamBeginCapture(queue->stream, cudaStreamCaptureModeThreadLocal), doing,
                    error)) {
        return false;
    }
    bool recorded = true;
    for (uint32_t i = first; recorded && i < end; i++) {
        recorded = cuda_record(&pass, &pass.device->program->operations[i], error) &&
                   cuda_check(cudaGetLastError(), doing, error);
    }
    cudaGraph_t graph = NULL;
    cudaError_t result = cudaStreamEndCapture(queue->stream, &graph);
    bool succeeded = recorded && cuda_check(result, doing, error) &&
                     cuda_check(cudaGraphInstantiateWithFlags(captured, graph, 0), doing, error) &&
                     cuda_check(cudaGraphUpload(*captured, queue->stream), doing, error);
    if (graph != NULL) {
        (void)cudaGraphDestroy(graph);
    }
    return succeeded;
}

static bool capture_bucket(cuda_device *self, bucket *each, plim_error *error) {
    const program *code = self->program;
    feed input = cuda_feed_at(self, self->feed, each->rows);
    cuda_pass singles = {self, input, {&input.counts->rows, each->rows}, .has_tiles = false};
    cuda_pass mixed = singles;
    mixed.has_tiles = true;
    cuda_pass head = singles;
    head.batch = (cuda_batch){&input.counts->outputs, MIN(each->rows, self->limits.logit_rows)};
    for (uint32_t i = 0; i < cuda_segment_count(self); i++) {
        body_graphs *body = &cuda_bodies_of(self, each)[i];
        uint32_t first = code->segment_count > 0 ? code->segments[i].first : 0;
        uint32_t end = code->segment_count > 0 ? code->segments[i].end : code->body_count;
        if (first < end &&
            ((needs_tiles(self, each) && !capture(mixed, first, end, &body->with_tiles, error)) ||
             (needs_singles_only(self, each) &&
              !capture(singles, first, end, &body->singles_only, error)))) {
            return false;
        }
    }
    return !needs_head(self, each) ||
           capture(head, code->body_count, code->operation_count, &each->head, error);
}

bool cuda_capture_graphs(cuda_device *self, plim_error *error) {
    bool succeeded = blas_open(&self->blas, self->workspace, self->workspace_bytes, error);
    for (uint32_t i = 0; succeeded && i < self->bucket_count; i++) {
        succeeded = capture_bucket(self, &self->buckets[i], error);
    }
    return succeeded;
}

/* Capturing loaded every kernel, and uploading gave every graph its memory. What is left is what
 * the driver sets up at a first launch. The feed is still zeros, which is a step of no rows. */
bool cuda_warm_graphs(cuda_device *self, plim_error *error) {
    const bucket *last = &self->buckets[self->bucket_count - 1];
    const cudaGraphExec_t graphs[] = {self->bodies->singles_only, self->buckets[0].head,
                                      cuda_bodies_of(self, last)->with_tiles};
    /* No graph holds these two kernels. */
    cuda_read(&self->queue, self->block, sizeof(uint4));
    cuda_pool(&self->queue, &(cuda_pooling){.count = 0});
    cudaError_t result = cudaGetLastError();
    for (size_t i = 0; i < COUNT_OF(graphs) && result == cudaSuccess; i++) {
        result = graphs[i] != NULL ? cudaGraphLaunch(graphs[i], self->queue.stream) : cudaSuccess;
    }
    return cuda_check(result, "warming up", error) &&
           cuda_check(cudaStreamSynchronize(self->queue.stream), "warming up", error);
}

static void destroy(cudaGraphExec_t graph) {
    if (graph != NULL) {
        (void)cudaGraphExecDestroy(graph);
    }
}

void cuda_destroy_graphs(cuda_device *self) {
    for (const bucket *each = self->buckets; each < self->buckets + self->bucket_count; each++) {
        for (uint32_t i = 0; i < cuda_segment_count(self); i++) {
            destroy(cuda_bodies_of(self, each)[i].with_tiles);
            destroy(cuda_bodies_of(self, each)[i].singles_only);
        }
        destroy(each->head);
    }
    self->bucket_count = 0;
}
