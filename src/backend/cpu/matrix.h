/* A whole matrix: where its panels lie, and its kernel, with what the matrix itself adds. That is a
 * column order, or panels that are kept as the file has them and expanded as they are used. */
#ifndef BACKEND_CPU_MATRIX_H
#define BACKEND_CPU_MATRIX_H

#include "backend/cpu/device.h"

typedef struct packed_matrix {
    const weight *weight;
    const matrix_kernel *kernel;
    uint32_t panel_count; /* in a tile */
    size_t panel_bytes;   /* of all but the last */
    size_t tile_bytes;
} packed_matrix;

packed_matrix cpu_matrix(const cpu_device *self, const weight *matrix);
uint64_t cpu_matrix_bytes(const void *device, const weight *matrix);
void cpu_store_rows(const cpu_device *self, const backend_chunk *chunk);
void cpu_load_row(const cpu_device *self, const weight *matrix, uint32_t row, float *values);

static inline char *cpu_panel(const cpu_device *self, const packed_matrix *matrix, size_t tile,
                              size_t panel) {
    char *tiles = cpu_resolve(self, matrix->weight->address);
    return tiles + tile * matrix->tile_bytes + panel * matrix->panel_bytes;
}

static inline panel_shape cpu_panel_shape(const weight *matrix, uint32_t panel) {
    uint32_t columns_left = matrix->columns - panel * PANEL_COLUMNS;
    return (panel_shape){matrix->encoding, MIN(PANEL_COLUMNS, columns_left)};
}

/* Kept as codes, grids would take several times their size. Such a matrix's panels reach its kernel
 * only through cpu_multiply_panel. */
static inline bool cpu_matrix_expands(const packed_matrix *matrix) {
    return encoding_has_grid(matrix->weight->encoding) && matrix->kernel->packing == &code_packing;
}

/* How the matrix lies in memory. */
static inline const panel_packing *cpu_matrix_packing(const packed_matrix *matrix) {
    return cpu_matrix_expands(matrix) ? &row_packing : matrix->kernel->packing;
}

/* The kernel's `multiply`. */
void cpu_multiply_panel(const packed_matrix *matrix, panel_shape shape, const void *panel,
                        const void *stretches, uint32_t input_count, float *products);

/* The kernel's `convert`, for the values of a whole input row that meet one panel. */
void cpu_convert_stretch(const cpu_device *self, const packed_matrix *matrix, uint32_t panel,
                         const float *row, void *stretch);

#endif
