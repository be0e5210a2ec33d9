#include "backend/cpu/matrix.h"

#include <stdalign.h>

packed_matrix cpu_matrix(const cpu_device *self, const weight *matrix) {
    packed_matrix packed = {
        .weight = matrix,
        .kernel = self->kernels->matrix_kernel_for(matrix->encoding),
        .panel_count = (uint32_t)divide_up(matrix->columns, PANEL_COLUMNS),
    };
    const panel_packing *packing = cpu_matrix_packing(&packed);
    uint32_t last = packed.panel_count - 1;
    packed.panel_bytes = packing->bytes(cpu_panel_shape(matrix, 0));
    packed.tile_bytes = last * packed.panel_bytes + packing->bytes(cpu_panel_shape(matrix, last));
    return packed;
}

uint64_t cpu_matrix_bytes(const void *device, const weight *matrix) {
    return size_multiply(divide_up(matrix->rows, TILE_ROWS), cpu_matrix(device, matrix).tile_bytes);
}

void cpu_store_rows(const cpu_device *self, const backend_chunk *chunk) {
    const weight *target = chunk->weight;
    packed_matrix matrix = cpu_matrix(self, target);
    size_t row_bytes = encoding_row_bytes(target->encoding, target->columns);
    size_t stretch_bytes = encoding_row_bytes(target->encoding, PANEL_COLUMNS);
    for (uint32_t first = 0; first < chunk->row_count; first += TILE_ROWS) {
        for (uint32_t panel = 0; panel < matrix.panel_count; panel++) {
            panel_shape shape = cpu_panel_shape(target, panel);
            char *packed = cpu_panel(self, &matrix, (chunk->first_row + first) / TILE_ROWS, panel);
            const char *blocks =
                (const char *)chunk->rows + first * row_bytes + panel * stretch_bytes;
            for (size_t row = 0; row < MIN(TILE_ROWS, chunk->row_count - first); row++) {
                cpu_matrix_packing(&matrix)->pack_row(shape, blocks + row * row_bytes, row, packed);
            }
        }
    }
}

void cpu_load_row(const cpu_device *self, const weight *matrix, uint32_t row, float *values) {
    packed_matrix packed = cpu_matrix(self, matrix);
    for (uint32_t panel = 0; panel < packed.panel_count; panel++) {
        cpu_matrix_packing(&packed)->unpack_row(
            cpu_panel_shape(matrix, panel), cpu_panel(self, &packed, row / TILE_ROWS, panel),
            row % TILE_ROWS, values + (size_t)panel * PANEL_COLUMNS);
    }
}

void cpu_multiply_panel(const packed_matrix *matrix, panel_shape shape, const void *panel,
                        const void *stretches, uint32_t input_count, float *products) {
    alignas(LINE_BYTES) char expanded[EXPANDED_PANEL_BYTES];
    if (cpu_matrix_expands(matrix)) {
        expand_grid_panel(shape.encoding, panel, expanded);
        panel = expanded;
    }
    matrix->kernel->multiply(shape, panel, stretches, input_count, products);
}

void cpu_convert_stretch(const cpu_device *self, const packed_matrix *matrix, uint32_t panel,
                         const float *row, void *stretch) {
    panel_shape shape = cpu_panel_shape(matrix->weight, panel);
    size_t first = (size_t)panel * PANEL_COLUMNS;
    if (matrix->weight->column_order == NULL) {
        matrix->kernel->convert(shape, row + first, stretch);
        return;
    }
    const float *order = cpu_resolve(self, matrix->weight->column_order->address);
    float values[PANEL_COLUMNS];
    for (size_t i = 0; i < shape.columns; i++) {
        values[i] = row[(int32_t)order[first + i]];
    }
    matrix->kernel->convert(shape, values, stretch);
}
