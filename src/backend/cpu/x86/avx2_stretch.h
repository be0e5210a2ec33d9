/* Inputs as the integer kernels take them. */
#ifndef BACKEND_CPU_X86_AVX2_STRETCH_H
#define BACKEND_CPU_X86_AVX2_STRETCH_H

#include <stdalign.h>

#include "backend/cpu/x86/avx2_vector.h"

/* For weights of 8 bits: scale * code. Two such weights times two bytes would overflow the byte
 * multiply, and working round that is no faster than multiplying words, which are more precise. A
 * quad's codes are in the order 0, 2, 1, 3, as the weights' even and odd bytes come apart. */
typedef struct word_stretch {
    alignas(VECTOR_BYTES) int16_t codes[PANEL_COLUMNS];
    float scale;
} word_stretch;

/* For narrower weights: scale * step * code. A block's step is an integer, so that the multiply
 * which widens a sum to 32 bits applies it for free. */
typedef struct byte_stretch {
    alignas(VECTOR_BYTES) int8_t codes[PANEL_COLUMNS];
    int16_t steps[PANEL_BLOCKS][2]; /* twice, to fill a lane */
    /* What the weights' unsigned codes leave to be corrected. */
    union {
        /* For each group, -middle * the sum of the codes at places 0 and 1, and at 2 and 3, of its
         * quads. A sum that starts from these may wrap on the way, but ends within 16 bits. */
        int16_t starts[2 * PANEL_BLOCKS][2];
        /* For each block, with SCALING_OFFSET_BLOCKS: step * the sum of its codes. */
        float totals[PANEL_BLOCKS];
    };
    float scale;
} byte_stretch;

static inline bool takes_words(code_layout layout) {
    return layout.bits == 8;
}

void avx2_convert_to_words(panel_shape shape, const float *values, void *stretch);
void avx2_convert_to_bytes(panel_shape shape, const float *values, void *stretch);

#endif
