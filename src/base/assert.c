#include "base/assert.h"

#include <stdio.h>
#include <stdlib.h>

void assert_fail(const char *condition, const char *file, int line) {
    (void)fprintf(stderr, "plimsoll: broken invariant at %s:%d: %s\n", file, line, condition);
    abort();
}
