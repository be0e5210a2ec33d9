/* What holds for every encoding: its size in memory, and the spread of its random weights. */
#include "backend/cpu/matrix.h"
#include "random_weights.h"

TEST(matrices_take_at_most_15_percent_more_than_their_blocks) {
    static const uint32_t widths[] = {96, 256, 576, 4096};
    for (const cpu_kernels *const *set = cpu_kernel_sets; *set != NULL; set++) {
        cpu_device device = {.kernels = *set};
        for (encoding kind = 0; (*set)->is_supported() && kind < ENCODING_COUNT; kind++) {
            for (size_t i = 0; i < COUNT_OF(widths); i++) {
                weight matrix = {.encoding = kind, .rows = 64, .columns = widths[i]};
                if (kind != ENCODING_FP8 &&
                    widths[i] % encoding_describe(kind)->block_values == 0) {
                    uint64_t file_bytes = matrix.rows * encoding_row_bytes(kind, matrix.columns);
                    assert_in_range(cpu_matrix_bytes(&device, &matrix), 1, file_bytes * 115 / 100);
                }
            }
        }
    }
}

TEST(expanding_a_grid_panel_is_packing_its_rows) {
    uint64_t generator = 1;
    for (encoding kind = ENCODING_IQ1_S; encoding_has_grid(kind); kind++) {
        panel_shape shape = {kind, PANEL_COLUMNS};
        assert_int_equal(code_packing.bytes(shape), EXPANDED_PANEL_BYTES);
        char *rows = test_malloc(row_packing.bytes(shape));
        char *packed = test_calloc(EXPANDED_PANEL_BYTES, 1);
        char *expanded = test_malloc(EXPANDED_PANEL_BYTES);
        random_weights(&generator, kind, rows, (size_t)TILE_ROWS * PANEL_COLUMNS);
        for (size_t row = 0; row < TILE_ROWS; row++) {
            code_packing.pack_row(shape, rows + row * encoding_row_bytes(kind, PANEL_COLUMNS), row,
                                  packed);
        }
        expand_grid_panel(kind, rows, expanded);
        assert_memory_equal(expanded, packed, EXPANDED_PANEL_BYTES);
        test_free(rows);
        test_free(packed);
        test_free(expanded);
    }
}

/* Some scales are powers of two, so the deviation is only right within such a step. */
TEST(random_weights_are_centred_and_have_their_deviation) {
    enum {
        COUNT = 1 << 15
    };
    static float blocks[COUNT];
    static float values[COUNT];
    for (encoding kind = 0; kind < ENCODING_COUNT; kind++) {
        random_fill(kind, 1, 0.02F, blocks, COUNT);
        encoding_describe(kind)->decode(blocks, values, COUNT);
        double sum = 0;
        double squares = 0;
        for (size_t i = 0; i < COUNT; i++) {
            sum += values[i];
            squares += values[i] * values[i];
        }
        assert_within(sum / COUNT, 0, 0.002);
        assert_within(log2(sqrt(squares / COUNT) / 0.02), 0, 1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matrices_take_at_most_15_percent_more_than_their_blocks),
        cmocka_unit_test(expanding_a_grid_panel_is_packing_its_rows),
        cmocka_unit_test(random_weights_are_centred_and_have_their_deviation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
