/* Plain C kernels: the reference for every other set, and what runs where none of them can. */
#include <math.h>

#include "backend/cpu/pages.h"
#include "base/half.h"
#include "base/math.h"

enum {
    LANES = 8 /* independent sums, which a compiler may keep in one vector */
};

static bool is_supported(void) {
    return true;
}

void copy_stretch(panel_shape shape, const float *values, void *stretch) {
    memcpy(stretch, values, shape.columns * sizeof(float));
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

static void multiply(panel_shape shape, const void *panel, const void *stretches,
                     uint32_t input_count, float *products) {
    for (size_t row = 0; row < TILE_ROWS; row++) {
        float weights[PANEL_COLUMNS];
        row_packing.unpack_row(shape, panel, row, weights);
        for (size_t i = 0; i < input_count; i++) {
            const float *input = (const float *)stretches + i * PANEL_COLUMNS;
            products[i * TILE_ROWS + row] += dot(weights, input, shape.columns);
        }
    }
}

static const matrix_kernel *matrix_kernel_for(encoding kind) {
    static const matrix_kernel any = {
        .packing = &row_packing,
        .stretch_bytes = PANEL_COLUMNS * sizeof(float),
        .convert = copy_stretch,
        .multiply = multiply,
    };
    (void)kind;
    return &any;
}

static void attend_one(const attention_task *task, const attention_query *query) {
    size_t width = task->head_width;
    attention_part *result = query->result;
    float scores[SEGMENT_TOKENS];
    result->highest = -INFINITY;
    for (size_t at = query->first; at < query->end; at++) {
        const char *head = task->pages[at / PAGE_TOKENS];
        size_t place = at % PAGE_TOKENS;
        float score = 0;
        for (size_t i = 0; i < width; i++) {
            score += query->values[i] * cached_number(task->type, head, key_index(place, i),
                                                      key_scale_offset(width, place));
        }
        scores[at] = score * task->scale;
        result->highest = MAX(result->highest, scores[at]);
    }
    result->total = 0;
    memset(result->sums, 0, width * sizeof(float));
    for (size_t at = query->first; at < query->end; at++) {
        const char *head = task->pages[at / PAGE_TOKENS];
        size_t place = at % PAGE_TOKENS;
        float share = expf(scores[at] - result->highest);
        result->total += share;
        for (size_t i = 0; i < width; i++) {
            result->sums[i] += share * cached_number(task->type, head, value_index(width, place, i),
                                                     value_scale_offset(width, place));
        }
    }
}

static void attend(const attention_task *task) {
    for (size_t i = 0; i < task->query_count; i++) {
        attend_one(task, &task->queries[i]);
    }
}

static void delta(const delta_task *task) {
    size_t width = task->value_width;
    for (size_t row = 0; row < task->row_count; row++) {
        size_t first = row * task->input_stride;
        for (size_t column = 0; column < width; column++) {
            float *state = task->state + column;
            float error = task->values[first + column];
            for (size_t i = 0; i < task->key_width; i++) {
                state[i * width] *= task->factors[row].decay;
                error -= task->keys[first + i] * state[i * width];
            }
            float output = 0;
            for (size_t i = 0; i < task->key_width; i++) {
                state[i * width] += task->keys[first + i] * (task->factors[row].strength * error);
                output += task->queries[first + i] * state[i * width];
            }
            task->outputs[row * task->output_stride + column] = output;
        }
    }
}

static void narrow(const float *values, size_t count, uint16_t *halves) {
    for (size_t i = 0; i < count; i++) {
        halves[i] = f16_from_float(MAX(-F16_LARGEST, MIN(F16_LARGEST, values[i])));
    }
}

static float apply(nonlinearity f, float x) {
    switch (f) {
    case NONLINEARITY_SILU:
        return x / (1 + expf(-x));
    case NONLINEARITY_GELU:
        return x / 2 * erfcf(-x * (float)M_SQRT1_2);
    case NONLINEARITY_GELU_TANH:
        return x / (1 + expf(-GELU_TANH_SLOPE * (x + GELU_TANH_CUBIC * x * x * x)));
    case NONLINEARITY_SIGMOID:
        return 1 / (1 + expf(-x));
    case NONLINEARITY_GELU_QUICK:
        return x / (1 + expf(-GELU_QUICK_SLOPE * x));
    case NONLINEARITY_TANH:
        return tanhf(x);
    default:
        return x;
    }
}

static void activate(nonlinearity f, float *values, const float *factors, size_t count) {
    for (size_t i = 0; i < count; i++) {
        values[i] = apply(f, values[i]) * (factors != NULL ? factors[i] : 1);
    }
}

static float sum_exponentials(const float *values, size_t count, float shift) {
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        sum += expf(values[i] - shift);
    }
    return (float)sum;
}

static size_t find_above(const float *values, size_t count, float threshold) {
    size_t i = 0;
    while (i < count && !(values[i] > threshold)) {
        i++;
    }
    return i;
}

const cpu_kernels portable_kernels = {
    .name = "portable",
    .is_supported = is_supported,
    .matrix_kernel_for = matrix_kernel_for,
    .attend = attend,
    .delta = delta,
    .narrow = narrow,
    .activate = activate,
    .sum_exponentials = sum_exponentials,
    .find_above = find_above,
};
