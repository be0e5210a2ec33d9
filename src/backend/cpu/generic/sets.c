/* The kernel sets of an architecture that has none of its own. */
#include "backend/cpu/kernels.h"

const cpu_kernels *const cpu_kernel_sets[] = {&portable_kernels, NULL};
