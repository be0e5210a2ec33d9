/* Matmuls with BF16 weights. AMX wants BF16 inputs too, so each F32 is split without loss into
 * three of them, which are multiplied as three rows. AMX rounds its sums in a way of its own, so
 * it serves a lone input as well. */
#include "backend/cpu/x86/amx.h"

enum {
    TERMS = 3,
    UNIT_INPUTS_MAX = AMX_ROWS / TERMS,
    UNIT_BYTES = sizeof(uint16_t) * PANEL_COLUMNS * TERMS * UNIT_INPUTS_MAX, /* of inputs */
    STEP_COLUMNS = LINE_BYTES / sizeof(uint16_t),
    STEP_BYTES = STEP_COLUMNS / 2 * LINE_BYTES, /* of weights */
};

/* Padded with zeros to whole steps. */
typedef uint16_t term_row[PANEL_COLUMNS];

static void split_into_terms(panel_shape shape, const float *values, void *stretch) {
    term_row *terms = stretch;
    for (size_t i = 0; i < round_up(shape.columns, STEP_COLUMNS); i += LANES) {
        floats rest = i < shape.columns ? load_some(values + i, shape.columns - i, 0) : splat(0);
        UNROLLED
        for (size_t term = 0; term < TERMS; term++) {
            __m256i halves = _mm512_cvtepi32_epi16((__m512i)((words)rest >> 16));
            _mm256_storeu_si256((void *)(terms[term] + i), halves);
            rest -= (floats)((words)rest & 0xFFFF0000);
        }
    }
}

/* Registers 0 to 3 hold each panel's sums, 4 the inputs, and the others weights. */
SPECIALISED void add_step_of_streams(const uint16_t *inputs, const char *weights,
                                     size_t stride_bytes) {
    _tile_loadd(4, inputs, sizeof(term_row));
    _tile_loadd(5, weights, LINE_BYTES);
    _tile_dpbf16ps(0, 4, 5);
    _tile_loadd(6, weights + stride_bytes, LINE_BYTES);
    _tile_dpbf16ps(1, 4, 6);
    _tile_loadd(7, weights + 2 * stride_bytes, LINE_BYTES);
    _tile_dpbf16ps(2, 4, 7);
    _tile_loadd(5, weights + 3 * stride_bytes, LINE_BYTES);
    _tile_dpbf16ps(3, 4, 5);
}

/* With fewer panels, 0 and 1 hold the sums. AMX's registers are not renamed, so steps take turns
 * with 2 and 3 for inputs, and with the others for weights. */
SPECIALISED void add_step(size_t panel_count, size_t turn, const uint16_t *inputs,
                          const char *weights, size_t stride_bytes) {
    if (panel_count == STREAMS) {
        add_step_of_streams(inputs, weights, stride_bytes);
    } else if (turn % 2 == 0) {
        _tile_loadd(2, inputs, sizeof(term_row));
        _tile_loadd(4, weights, LINE_BYTES);
        _tile_dpbf16ps(0, 2, 4);
        if (panel_count == PAIR) {
            _tile_loadd(5, weights + stride_bytes, LINE_BYTES);
            _tile_dpbf16ps(1, 2, 5);
        }
    } else {
        _tile_loadd(3, inputs, sizeof(term_row));
        _tile_loadd(6, weights, LINE_BYTES);
        _tile_dpbf16ps(0, 3, 6);
        if (panel_count == PAIR) {
            _tile_loadd(7, weights + stride_bytes, LINE_BYTES);
            _tile_dpbf16ps(1, 3, 7);
        }
    }
}

typedef struct bf16_panels {
    size_t count;
    size_t columns;
    const char *first;
    size_t stride_bytes;
    /* A last step that the panels do not fill, padded with zeros. */
    char (*ragged)[STEP_BYTES];
} bf16_panels;

/* Meanwhile it fetches `fetch_bytes` of each panel's successor for each step. */
SPECIALISED void sum_unit(bf16_panels panels, const uint16_t *inputs, size_t *fetched_bytes,
                          size_t fetch_bytes, floats sums[STREAMS][AMX_ROWS]) {
    size_t steps = panels.columns / STEP_COLUMNS;
    _tile_zero(0);
    _tile_zero(1);
    if (panels.count == STREAMS) {
        _tile_zero(2);
        _tile_zero(3);
    }
    for (size_t i = 0; i < steps; i++) {
        size_t end = MIN(*fetched_bytes + fetch_bytes, steps * STEP_BYTES);
        for (; *fetched_bytes < end; *fetched_bytes += LINE_BYTES) {
            UNROLLED
            for (size_t panel = 0; panel < panels.count; panel++) {
                prefetch(panels.first,
                         panel * panels.stride_bytes + steps * STEP_BYTES + *fetched_bytes);
            }
        }
        if (panels.count == PAIR) {
            /* AMX is slow to load inputs from beyond the first cache, so get the next unit's. */
            size_t share_bytes = UNIT_BYTES / (PANEL_COLUMNS / STEP_COLUMNS);
            prefetch_lines(inputs, UNIT_BYTES + i * share_bytes, share_bytes);
        }
        add_step(panels.count, i, inputs + i * STEP_COLUMNS, panels.first + i * STEP_BYTES,
                 panels.stride_bytes);
    }
    if (panels.columns % STEP_COLUMNS != 0) {
        add_step(panels.count, steps, inputs + steps * STEP_COLUMNS, *panels.ragged, STEP_BYTES);
    }
    _tile_stored(0, sums[0], sizeof(floats));
    if (panels.count >= PAIR) {
        _tile_stored(1, sums[1], sizeof(floats));
    }
    if (panels.count == STREAMS) {
        _tile_stored(2, sums[2], sizeof(floats));
        _tile_stored(3, sums[3], sizeof(floats));
    }
}

static void pad_ragged_step(bf16_panels panels) {
    size_t bytes = divide_up(panels.columns % STEP_COLUMNS, 2) * LINE_BYTES;
    const char *last = panels.first + panels.columns / STEP_COLUMNS * STEP_BYTES;
    for (size_t i = 0; bytes > 0 && i < panels.count; i++) {
        memcpy(panels.ragged[i], last + i * panels.stride_bytes, bytes);
        memset(panels.ragged[i] + bytes, 0, STEP_BYTES - bytes);
    }
    amx_publish(panels.ragged);
}

/* Units are all of one size, so the last may start among inputs that are already done. */
static size_t unit_start(size_t unit, size_t size, size_t count) {
    return MIN(unit * size, count - size);
}

SPECIALISED void multiply_panels(size_t panel_count, panel_shape shape, const void *first,
                                 size_t stride_bytes, const term_row *terms, size_t count,
                                 float *products) {
    alignas(LINE_BYTES) char ragged[STREAMS][STEP_BYTES];
    bf16_panels panels = {panel_count, shape.columns, first, stride_bytes, ragged};
    pad_ragged_step(panels);
    size_t size = MIN(count, UNIT_INPUTS_MAX);
    amx_shapes shapes = {0};
    size_t first_for_weights = panel_count == STREAMS ? 5 : 4;
    amx_shape(&shapes, 0, first_for_weights, size * TERMS, LINE_BYTES);
    amx_shape(&shapes, first_for_weights, AMX_REGISTERS, STEP_COLUMNS / 2, LINE_BYTES);
    amx_publish(&shapes);
    _tile_loadconfig(&shapes);

    floats sums[2][STREAMS][AMX_ROWS];
    size_t units = divide_up(count, size);
    size_t fetched_bytes = 0;
    size_t fetch_bytes = panel_count == STREAMS ? 0 : divide_up(STEP_BYTES, units);
    /* A unit's sums are collected while AMX is busy with the next one's. */
    for (size_t unit = 0; unit <= units; unit++) {
        if (unit < units) {
            sum_unit(panels, terms[unit_start(unit, size, count) * TERMS], &fetched_bytes,
                     fetch_bytes, sums[unit % 2]);
        }
        for (size_t panel = 0; unit > 0 && panel < panel_count; panel++) {
            for (size_t input = (unit - 1) * size; input < MIN(unit * size, count); input++) {
                size_t row = (input - unit_start(unit - 1, size, count)) * TERMS;
                const floats *parts = &sums[(unit - 1) % 2][panel][row];
                float *product = products + (panel * count + input) * TILE_ROWS;
                store_floats(product, load_floats(product) + (parts[0] + (parts[1] + parts[2])));
            }
        }
    }
    _tile_release();
}

static void multiply(panel_shape shape, const void *panel, const void *stretches,
                     uint32_t input_count, float *products) {
    multiply_panels(1, shape, panel, 0, stretches, input_count, products);
}

static void multiply_streams(panel_shape shape, const void *panels, size_t stride_bytes,
                             const void *stretch, float *products) {
    multiply_panels(STREAMS, shape, panels, stride_bytes, stretch, 1, products);
}

static void multiply_pair(panel_shape shape, const void *panels, size_t stride_bytes,
                          const void *stretches, uint32_t input_count, float *products) {
    multiply_panels(PAIR, shape, panels, stride_bytes, stretches, input_count, products);
}

const matrix_kernel amx_bf16 = {
    .packing = &float_packing,
    .stretch_bytes = TERMS * sizeof(term_row),
    .convert = split_into_terms,
    .multiply = multiply,
    .multiply_streams = multiply_streams,
    .multiply_pair = multiply_pair,
};

void amx_prepare_thread(void) {
    amx_shapes shapes = {0};
    amx_shape(&shapes, 0, 1, 1, LINE_BYTES);
    amx_publish(&shapes);
    _tile_loadconfig(&shapes);
    _tile_zero(0);
    _tile_release();
}
