/* OPERATION_MATMUL across the workers. First the input rows are normed and converted, once. Then
 * workers take runs of tiles, multiply each with a block of rows, and apply the epilogue while the
 * products are still in the cache. */
#include "backend/cpu/device.h"
#include "base/math.h"

enum {
    BLOCK_ROWS = 120,      /* input rows at a time: a multiple of every kernel's own blocking */
    TASKS_PER_WORKER = 16, /* enough to even out workers of unequal speed */
};

/* One part of the operation, ready to multiply. */
typedef struct part_view {
    const weight *matrix;
    const matrix_kernel *kernel;
    const float *bias;
    uint64_t inputs_offset; /* in `converted_inputs` */
    uint64_t input_stride;
    bool converts; /* false if an earlier part has the same input format */
    uint32_t first_tile;
    uint32_t first_column; /* of the output */
} part_view;

typedef struct matmul_view {
    part_view parts[MATMUL_PARTS_MAX];
    uint32_t tile_count; /* for EPILOGUE_SWIGLU, of one part */
    uint64_t input_bytes;
} matmul_view;

static const matrix_kernel *kernel_of(const cpu_device *self, const weight *matrix) {
    return self->kernels->matrix_kernel_for(matrix->encoding);
}

uint64_t cpu_matrix_bytes(const void *device, const weight *matrix) {
    return divide_up(matrix->rows, TILE_ROWS) * kernel_of(device, matrix)->tile_bytes(matrix);
}

void *cpu_tile(const cpu_device *self, const weight *matrix, uint32_t row) {
    char *tiles = cpu_resolve(self, matrix->address);
    return tiles + row / TILE_ROWS * kernel_of(self, matrix)->tile_bytes(matrix);
}

static matmul_view view_of(const cpu_device *self, const operation *op, uint32_t rows) {
    matmul_view view = {0};
    uint32_t column = 0;
    for (uint32_t i = 0; i < op->matmul.part_count; i++) {
        const weight *matrix = op->matmul.parts[i].matrix;
        part_view *part = &view.parts[i];
        *part = (part_view){
            .matrix = matrix,
            .kernel = kernel_of(self, matrix),
            .inputs_offset = view.input_bytes,
            .converts = true,
            .first_tile = view.tile_count,
            .first_column = column,
        };
        part->input_stride =
            round_up(part->kernel->input->row_bytes(matrix->columns), CACHE_LINE_BYTES);
        for (const part_view *earlier = view.parts; earlier < part; earlier++) {
            if (earlier->kernel->input == part->kernel->input) {
                part->inputs_offset = earlier->inputs_offset;
                part->converts = false;
            }
        }
        view.input_bytes += part->converts ? rows * part->input_stride : 0;
        if (i == 0 || op->matmul.epilogue == EPILOGUE_STORE) {
            view.tile_count += (uint32_t)divide_up(matrix->rows, TILE_ROWS);
            column += matrix->rows;
        }
    }
    return view;
}

uint64_t cpu_matmul_input_bytes(const cpu_device *self, const operation *op, uint32_t rows) {
    return view_of(self, op, rows).input_bytes;
}

uint64_t cpu_matmul_scratch_bytes(const operation *op) {
    return sizeof(float) * MAX(op->input->width, 2 * BLOCK_ROWS * TILE_ROWS);
}

static void convert_row(const cpu_pass *pass, const operation *op, const matmul_view *view,
                        uint32_t row) {
    const cpu_device *self = pass->device;
    const float *values = cpu_row(self, op->input, row);
    if (op->matmul.norm.weight != NULL) {
        cpu_normalise(self, op->matmul.norm, values, pass->scratch);
        values = pass->scratch;
    }
    for (const part_view *part = view->parts; part < view->parts + op->matmul.part_count; part++) {
        if (part->converts) {
            char *converted =
                self->converted_inputs + part->inputs_offset + row * part->input_stride;
            part->kernel->input->convert(values, op->input->width, converted);
        }
    }
}

/* Rows [first_row, first_row + row_count) of the input, against the tile at `matrix_row`. */
typedef struct block {
    uint32_t first_row;
    uint32_t row_count;
    uint32_t matrix_row;
    uint32_t width; /* TILE_ROWS, but for a matrix's last tile */
} block;

static void multiply(const cpu_device *self, const part_view *part, block at, float *products) {
    const char *inputs =
        self->converted_inputs + part->inputs_offset + at.first_row * part->input_stride;
    part->kernel->multiply(part->matrix, cpu_tile(self, part->matrix, at.matrix_row), inputs,
                           part->input_stride, at.row_count, products);
    for (size_t row = 0; part->bias != NULL && row < at.row_count; row++) {
        for (size_t i = 0; i < at.width; i++) {
            products[row * TILE_ROWS + i] += part->bias[at.matrix_row + i];
        }
    }
}

static void compute_tile(const cpu_pass *pass, const operation *op, const matmul_view *view,
                         uint32_t tile, block at) {
    const cpu_device *self = pass->device;
    const part_view *part = &view->parts[op->matmul.part_count - 1];
    while (part->first_tile > tile) {
        part--;
    }
    at.matrix_row = (tile - part->first_tile) * TILE_ROWS;
    at.width = MIN(TILE_ROWS, part->matrix->rows - at.matrix_row);

    float *products = pass->scratch;
    multiply(self, part, at, products);
    if (op->matmul.epilogue == EPILOGUE_SWIGLU) {
        size_t count = (size_t)at.row_count * TILE_ROWS;
        multiply(self, part + 1, at, products + count);
        self->kernels->swiglu(products, products + count, count);
    }
    bool adds = op->matmul.epilogue == EPILOGUE_ADD;
    float *restrict output =
        cpu_row(self, op->output, at.first_row) + part->first_column + at.matrix_row;
    for (uint32_t row = 0; row < at.row_count; row++) {
        for (uint32_t i = 0; i < at.width; i++) {
            output[i] = adds ? output[i] + products[i] : products[i];
        }
        output += op->output->width;
        products += TILE_ROWS;
    }
}

void cpu_matmul(const cpu_pass *pass, const operation *op) {
    const cpu_device *self = pass->device;
    matmul_view view = view_of(self, op, pass->row_count);
    for (uint32_t i = 0; i < op->matmul.part_count; i++) {
        const weight *bias = op->matmul.parts[i].bias;
        view.parts[i].bias = bias != NULL ? cpu_resolve(self, bias->address) : NULL;
    }
    FOR_EACH_TASK (pass, row, pass->row_count) {
        convert_row(pass, op, &view, row);
    }
    workers_barrier(self->team);

    uint32_t run = (uint32_t)divide_up(view.tile_count, (uint64_t)self->threads * TASKS_PER_WORKER);
    FOR_EACH_TASK (pass, task, divide_up(view.tile_count, run)) {
        uint32_t end = MIN((task + 1) * run, view.tile_count);
        for (uint32_t tile = task * run; tile < end; tile++) {
            for (uint32_t row = 0; row < pass->row_count; row += BLOCK_ROWS) {
                block at = {.first_row = row, .row_count = MIN(BLOCK_ROWS, pass->row_count - row)};
                compute_tile(pass, op, &view, tile, at);
            }
        }
    }
}
