/* The CPU back end's state, and the operations that its workers run together. Each operation is
 * called by every worker, and a barrier follows it. */
#ifndef BACKEND_CPU_DEVICE_H
#define BACKEND_CPU_DEVICE_H

#include "backend/backend.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/sample.h"
#include "base/math.h"

/* See cpu/streaming.h. */
typedef struct cpu_streaming {
    backend_streaming *shared; /* NULL outside a group */
    uint32_t wanted_rows;      /* 0 has the warm-up measure it */
    uint32_t rows_most;        /* of a step, or 0 if nothing can stream */
    /* From the warm-up on, steps of so many rows stream their matmuls, and their experts. 0 is
     * never. */
    uint32_t least_rows;
    uint32_t least_expert_rows;
    float *input_scales; /* [place] */
    bool has_failed;
    plim_error failure;
} cpu_streaming;

typedef struct cpu_device {
    const cpu_kernels *kernels;
    program *program;
    workers *team;
    uint32_t threads;
    uint32_t logit_rows;
    uint32_t context;
    char *slabs[SLAB_COUNT];

    char *converted_inputs; /* a matmul's rows, once for each encoding among its parts */
    char *attention_parts;  /* [row][head][segment], when workers share out segments */
    char *shared_scratch;   /* between the stages of OPERATION_EXPERTS or OPERATION_DELTA */
    char *worker_scratch;   /* [worker][worker_scratch_bytes] */
    uint64_t worker_scratch_bytes;
    sampler *samplers;  /* [slot] */
    uint16_t *seen;     /* [slot][vocabulary] */
    uint32_t *masks;    /* [slot][word] */
    float *pooled_sums; /* [slot][width] */

    bool reads_streams; /* in this pass of measuring the bandwidth */
    const backend_exchange *exchange;
    cpu_streaming streaming;
    const step *step;            /* these two while running */
    const program_segment *part; /* NULL for the whole program */
} cpu_device;

/* One worker's view of the rows that an operation covers. */
typedef struct cpu_pass {
    cpu_device *device;
    uint32_t worker;
    void *scratch;
    uint32_t row_count;
    uint32_t first_output; /* in the head */
} cpu_pass;

static inline void *cpu_resolve(const cpu_device *self, address where) {
    return self->slabs[where.slab] + where.offset;
}

static inline float *cpu_row(const cpu_device *self, const activation *rows, size_t row) {
    return (float *)cpu_resolve(self, rows->address) + row * rows->width;
}

static inline void add_to(float *restrict sums, const float *restrict terms, size_t count) {
    for (size_t i = 0; i < count; i++) {
        sums[i] += terms[i];
    }
}

static inline void scale_by(float *values, float factor, size_t count) {
    for (size_t i = 0; i < count; i++) {
        values[i] *= factor;
    }
}

/* One copy of a recurrent layer's state. An operation works in place on that of each span. */
static inline float *cpu_state(const cpu_device *self, const recurrent_state *layer,
                               uint32_t copy) {
    return (float *)cpu_resolve(self, layer->address) +
           copy * recurrent_state_stride(layer) / sizeof(float);
}

/* cpu.c */
cpu_pass cpu_begin_pass(cpu_device *self, uint32_t worker, uint32_t row_count);

/* transfer.c */
bool cpu_copy_pages(void *device, const backend_pages *copy, plim_error *error);
bool cpu_copy_bytes(void *device, const backend_bytes *copy, plim_error *error);
void cpu_exchange(const cpu_device *self, const crossings *list, bool is_outward);
/* Makes each span's `state` equal to its `source_state`. Has its own barrier. */
void cpu_begin_states(const cpu_pass *pass);

/* bandwidth.c */
bool cpu_read_memory(void *state, uint64_t *bytes, plim_error *error);

/* norm.c */
void cpu_normalise(const cpu_device *self, norm settings, const float *input, float *output);
void cpu_norm(const cpu_pass *pass, const operation *op);
bool cpu_pool(void *state, const step *work, plim_error *error);

/* rows.c */
void cpu_embed(const cpu_pass *pass, const operation *op);
void cpu_angles(const cpu_pass *pass, const operation *op);
void cpu_gate(const cpu_pass *pass, const operation *op);
void cpu_gather(const cpu_pass *pass, const operation *op);
uint64_t cpu_sample_scratch_bytes(const operation *op);
void cpu_write_masks(const cpu_device *self, const step *work);
void cpu_sample(const cpu_pass *pass, const operation *op);

/* matmul.c */
uint64_t cpu_matmul_input_bytes(const cpu_device *self, const operation *op, uint32_t rows);
uint64_t cpu_matmul_scratch_bytes(const cpu_device *self, const operation *op);
void cpu_matmul(const cpu_pass *pass, const operation *op);

/* experts.c */
uint64_t cpu_experts_shared_bytes(const cpu_device *self, const operation *op, uint32_t rows);
uint64_t cpu_experts_scratch_bytes(const cpu_device *self, const operation *op, uint32_t rows);
void cpu_experts(const cpu_pass *pass, const operation *op);

/* delta.c */
uint64_t cpu_delta_shared_bytes(const operation *op, uint32_t rows);
uint64_t cpu_delta_scratch_bytes(const operation *op, uint32_t rows);
void cpu_delta(const cpu_pass *pass, const operation *op);

/* rotate.c */
void cpu_rotate(const cpu_pass *pass, const operation *op);

/* attention.c */
uint64_t cpu_attend_parts_bytes(const cpu_device *self, const operation *op);
uint64_t cpu_attend_scratch_bytes(const operation *op);
void cpu_attend(const cpu_pass *pass, const operation *op);

/* Runs the statement after it for each of `count` tasks that falls to this worker. */
#define FOR_EACH_TASK(pass, task, count)                                                           \
    for (uint32_t task; ((task) = workers_next_task((pass)->device->team)) < (count);)

#endif
