/* The kernel sets that have AVX-512's vectors. They differ only in their matmuls. */
#include "backend/cpu/vector/arrays.h"
#include "backend/cpu/vector/attention.h"
#include "backend/cpu/vector/floats.h"
#include "backend/cpu/x86/sets.h"

static void attend_at_any_width(const attention_task *task) {
    if (task->head_width % LANES == 0) {
        attend(task);
    } else {
        avx2_kernels.attend(task);
    }
}

static const matrix_kernel *avx512_kernel_for(encoding kind) {
    if (encoding_is_float(kind)) {
        return &float_kernel;
    }
    return is_zen5_or_later() ? &zen5_codes : &avx512_codes;
}

static const matrix_kernel *avx512_bf16_kernel_for(encoding kind) {
    return kind == ENCODING_BF16 ? &avx512_bf16 : avx512_kernel_for(kind);
}

static const matrix_kernel *amx_kernel_for(encoding kind) {
    if (kind == ENCODING_BF16) {
        return &amx_bf16;
    }
    return encoding_is_float(kind) ? &float_kernel : &amx_codes;
}

const cpu_kernels avx512_kernels = {
    .name = "avx512",
    .is_supported = has_avx512,
    .matrix_kernel_for = avx512_kernel_for,
    .attend = attend_at_any_width,
    ARRAY_KERNELS,
};

const cpu_kernels avx512_bf16_kernels = {
    .name = "avx512-bf16",
    .is_supported = has_avx512_bf16,
    .matrix_kernel_for = avx512_bf16_kernel_for,
    .attend = attend_at_any_width,
    ARRAY_KERNELS,
};

const cpu_kernels amx_kernels = {
    .name = "amx",
    .is_supported = has_amx,
    .prepare_thread = amx_prepare_thread,
    .matrix_kernel_for = amx_kernel_for,
    .attend = attend_at_any_width,
    ARRAY_KERNELS,
};
