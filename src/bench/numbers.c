#include "bench/numbers.h"

#include <stdlib.h>

plim_token numbers_random_token(uint64_t *generator, uint32_t vocabulary) {
    *generator = *generator * 6364136223846793005 + 1442695040888963407;
    uint32_t first = vocabulary / 8;
    return (plim_token)(first + (*generator >> 32) % (vocabulary - first));
}

static int compare(const void *left, const void *right) {
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

double numbers_quantile(double *values, size_t count, double share) {
    if (count == 0) {
        return 0;
    }
    qsort(values, count, sizeof *values, compare);
    return values[(size_t)((double)count * share)];
}
