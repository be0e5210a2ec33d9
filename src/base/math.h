/* Size arithmetic. Sums and products saturate, so a size that overflowed fits no budget and no
 * file, and one comparison at the end of a calculation checks all of it. */
#ifndef BASE_MATH_H
#define BASE_MATH_H

#include <stdint.h>

#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
/* These evaluate an argument twice. */
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

static inline uint64_t size_add(uint64_t a, uint64_t b) {
    uint64_t sum;
    return __builtin_add_overflow(a, b, &sum) ? UINT64_MAX : sum;
}

static inline uint64_t size_multiply(uint64_t a, uint64_t b) {
    uint64_t product;
    return __builtin_mul_overflow(a, b, &product) ? UINT64_MAX : product;
}

/* a - b, or 0. */
static inline uint64_t size_subtract(uint64_t a, uint64_t b) {
    return a > b ? a - b : 0;
}

static inline uint64_t divide_up(uint64_t value, uint64_t divisor) {
    return value / divisor + (value % divisor != 0);
}

static inline uint64_t round_up(uint64_t value, uint64_t multiple) {
    return size_multiply(divide_up(value, multiple), multiple);
}

#endif
