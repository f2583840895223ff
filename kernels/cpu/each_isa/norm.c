/* The sums and the scaling of norms. The 16 chains are written out, so the compiler keeps their
 * order as it vectorises them. */
#include <math.h>

#include "kernels/cpu/each_isa/kernels.h"

float FOR_ISA(sum)(const float *x, int32_t n)
{
    float lanes[TILE_ROWS] = {0};
    for (; n >= TILE_ROWS; n -= TILE_ROWS, x += TILE_ROWS)
        ACROSS_LANES (i)
            lanes[i] += x[i];
    for (int32_t i = 0; i < n; i++)
        lanes[i] += x[i];
    return fold_lanes(lanes);
}

float FOR_ISA(sum_squares)(const float *x, float centre, int32_t n)
{
    float lanes[TILE_ROWS] = {0};
    for (; n >= TILE_ROWS; n -= TILE_ROWS, x += TILE_ROWS)
        ACROSS_LANES (i)
            lanes[i] = fmaf(x[i] - centre, x[i] - centre, lanes[i]);
    for (int32_t i = 0; i < n; i++)
        lanes[i] = fmaf(x[i] - centre, x[i] - centre, lanes[i]);
    return fold_lanes(lanes);
}

void FOR_ISA(rescale)(float *out, const float *x, const struct rescaling *r, int32_t n)
{
    struct rescaling by = *r;
    if (by.bias)
        for (int32_t i = 0; i < n; i++)
            out[i] = fmaf((x[i] - by.centre) * by.shrink, by.gain[i], by.bias[i]);
    else
        for (int32_t i = 0; i < n; i++)
            out[i] = (x[i] - by.centre) * by.shrink * by.gain[i];
}
