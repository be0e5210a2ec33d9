/* The OpenCL back end's state, and what its files offer one another. */
#ifndef BACKEND_OPENCL_DEVICE_H
#define BACKEND_OPENCL_DEVICE_H

#include <pthread.h>

#include "backend/backend.h"
#include "backend/opencl/arguments.h"
#include "backend/opencl/driver.h"
#include "backend/opencl/gauge.h"
#include "base/math.h"

enum {
    REGION_BUFFERS_MAX = 64,
    /* What a step's attention may be cut into, over all of its rows. */
    ATTENTION_PIECES_MAX = 64,
};

/* The program's slabs come first. */
enum {
    REGION_SCRATCH = SLAB_COUNT, /* any operation's, from its start */
    REGION_FEED,
    REGION_POOLED,
    REGION_RESULTS,
    REGION_SETTINGS,
    REGION_SEEN,
    REGION_MASKS,
    REGION_COUNT,
};

/* A device limits the size of a buffer, so a slab may be cut between the things in it. */
typedef struct opencl_region {
    uint64_t bytes;
    uint32_t buffer_count;
    uint64_t starts[REGION_BUFFERS_MAX];
    cl_mem buffers[REGION_BUFFERS_MAX];
} opencl_region;

typedef struct opencl_place {
    cl_mem buffer;
    uint64_t offset;
} opencl_place;

typedef enum kernel_name {
    KERNEL_NORM_ROWS,
    KERNEL_FIND_ANGLES,
    KERNEL_GATE_ROWS,
    KERNEL_POOL_ROWS,
    KERNEL_READ_MEMORY,
    KERNEL_CLEAR_MEMORY,
    KERNEL_ROTATE_HEADS,
    KERNEL_ATTEND,
    KERNEL_JOIN_PIECES,
    KERNEL_FIND_LIKELIEST,
    KERNEL_DRAW_TOKEN,
    KERNEL_SCORE_TOKENS,
    KERNEL_CHOOSE_EXPERTS,
    KERNEL_LIST_TASKS,
    KERNEL_MIX_EXPERTS,
    KERNEL_CONVOLVE,
    KERNEL_APPLY_DELTA,
    KERNEL_COUNT,
} kernel_name;

/* These are built for each encoding that the model has. */
typedef enum matrix_kernel_name {
    KERNEL_MULTIPLY_ROW,
    KERNEL_MULTIPLY_TILE,
    KERNEL_EMBED_ROWS,
    MATRIX_KERNEL_COUNT,
} matrix_kernel_name;

typedef struct opencl_tuning {
    uint32_t group; /* items in every work-group */
    /* A group of multiply_row takes row_lanes * item_rows of a matrix's rows. */
    uint32_t row_lanes;
    uint32_t item_rows;
    uint32_t tile;             /* the side of multiply_tile's square; `group` is (tile / 4)^2 */
    uint32_t tile_tasks_least; /* for each matrix or expert; fewer go to multiply_row */
} opencl_tuning;

typedef struct opencl_device {
    opencl_driver driver;
    opencl_gauge gauge;
    opencl_tuning tuning;
    program *program;
    const backend_exchange *exchange; /* or NULL, outside a group */
    step_limits limits;
    uint32_t threads;
    bool is_deterministic;

    opencl_region regions[REGION_COUNT];
    char *memory[REGION_COUNT]; /* behind the regions, where the device shares the host's */
    cl_mem vectors;             /* the buffer of weights that has all of them */
    cl_kernel kernels[KERNEL_COUNT];
    cl_kernel matrix_kernels[ENCODING_COUNT][MATRIX_KERNEL_COUNT];

    pthread_mutex_t copy_lock; /* NVIDIA's driver can hang when threads wait for copies together */
    uint32_t *feed;
    sampler *samplers; /* [slot] */
    uint32_t *masks;   /* [slot][word] */
    char *packing;     /* [worker][packing_bytes] */
    uint64_t packing_bytes;

    uint64_t extra_allowance_bytes;
    uint64_t device_allowance_bytes;
    uint64_t host_allowance_bytes;
    uint64_t probe_resident_bytes; /* what loading the drivers took */
    uint64_t resident_at_open_bytes;
} opencl_device;

/* A pass over the body, or over some of the head's rows. */
typedef struct opencl_pass {
    opencl_device *device;
    const step *work;
    uint32_t row_count;
    uint32_t outputs; /* these two are offsets in the feed */
    uint32_t spans;
    uint32_t longest; /* the most positions that a row may see */
    bool draws;       /* any output, at a temperature */
    bool scores;      /* any output */
    /* Takes the kernels for many rows and long contexts whatever the step, to warm them. */
    bool feigns_size;
    cl_int result; /* the first failure, after which nothing is queued */
} opencl_pass;

static inline cl_mem opencl_buffer(const opencl_device *self, int region) {
    return self->regions[region].buffers[0];
}

static inline uint64_t opencl_buffer_bytes(const opencl_region *region, uint32_t index) {
    uint64_t end = index + 1 < region->buffer_count ? region->starts[index + 1] : region->bytes;
    return end - region->starts[index];
}

/* In floats, within the one buffer of activations. */
static inline uint32_t opencl_rows(const activation *rows) {
    return (uint32_t)(rows->address.offset / sizeof(float));
}

static inline uint32_t opencl_groups(const opencl_pass *pass, uint32_t items) {
    return (uint32_t)divide_up(items, pass->device->tuning.group);
}

/* regions.c */
void opencl_plan(opencl_device *self, const step_limits *limits, plan *regions);
bool opencl_commit(opencl_device *self, plim_error *error);
bool opencl_check_allowances(opencl_device *self, plim_error *error);
uint64_t opencl_measure(void *device);
void opencl_release_regions(opencl_device *self);
opencl_place opencl_locate(const opencl_device *self, address where);
/* In floats, within `vectors`; ABSENT for NULL. */
uint32_t opencl_vector(const opencl_device *self, const weight *vector);

/* programs.c */
bool opencl_build_kernels(opencl_device *self, plim_error *error);
void opencl_release_kernels(opencl_device *self);

/* A kernel takes some buffers, and then one value. */
typedef struct opencl_launch {
    cl_kernel kernel;
    size_t groups[2];
    const void *arguments;
    size_t argument_bytes;
    const cl_mem *buffers;
    uint32_t buffer_count;
} opencl_launch;

void opencl_queue(opencl_pass *pass, const opencl_launch *launch);
/* Waits for all that is queued, and reports the pass's failure if it had one. */
bool opencl_finish(const opencl_pass *pass, const char *doing, plim_error *error);

#define OPENCL_QUEUE(pass, kernel, first_groups, second_groups, arguments, ...)                    \
    opencl_queue(pass, &(opencl_launch){kernel,                                                    \
                                        {first_groups, second_groups},                             \
                                        &(arguments),                                              \
                                        sizeof(arguments),                                         \
                                        (cl_mem[]){__VA_ARGS__},                                   \
                                        sizeof((cl_mem[]){__VA_ARGS__}) / sizeof(cl_mem)})

/* matrix.c. A shape's `start_bytes` is left 0. */
matrix_shape opencl_matrix_shape(const weight *matrix);
uint64_t opencl_matrix_bytes(const void *device, const weight *matrix);
void opencl_format_options(encoding kind, char *options, size_t capacity);
bool opencl_store(void *device, uint32_t worker, const backend_chunk *chunk, plim_error *error);

/* matmul.c */
void opencl_embed(opencl_pass *pass, const operation *op);
void opencl_matmul(opencl_pass *pass, const operation *op);
void opencl_experts(opencl_pass *pass, const operation *op);
uint64_t opencl_experts_scratch_floats(const operation *op, uint32_t rows);

/* rows.c */
norm_settings opencl_norm_settings(const opencl_device *self, norm settings);
/* Leaves the rows at the start of the scratch. `order` may be NULL. */
void opencl_norm_to_scratch(opencl_pass *pass, const activation *input, norm settings,
                            const weight *order);
void opencl_norm(opencl_pass *pass, const operation *op);
void opencl_gather(opencl_pass *pass, const operation *op);
void opencl_angles(opencl_pass *pass, const operation *op);
void opencl_gate(opencl_pass *pass, const operation *op);
void opencl_sample(opencl_pass *pass, const operation *op);
uint64_t opencl_sample_scratch_floats(const operation *op, uint32_t rows);

/* mixers.c */
void opencl_rotate(opencl_pass *pass, const operation *op);
void opencl_attend(opencl_pass *pass, const operation *op);
void opencl_delta(opencl_pass *pass, const operation *op);

/* run.c */
uint64_t opencl_feed_words(const opencl_device *self);
bool opencl_bind_sampler(void *device, uint32_t slot, const sampler *settings, const uint16_t *seen,
                         plim_error *error);
bool opencl_run(void *device, const step *work, plim_error *error);
bool opencl_run_segment(void *device, const step *work, const program_segment *part,
                        plim_error *error);
bool opencl_pool(void *device, const step *work, plim_error *error);
bool opencl_warm_kernels(opencl_device *self, plim_error *error);

/* transfer.c. Each returns once its copy is complete. */
cl_int opencl_copy(opencl_device *self, opencl_place place, void *host, uint64_t bytes,
                   bool is_outward);
bool opencl_copy_pages(void *device, const backend_pages *copy, plim_error *error);
bool opencl_copy_bytes(void *device, const backend_bytes *copy, plim_error *error);
bool opencl_read_memory(void *device, uint64_t *bytes, plim_error *error);

#endif
