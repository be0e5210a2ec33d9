/* The kernel sets that have NEON's vectors. They differ only in their quantised matmuls. */
#include "backend/cpu/arm/sets.h"
#include "backend/cpu/vector/arrays.h"
#include "backend/cpu/vector/attention.h"
#include "backend/cpu/vector/floats.h"

static const matrix_kernel *neon_kernel_for(encoding kind) {
    return encoding_is_float(kind) ? &float_kernel : &neon_codes;
}

static const matrix_kernel *i8mm_kernel_for(encoding kind) {
    return encoding_is_float(kind) ? &float_kernel : &i8mm_codes;
}

const cpu_kernels neon_kernels = {
    .name = "neon",
    .is_supported = has_dot_products,
    .matrix_kernel_for = neon_kernel_for,
    .attend = attend,
    ARRAY_KERNELS,
};

const cpu_kernels i8mm_kernels = {
    .name = "i8mm",
    .is_supported = has_i8mm,
    .matrix_kernel_for = i8mm_kernel_for,
    .attend = attend,
    ARRAY_KERNELS,
};
