/* Matmuls with quantised weights, through SDOT or, for several inputs, SMMLA. */
#include "backend/cpu/arm/i8mm.h"
#include "backend/cpu/vector/codes.h"
#include "backend/cpu/vector/passes.h"

SPECIALISED void sum_group(code_pass how, size_t group, integers *sums) {
    sum_group_by_quads(how, group, sums);
}

static void multiply_pair(panel_shape shape, const void *panels, size_t stride_bytes,
                          const void *stretches, uint32_t count, float *products) {
    expanded_pair pair;
    expand_pair(shape, panels, stride_bytes, &pair);
    multiply_expanded(&pair, (input_run){stretches, products, count, 0, count});
}

static void multiply_pair_with_i8mm(panel_shape shape, const void *panels, size_t stride_bytes,
                                    const void *stretches, uint32_t count, float *products) {
    expanded_pair pair;
    expand_pair(shape, panels, stride_bytes, &pair);
    i8mm_multiply_expanded(&pair, (input_run){stretches, products, count, 0, count});
}

const matrix_kernel neon_codes = {
    .packing = &code_packing,
    .stretch_bytes = sizeof(code_stretch),
    .convert = convert_to_codes,
    .multiply = multiply_codes,
    .multiply_streams = multiply_code_streams,
    .multiply_pair = multiply_pair,
};

const matrix_kernel i8mm_codes = {
    .packing = &code_packing,
    .stretch_bytes = sizeof(code_stretch),
    .convert = convert_to_codes,
    .multiply = multiply_codes,
    .multiply_streams = multiply_code_streams,
    .multiply_pair = multiply_pair_with_i8mm,
};
