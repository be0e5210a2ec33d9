/* Plain C kernels: the reference for every other set, and what runs where none of them can. */
#include <math.h>

#include "backend/cpu/kernels.h"
#include "base/half.h"
#include "base/math.h"

enum {
    STRETCH_COLUMNS = 256, /* decoded at a time; whole blocks in every encoding */
    LANES = 8,             /* independent sums, which a compiler may keep in one vector */
};

static bool is_supported(void) {
    return true;
}

static uint64_t float_row_bytes(uint32_t columns) {
    return columns * sizeof(float);
}

static void copy_floats(const float *values, uint32_t columns, void *row) {
    memcpy(row, values, float_row_bytes(columns));
}

static uint64_t row_bytes(const weight *matrix) {
    return encoding_row_bytes(matrix->encoding, matrix->columns);
}

static uint64_t tile_bytes(const weight *matrix) {
    return TILE_ROWS * row_bytes(matrix);
}

static void pack(const weight *matrix, const void *rows, uint32_t row_count, void *tile) {
    memcpy(tile, rows, row_count * row_bytes(matrix));
}

static void decode(const weight *matrix, const char *tile, uint32_t row, uint32_t first,
                   uint32_t count, float *values) {
    const char *blocks =
        tile + row * row_bytes(matrix) + encoding_row_bytes(matrix->encoding, first);
    encoding_describe(matrix->encoding)->decode(blocks, values, count);
}

static void unpack_row(const weight *matrix, const void *tile, uint32_t row, float *values) {
    decode(matrix, tile, row, 0, matrix->columns, values);
}

static float dot(const float *left, const float *right, size_t count) {
    float sums[LANES] = {0};
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        for (size_t lane = 0; lane < LANES; lane++) {
            sums[lane] += left[i + lane] * right[i + lane];
        }
    }
    float sum = 0;
    for (; i < count; i++) {
        sum += left[i] * right[i];
    }
    for (size_t lane = 0; lane < LANES; lane++) {
        sum += sums[lane];
    }
    return sum;
}

static void multiply(const weight *matrix, const void *tile, const void *inputs,
                     size_t input_stride, uint32_t input_count, float *products) {
    memset(products, 0, sizeof(float) * input_count * TILE_ROWS);
    for (uint32_t row = 0; row < TILE_ROWS; row++) {
        for (uint32_t first = 0; first < matrix->columns; first += STRETCH_COLUMNS) {
            uint32_t count = MIN(STRETCH_COLUMNS, matrix->columns - first);
            float weights[STRETCH_COLUMNS];
            decode(matrix, tile, row, first, count, weights);
            for (size_t i = 0; i < input_count; i++) {
                const float *input = (const void *)((const char *)inputs + i * input_stride);
                products[i * TILE_ROWS + row] += dot(weights, input + first, count);
            }
        }
    }
}

static const matrix_kernel *matrix_kernel_for(encoding kind) {
    static const input_format floats = {float_row_bytes, copy_floats};
    static const matrix_kernel any = {&floats, tile_bytes, pack, unpack_row, multiply};
    (void)kind;
    return &any;
}

/* The softmax is taken as it goes: sums are rescaled whenever a new highest score turns up. */
static void attend_one(const attention_task *task, const float *query, float *output) {
    size_t width = task->head_width;
    float highest = -INFINITY;
    float total = 0;
    memset(output, 0, width * sizeof(float));
    for (uint32_t position = task->first_position; position <= task->position; position++) {
        const uint16_t *page =
            task->cache + task->pages[position / PAGE_TOKENS] * task->page_stride;
        const uint16_t *key = page + position % PAGE_TOKENS;
        const uint16_t *values = page + (PAGE_TOKENS + position % PAGE_TOKENS) * width;
        float score = 0;
        for (size_t i = 0; i < width; i++) {
            score += query[i] * f16_to_float(key[i * PAGE_TOKENS]);
        }
        score *= task->scale;
        float decay = score > highest ? expf(highest - score) : 1;
        highest = MAX(highest, score);
        float share = expf(score - highest);
        total = total * decay + share;
        for (size_t i = 0; i < width; i++) {
            output[i] = output[i] * decay + share * f16_to_float(values[i]);
        }
    }
    for (size_t i = 0; i < width; i++) {
        output[i] /= total;
    }
}

static void attend(const attention_task *task) {
    for (size_t i = 0; i < task->query_count; i++) {
        attend_one(task, task->queries + i * task->head_width,
                   task->outputs + i * task->head_width);
    }
}

static void swiglu(float *gates, const float *ups, size_t count) {
    for (size_t i = 0; i < count; i++) {
        gates[i] = gates[i] / (1 + expf(-gates[i])) * ups[i];
    }
}

static float sum_exponentials(const float *values, size_t count, float shift) {
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        sum += expf(values[i] - shift);
    }
    return (float)sum;
}

const cpu_kernels portable_kernels = {
    .name = "portable",
    .is_supported = is_supported,
    .matrix_kernel_for = matrix_kernel_for,
    .attend = attend,
    .swiglu = swiglu,
    .sum_exponentials = sum_exponentials,
};
