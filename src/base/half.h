/* The two 16-bit float formats, in portable C. Narrowing rounds to nearest, ties to even. */
#ifndef BASE_HALF_H
#define BASE_HALF_H

#include <stdint.h>
#include <string.h>

static inline float float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t float_to_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float bf16_to_float(uint16_t half) {
    return float_from_bits((uint32_t)half << 16);
}

static inline float f16_to_float(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16;
    uint32_t magnitude = (uint32_t)(half & 0x7FFF) << 13;
    if ((half & 0x7C00) == 0x7C00) {
        return float_from_bits(sign | 0x7F800000 | magnitude);
    }
    /* The product rebiases the exponent, and normalises subnormals on the way. */
    return float_from_bits(sign | float_to_bits(float_from_bits(magnitude) * 0x1p112F));
}

static inline uint16_t f16_from_float(float value) {
    uint32_t sign = float_to_bits(value) >> 16 & 0x8000;
    uint32_t magnitude = float_to_bits(value) & 0x7FFFFFFF;
    if (magnitude >= float_to_bits(0x1p16F)) {
        return (uint16_t)(sign | (magnitude > 0x7F800000 ? 0x7E00 : 0x7C00));
    }
    if (magnitude < float_to_bits(0x1p-14F)) {
        /* Floats near one half are spaced as F16's subnormals are, so the sum does the rounding. */
        uint32_t sum = float_to_bits(float_from_bits(magnitude) + 0.5F);
        return (uint16_t)(sign | (sum - float_to_bits(0.5F)));
    }
    magnitude += 0xFFF + (magnitude >> 13 & 1);
    return (uint16_t)(sign | (magnitude - (112U << 23)) >> 13);
}

#endif
