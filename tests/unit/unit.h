/* What every C test needs: cmocka, with the headers that it wants first, and seeded randomness. */
#ifndef TESTS_UNIT_H
#define TESTS_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "program/sampler.h"

#define TEST(name) static void name(__attribute__((unused)) void **state)

/* From 0 to bound - 1. */
static inline uint32_t random_below(uint64_t *generator, uint32_t bound) {
    *generator += 0x9E3779B97F4A7C15;
    return (uint32_t)(sampler_mix(*generator) % bound);
}

static inline void assert_contains(const char *text, const char *part) {
    if (strstr(text, part) == NULL) {
        fail_msg("\"%s\" is not in \"%s\"", part, text);
    }
}

#endif
