#include "base/median.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double median_sorting(double *values, int32_t n)
{
    qsort(values, (size_t)n, sizeof *values, compare);
    return (values[(n - 1) / 2] + values[n / 2]) / 2;
}

double median_of(const double *values, int32_t n)
{
    if (n == 0)
        return 0;
    double *copy = memory_zeroed((size_t)n, sizeof *copy);
    memcpy(copy, values, (size_t)n * sizeof *copy);
    double median = median_sorting(copy, n);
    free(copy);
    return median;
}
