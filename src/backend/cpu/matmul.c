/* OPERATION_MATMUL across the workers. First the input rows are normed and converted, once. Then
 * workers take runs of tiles, multiply each with a batch of rows, and apply the epilogue while the
 * products are still in the cache. */
#include "backend/cpu/device.h"

enum {
    BATCH_ROWS = 264, /* input rows at a time: a multiple of every kernel's own blocking */
    /* Up to this many rows, every worker converts them for itself, which saves a barrier. */
    PRIVATE_ROWS = 2,
    PRODUCTS_BYTES = sizeof(float) * 2 * BATCH_ROWS * TILE_ROWS,
};

/* One part of the operation, ready to multiply. */
typedef struct part_view {
    packed_matrix matrix;
    const weight *bias;
    uint64_t inputs_offset; /* of its stretches, which are [panel][row] */
    bool converts;          /* false if an earlier part has the same input format */
    uint32_t first_tile;
    uint32_t first_column; /* of the output */
} part_view;

typedef struct matmul_view {
    part_view parts[MATMUL_PARTS_MAX];
    uint32_t tile_count; /* for EPILOGUE_SWIGLU, of one part */
    uint32_t row_count;
    uint64_t input_bytes;
    char *inputs;
} matmul_view;

static matmul_view view_of(const cpu_device *self, const operation *op, uint32_t rows) {
    matmul_view view = {.row_count = rows};
    uint32_t column = 0;
    for (uint32_t i = 0; i < op->matmul.part_count; i++) {
        const weight *matrix = op->matmul.parts[i].matrix;
        part_view *part = &view.parts[i];
        *part = (part_view){
            .matrix = cpu_matrix(self, matrix),
            .bias = op->matmul.parts[i].bias,
            .inputs_offset = view.input_bytes,
            .converts = true,
            .first_tile = view.tile_count,
            .first_column = column,
        };
        const input_format *format = part->matrix.kernel->input;
        for (const part_view *earlier = view.parts; earlier < part; earlier++) {
            if (earlier->matrix.kernel->input == format) {
                part->inputs_offset = earlier->inputs_offset;
                part->converts = false;
            }
        }
        if (part->converts) {
            view.input_bytes += format->stretch_bytes * part->matrix.panel_count * rows;
        }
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

/* A worker's scratch holds a normed row and later the products, then its private inputs. */
static uint64_t private_inputs_offset(const operation *op) {
    return round_up(MAX(sizeof(float) * op->input->width, PRODUCTS_BYTES), CACHE_LINE_BYTES);
}

uint64_t cpu_matmul_scratch_bytes(const cpu_device *self, const operation *op) {
    return private_inputs_offset(op) + cpu_matmul_input_bytes(self, op, PRIVATE_ROWS);
}

static char *stretch_of(const matmul_view *view, const part_view *part, size_t panel, size_t row) {
    size_t stretch_bytes = part->matrix.kernel->input->stretch_bytes;
    return view->inputs + part->inputs_offset + (panel * view->row_count + row) * stretch_bytes;
}

static void convert_row(const cpu_pass *pass, const operation *op, const matmul_view *view,
                        uint32_t row) {
    const float *values = cpu_row(pass->device, op->input, row);
    if (op->matmul.norm.weight != NULL) {
        cpu_normalise(pass->device, op->matmul.norm, values, pass->scratch);
        values = pass->scratch;
    }
    for (const part_view *part = view->parts; part < view->parts + op->matmul.part_count; part++) {
        for (uint32_t panel = 0; part->converts && panel < part->matrix.panel_count; panel++) {
            part->matrix.kernel->input->convert(values + (size_t)panel * PANEL_COLUMNS,
                                                cpu_panel_shape(part->matrix.weight, panel).columns,
                                                stretch_of(view, part, panel, row));
        }
    }
}

/* Rows [first_row, first_row + row_count) of the input, against one tile of a part. */
typedef struct batch {
    uint32_t first_row;
    uint32_t row_count;
    size_t tile;
    size_t width; /* TILE_ROWS, but for a matrix's last tile */
} batch;

static void multiply(const cpu_device *self, const matmul_view *view, const part_view *part,
                     batch at, float *products) {
    const packed_matrix *matrix = &part->matrix;
    memset(products, 0, sizeof(float) * at.row_count * TILE_ROWS);
    for (uint32_t panel = 0; panel < matrix->panel_count; panel++) {
        matrix->kernel->multiply(
            cpu_panel_shape(matrix->weight, panel), cpu_panel(self, matrix, at.tile, panel),
            stretch_of(view, part, panel, at.first_row), at.row_count, products);
    }
    if (part->bias != NULL) {
        const float *bias = (float *)cpu_resolve(self, part->bias->address) + at.tile * TILE_ROWS;
        for (size_t row = 0; row < at.row_count; row++) {
            for (size_t i = 0; i < at.width; i++) {
                products[row * TILE_ROWS + i] += bias[i];
            }
        }
    }
}

static inline void write_products(const operation *op, const float *restrict products,
                                  size_t row_count, size_t width, float *restrict output) {
    bool adds = op->matmul.epilogue == EPILOGUE_ADD;
    for (size_t row = 0; row < row_count; row++) {
        for (size_t i = 0; i < width; i++) {
            output[i] = adds ? output[i] + products[i] : products[i];
        }
        output += op->output->width;
        products += TILE_ROWS;
    }
}

static void compute_tile(const cpu_pass *pass, const operation *op, const matmul_view *view,
                         uint32_t tile, batch at) {
    const cpu_device *self = pass->device;
    const part_view *part = &view->parts[op->matmul.part_count - 1];
    while (part->first_tile > tile) {
        part--;
    }
    at.tile = tile - part->first_tile;
    at.width = MIN(TILE_ROWS, part->matrix.weight->rows - at.tile * TILE_ROWS);

    float *products = pass->scratch;
    multiply(self, view, part, at, products);
    if (op->matmul.epilogue == EPILOGUE_SWIGLU) {
        size_t count = (size_t)at.row_count * TILE_ROWS;
        multiply(self, view, part + 1, at, products + count);
        self->kernels->swiglu(products, products + count, count);
    }
    float *output =
        cpu_row(self, op->output, at.first_row) + part->first_column + at.tile * TILE_ROWS;
    write_products(op, products, at.row_count, at.width, output);
}

/* Tasks shrink as the tiles run out: long streams at first, and then an even finish. */
static uint32_t task_tiles(const cpu_device *self, uint32_t tiles_left) {
    return (uint32_t)divide_up(tiles_left, (uint64_t)2 * self->threads);
}

void cpu_matmul(const cpu_pass *pass, const operation *op) {
    const cpu_device *self = pass->device;
    matmul_view view = view_of(self, op, pass->row_count);
    if (pass->row_count <= PRIVATE_ROWS) {
        view.inputs = (char *)pass->scratch + private_inputs_offset(op);
        for (uint32_t row = 0; row < pass->row_count; row++) {
            convert_row(pass, op, &view, row);
        }
    } else {
        view.inputs = self->converted_inputs;
        FOR_EACH_TASK (pass, row, pass->row_count) {
            convert_row(pass, op, &view, row);
        }
        workers_barrier(self->team);
    }

    uint32_t drawn = workers_next_task(self->team);
    for (uint32_t task = 0, first = 0; first < view.tile_count; task++) {
        uint32_t end = first + task_tiles(self, view.tile_count - first);
        if (task == drawn) {
            for (uint32_t row = 0; row < pass->row_count; row += BATCH_ROWS) {
                batch at = {.first_row = row, .row_count = MIN(BATCH_ROWS, pass->row_count - row)};
                for (uint32_t tile = first; tile < end; tile++) {
                    compute_tile(pass, op, &view, tile, at);
                }
            }
            drawn = workers_next_task(self->team);
        }
        first = end;
    }
}
