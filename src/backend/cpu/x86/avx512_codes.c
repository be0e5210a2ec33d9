/* Matmuls with quantised weights, through VNNI and, for whole tiles of inputs, AMX. */
#include "backend/cpu/vector/codes.h"
#include "backend/cpu/vector/passes.h"
#include "backend/cpu/x86/amx.h"

SPECIALISED void sum_group(code_pass how, size_t group, integers *sums) {
    sum_group_by_quads(how, group, sums);
}

static void multiply_pair(panel_shape shape, const void *panels, size_t stride_bytes,
                          const void *stretches, uint32_t count, float *products) {
    expanded_pair pair;
    expand_pair(shape, panels, stride_bytes, &pair);
    multiply_expanded(&pair, (input_run){stretches, products, count, 0, count});
}

static void multiply_pair_with_amx(panel_shape shape, const void *panels, size_t stride_bytes,
                                   const void *stretches, uint32_t count, float *products) {
    expanded_pair pair;
    expand_pair(shape, panels, stride_bytes, &pair);
    size_t whole = count - count % AMX_ROWS;
    if (whole < count) {
        multiply_expanded(&pair, (input_run){stretches, products, count, whole, count});
    }
    if (whole > 0) {
        amx_multiply_expanded(&pair, (input_run){stretches, products, count, 0, whole});
    }
}

const matrix_kernel avx512_codes = {
    .packing = &code_packing,
    .stretch_bytes = sizeof(code_stretch),
    .convert = convert_to_codes,
    .multiply = multiply_codes,
    .multiply_streams = multiply_code_streams,
    .multiply_pair = multiply_pair,
};

/* Zen 5 reads one stream that is fetched far ahead a quarter faster than four. On Zen 4 it is the
 * other way round. The sums are the same. */
const matrix_kernel zen5_codes = {
    .packing = &code_packing,
    .stretch_bytes = sizeof(code_stretch),
    .convert = convert_to_codes,
    .multiply = multiply_codes,
    .multiply_pair = multiply_pair,
};

const matrix_kernel amx_codes = {
    .packing = &code_packing,
    .stretch_bytes = sizeof(code_stretch),
    .convert = convert_to_codes,
    .multiply = multiply_codes,
    .multiply_streams = multiply_code_streams,
    .multiply_pair = multiply_pair_with_amx,
};
