/* Inputs as the integer kernels take them. */
#ifndef BACKEND_CPU_X86_AVX2_STRETCH_H
#define BACKEND_CPU_X86_AVX2_STRETCH_H

#include <stdalign.h>

#include "backend/cpu/kernels.h"
#include "backend/cpu/x86/avx2_vector.h"

/* For levels of 8 bits: scale * code. Two such weights times two bytes would overflow the byte
 * multiply, and working round that is no faster than multiplying words, which are more precise. A
 * quad's codes are in the order 0, 2, 1, 3, as the weights' even and odd bytes come apart. */
typedef struct word_stretch {
    alignas(VECTOR_BYTES) int16_t codes[PANEL_COLUMNS];
    float scale;
    float totals[PANEL_BLOCKS]; /* where weights have offsets: the sum of each block's codes */
} word_stretch;

/* For narrower weights: scale * step * code. A block's step is an integer, so that the multiply
 * which widens a sum to 32 bits applies it for free. */
typedef struct byte_stretch {
    alignas(VECTOR_BYTES) int8_t codes[PANEL_COLUMNS];
    int16_t steps[PANEL_BLOCKS][2]; /* twice, to fill a lane */
    float scale;
    /* For each group, -centre * the sum of the codes at places 0 and 1, and at 2 and 3, of its
     * quads. A sum that starts from these may wrap on the way, but ends within 16 bits. */
    int16_t starts[PANEL_GROUPS_MAX][2];
    /* For each group, where weights have offsets: step * the sum of its codes. */
    float totals[PANEL_GROUPS_MAX];
} byte_stretch;

static inline bool takes_words(code_layout layout) {
    return layout_is_signed(layout);
}

/* What sums take off each unsigned code. Codes of 5 bits overflow unless they are centred, so where
 * those have no middle, the centre is made up for in the offset. */
static inline int code_centre(code_layout layout) {
    return layout.bits == 5 ? 16 : layout_middle(layout);
}

void avx2_convert_to_words(panel_shape shape, const float *values, void *stretch);
void avx2_convert_to_bytes(panel_shape shape, const float *values, void *stretch);

#endif
