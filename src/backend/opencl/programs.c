/* Compiles the kernels, and queues them. There is one program for each encoding among the model's
 * matrices, and one for everything else. */
#include <stdio.h>

#include "backend/opencl/device.h"
#include "backend/opencl/sources.h"

enum {
    OPTIONS_BYTES = 1024,
    LOG_BYTES = 32 * 1024,
};

static const char *const kernel_names[KERNEL_COUNT] = {
    [KERNEL_NORM_ROWS] = "norm_rows",           [KERNEL_FIND_ANGLES] = "find_angles",
    [KERNEL_GATE_ROWS] = "gate_rows",           [KERNEL_POOL_ROWS] = "pool_rows",
    [KERNEL_READ_MEMORY] = "read_memory",       [KERNEL_CLEAR_MEMORY] = "clear_memory",
    [KERNEL_ROTATE_HEADS] = "rotate_heads",     [KERNEL_ATTEND] = "attend",
    [KERNEL_JOIN_PIECES] = "join_pieces",       [KERNEL_FIND_LIKELIEST] = "find_likeliest",
    [KERNEL_DRAW_TOKEN] = "draw_token",         [KERNEL_SCORE_TOKENS] = "score_tokens",
    [KERNEL_CHOOSE_EXPERTS] = "choose_experts", [KERNEL_LIST_TASKS] = "list_tasks",
    [KERNEL_MIX_EXPERTS] = "mix_experts",       [KERNEL_CONVOLVE] = "convolve",
    [KERNEL_APPLY_DELTA] = "apply_delta",
};

static const char *const matrix_kernel_names[MATRIX_KERNEL_COUNT] = {
    [KERNEL_MULTIPLY_ROW] = "multiply_row",
    [KERNEL_MULTIPLY_TILE] = "multiply_tile",
    [KERNEL_EMBED_ROWS] = "embed_rows",
};

typedef struct recipe {
    const char *sources[3];
    const char *options;
    const char *const *names;
    cl_kernel *kernels;
    size_t count;
} recipe;

static bool report_log(const opencl_driver *driver, cl_program built, plim_error *error) {
    char log[LOG_BYTES] = "";
    (void)driver->calls.describe_build(built, driver->device, CL_PROGRAM_BUILD_LOG, sizeof log - 1,
                                       log, NULL);
    const char *first = strstr(log, "error");
    return error_set(error, PLIM_ERROR_DEVICE, "%s cannot compile the kernels: %.400s",
                     driver->name, first != NULL ? first : log);
}

static bool build(const opencl_device *self, recipe *wanted, plim_error *error) {
    const opencl_driver *driver = &self->driver;
    char options[2 * OPTIONS_BYTES];
    (void)snprintf(options, sizeof options,
                   "-cl-std=CL1.2 -w -DGROUP=%u -DPAGE_TOKENS=%d -DHEAD_WIDTH_MAX=%d "
                   "-DCACHE_CODE_MAX=%d -DEXPERTS_CHOSEN_MAX=%d -DDELTA_TAPS_MAX=%d "
                   "-DPLIM_BIASES_MAX=%d -DPLIM_TOP_LOGPROBS_MAX=%d -DSEEN_COUNT_MAX=%d "
                   "-DSAMPLER_REACH=%d %s",
                   self->tuning.group, PAGE_TOKENS, HEAD_WIDTH_MAX, CACHE_CODE_MAX,
                   EXPERTS_CHOSEN_MAX, DELTA_TAPS_MAX, PLIM_BIASES_MAX, PLIM_TOP_LOGPROBS_MAX,
                   SEEN_COUNT_MAX, (int)SAMPLER_REACH, wanted->options);
    cl_int result = CL_SUCCESS;
    cl_program built = driver->calls.create_program(driver->context, COUNT_OF(wanted->sources),
                                                    wanted->sources, NULL, &result);
    if (!opencl_check(result, "reading the kernels", error)) {
        return false;
    }
    result = driver->calls.build_program(built, 1, &driver->device, options, NULL, NULL);
    for (size_t i = 0; i < wanted->count && result == CL_SUCCESS; i++) {
        wanted->kernels[i] = driver->calls.create_kernel(built, wanted->names[i], &result);
    }
    bool succeeded = result == CL_BUILD_PROGRAM_FAILURE
                         ? report_log(driver, built, error)
                         : opencl_check(result, "compiling the kernels", error);
    (void)driver->calls.release_program(built); /* its kernels keep it */
    return succeeded;
}

static bool is_ragged(const program *code, encoding kind) {
    for (const weight *each = code->weights; each < code->weights + code->weight_count; each++) {
        if (each->is_matrix && each->encoding == kind && each->columns % RUN_COLUMNS != 0) {
            return true;
        }
    }
    return false;
}

static bool build_for_encoding(opencl_device *self, encoding kind, plim_error *error) {
    const opencl_tuning *tuning = &self->tuning;
    char options[OPTIONS_BYTES];
    int length = snprintf(
        options, sizeof options, "-DROW_LANES=%u -DITEM_ROWS=%u -DTILE=%u -DIS_RAGGED=%d ",
        tuning->row_lanes, tuning->item_rows, tuning->tile, is_ragged(self->program, kind));
    opencl_format_options(kind, options + length, sizeof options - (size_t)length);
    const char *grids = encoding_has_grid(kind) ? opencl_grid_source : "\n";
    recipe wanted = {{opencl_common_source, grids, opencl_matrix_source},
                     options,
                     matrix_kernel_names,
                     self->matrix_kernels[kind],
                     MATRIX_KERNEL_COUNT};
    return build(self, &wanted, error);
}

bool opencl_build_kernels(opencl_device *self, plim_error *error) {
    const program *code = self->program;
    for (const weight *each = code->weights; each < code->weights + code->weight_count; each++) {
        if (each->is_matrix && self->matrix_kernels[each->encoding][0] == NULL &&
            !build_for_encoding(self, each->encoding, error)) {
            return false;
        }
    }
    recipe wanted = {{opencl_common_source, opencl_operation_source, "\n"},
                     "",
                     kernel_names,
                     self->kernels,
                     KERNEL_COUNT};
    return build(self, &wanted, error);
}

static void release_each(const opencl_device *self, const cl_kernel *kernels, size_t count) {
    for (size_t i = 0; i < count && kernels[i] != NULL; i++) {
        (void)self->driver.calls.release_kernel(kernels[i]);
    }
}

void opencl_release_kernels(opencl_device *self) {
    release_each(self, self->kernels, KERNEL_COUNT);
    for (int kind = 0; kind < ENCODING_COUNT; kind++) {
        release_each(self, self->matrix_kernels[kind], MATRIX_KERNEL_COUNT);
    }
}

/* Groups are numbered along dimensions 1 and 2. That keeps every dimension short, and PoCL compiles
 * a kernel again when one first becomes long. */
void opencl_queue(opencl_pass *pass, const opencl_launch *launch) {
    const opencl_driver *driver = &pass->device->driver;
    const size_t group[] = {pass->device->tuning.group, 1, 1};
    const size_t grid[] = {group[0], launch->groups[0], launch->groups[1]};
    for (uint32_t i = 0; i < launch->buffer_count && pass->result == CL_SUCCESS; i++) {
        pass->result = driver->calls.set_argument(launch->kernel, i, sizeof(cl_mem),
                                                  (const void *)&launch->buffers[i]);
    }
    if (pass->result == CL_SUCCESS) {
        pass->result = driver->calls.set_argument(launch->kernel, launch->buffer_count,
                                                  launch->argument_bytes, launch->arguments);
    }
    if (pass->result == CL_SUCCESS) {
        pass->result = driver->calls.launch(driver->queue, launch->kernel, COUNT_OF(grid), NULL,
                                            grid, group, 0, NULL, NULL);
    }
}

bool opencl_finish(const opencl_pass *pass, const char *doing, plim_error *error) {
    const opencl_driver *driver = &pass->device->driver;
    cl_int finished = driver->calls.finish(driver->queue);
    /* A compiled kernel may allow fewer items than its device does. */
    if (pass->result == CL_INVALID_WORK_GROUP_SIZE) {
        return error_set(error, PLIM_ERROR_UNSUPPORTED,
                         "%s cannot run the kernels in work-groups of %u items", driver->name,
                         pass->device->tuning.group);
    }
    return opencl_check(pass->result != CL_SUCCESS ? pass->result : finished, doing, error);
}
