/* From how many rows streaming is faster. That depends on the processor, the bus and the card, so
 * the warm-up times the largest matmul both ways, and then the largest experts. */
#include "backend/cpu/streaming.h"
#include "os/clock.h"

enum {
    ROWS_LEAST = 16,
    TRIES = 2,
};

typedef struct trial {
    cpu_device *device;
    const operation *op;
    uint32_t *least_rows; /* the device's, for this kind of operation */
    uint32_t row_count;
} trial;

static uint64_t weight_count(const operation *op) {
    if (op->kind == OPERATION_EXPERTS) {
        return (uint64_t)op->experts.gate.matrix->rows * op->input->width;
    }
    return (uint64_t)op->matmul.part_count * op->matmul.parts[0].matrix->rows * op->input->width;
}

/* NULL if none of that kind can stream. */
static const operation *find_largest(const cpu_device *self, operation_kind kind) {
    const program *code = self->program;
    const operation *largest = NULL;
    for (const operation *op = code->operations; op < code->operations + code->body_count; op++) {
        if (op->kind == kind && cpu_can_stream(self, op) &&
            (largest == NULL || weight_count(op) > weight_count(largest))) {
            largest = op;
        }
    }
    return largest;
}

/* Rows take the experts in turn, as real ones roughly do. */
static void route_evenly(const trial *self) {
    const experts_fields *fields = &self->op->experts;
    for (uint32_t row = 0; row < self->row_count; row++) {
        float *logits = cpu_row(self->device, self->op->other, row);
        memset(logits, 0, sizeof(float) * fields->count);
        for (uint32_t i = 0; i < fields->chosen; i++) {
            logits[(row * fields->chosen + i) % fields->count] = 1;
        }
    }
}

static void run_as_worker(void *context, uint32_t worker) {
    const trial *self = context;
    cpu_pass pass = cpu_begin_pass(self->device, worker, self->row_count);
    (self->op->kind == OPERATION_EXPERTS ? cpu_experts : cpu_matmul)(&pass, self->op);
}

static uint64_t time_ns(trial *self, bool streams) {
    *self->least_rows = streams ? 1 : 0;
    if (self->op->kind == OPERATION_EXPERTS) {
        route_evenly(self);
    }
    uint64_t best_ns = UINT64_MAX;
    for (int i = 0; i < TRIES; i++) {
        uint64_t start_ns = os_now_ns();
        workers_run(self->device->team, run_as_worker, self);
        best_ns = MIN(best_ns, os_now_ns() - start_ns);
    }
    return best_ns;
}

/* 0 if the CPU is faster even in the longest step. */
static uint32_t measure_least_rows(trial *self) {
    uint32_t rows_most = self->device->streaming.rows_most;
    for (uint32_t rows = ROWS_LEAST; rows / 2 < rows_most; rows *= 2) {
        self->row_count = MIN(rows, rows_most);
        if (time_ns(self, true) < time_ns(self, false)) {
            return self->row_count;
        }
    }
    return 0;
}

static void settle(cpu_device *self, operation_kind kind, uint32_t *least_rows) {
    const cpu_streaming *own = &self->streaming;
    trial run = {self, find_largest(self, kind), least_rows, own->rows_most};
    if (run.op != NULL) {
        (void)time_ns(&run, true);
        *least_rows = own->wanted_rows == 0 ? measure_least_rows(&run) : own->wanted_rows;
    }
}

bool cpu_warm_streaming(void *state, plim_error *error) {
    cpu_device *self = state;
    if (self->streaming.rows_most > 0) {
        settle(self, OPERATION_MATMUL, &self->streaming.least_rows);
        settle(self, OPERATION_EXPERTS, &self->streaming.least_expert_rows);
    }
    return cpu_check_streaming(self, error);
}
