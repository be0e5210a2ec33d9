/* A whole matrix in the layout that its kernel wants: its size, and moving rows in and out. */
#include "backend/cpu/device.h"

packed_matrix cpu_matrix(const cpu_device *self, const weight *matrix) {
    const matrix_kernel *kernel = self->kernels->matrix_kernel_for(matrix->encoding);
    uint32_t panel_count = (uint32_t)divide_up(matrix->columns, PANEL_COLUMNS);
    size_t panel_bytes = kernel->packing->bytes(cpu_panel_shape(matrix, 0));
    size_t last_bytes = kernel->packing->bytes(cpu_panel_shape(matrix, panel_count - 1));
    return (packed_matrix){
        .weight = matrix,
        .kernel = kernel,
        .panel_count = panel_count,
        .panel_bytes = panel_bytes,
        .tile_bytes = (panel_count - 1) * panel_bytes + last_bytes,
    };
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
                matrix.kernel->packing->pack_row(shape, blocks + row * row_bytes, row, packed);
            }
        }
    }
}

void cpu_load_row(const cpu_device *self, const weight *matrix, uint32_t row, float *values) {
    packed_matrix packed = cpu_matrix(self, matrix);
    for (uint32_t panel = 0; panel < packed.panel_count; panel++) {
        packed.kernel->packing->unpack_row(cpu_panel_shape(matrix, panel),
                                           cpu_panel(self, &packed, row / TILE_ROWS, panel),
                                           row % TILE_ROWS, values + (size_t)panel * PANEL_COLUMNS);
    }
}
