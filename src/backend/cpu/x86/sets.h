/* The kernel sets of x86-64, and the tests of whether the processor can run them. */
#ifndef BACKEND_CPU_X86_SETS_H
#define BACKEND_CPU_X86_SETS_H

#include "backend/cpu/kernels.h"

bool has_avx2(void);
bool has_avx512(void);
bool has_avx512_bf16(void);
bool has_amx(void);
bool is_zen5_or_later(void); /* cheap enough for every matmul */

extern const cpu_kernels avx2_kernels;
extern const cpu_kernels avx512_kernels;
extern const cpu_kernels avx512_bf16_kernels;
extern const cpu_kernels amx_kernels;

const matrix_kernel *avx2_kernel_for_codes(encoding kind);
extern const matrix_kernel avx512_codes;
extern const matrix_kernel zen5_codes;
extern const matrix_kernel avx512_bf16;
extern const matrix_kernel amx_codes;
extern const matrix_kernel amx_bf16;

void amx_prepare_thread(void);

#endif
