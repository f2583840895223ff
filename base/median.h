/* The median of measurements. */
#ifndef TRELLIS_BASE_MEDIAN_H
#define TRELLIS_BASE_MEDIAN_H

#include <stdint.h>

/* Gives the median of at least one value, and leaves the values sorted. */
double median_sorting(double *values, int32_t n);

/* Leaves the values as they are, and gives 0 if there are none. */
double median_of(const double *values, int32_t n);

#endif
