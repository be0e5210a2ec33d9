/* The kernel set for AVX2 with FMA and F16C. */
#include "backend/cpu/vector/arrays.h"
#include "backend/cpu/vector/attention.h"
#include "backend/cpu/vector/floats.h"
#include "backend/cpu/x86/sets.h"

static const matrix_kernel *matrix_kernel_for(encoding kind) {
    return encoding_is_float(kind) ? &float_kernel : avx2_kernel_for_codes(kind);
}

const cpu_kernels avx2_kernels = {
    .name = "avx2",
    .is_supported = has_avx2,
    .matrix_kernel_for = matrix_kernel_for,
    .attend = attend,
    ARRAY_KERNELS,
};
