/* The kernel sets of x86-64. This file is compiled for the baseline, since it runs before we know
 * what the processor has. */
#include "backend/cpu/x86/sets.h"

#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    AMX_FEATURES = 1 << 22 | 1 << 24 | 1 << 25, /* BF16, the registers and INT8: leaf 7's EDX */
    /* ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA, which older systems' headers lack */
    REQUEST_PERMISSION = 0x1023,
    TILE_DATA = 18,
};

bool has_avx2(void) {
    /* The builtin also checks that the system saves the wide registers, but not every compiler's
     * knows of F16C. */
    unsigned registers[4];
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __get_cpuid(1, &registers[0], &registers[1], &registers[2], &registers[3]) &&
           (registers[2] & bit_F16C) != 0;
}

bool has_avx512(void) {
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
           __builtin_cpu_supports("avx512vnni");
}

bool has_avx512_bf16(void) {
    return has_avx512() && __builtin_cpu_supports("avx512bf16");
}

/* AMX's registers add 8 KiB to a signal's frame, so Linux has a process ask for them. It refuses if
 * a thread has a signal stack that is too small. */
bool has_amx(void) {
    unsigned registers[4];
    return has_avx512() &&
           __get_cpuid_count(7, 0, &registers[0], &registers[1], &registers[2], &registers[3]) &&
           (registers[3] & AMX_FEATURES) == AMX_FEATURES &&
           syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}

/* avx512-bf16 is less precise than avx512, so it stands where only its name can choose it. */
const cpu_kernels *const cpu_kernel_sets[] = {
    &amx_kernels, &avx512_kernels, &avx512_bf16_kernels, &avx2_kernels, &portable_kernels, NULL,
};

/* Older compilers have no name for it, but it is the first of AMD's with this instruction. */
bool is_zen5_or_later(void) {
    return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512vp2intersect");
}
