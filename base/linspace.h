/* Evenly spaced f32 values, rounded as torch.linspace() rounds them: each half is measured from its
 * own end. That matters where they become the arguments of fast waves. */
#ifndef TRELLIS_BASE_LINSPACE_H
#define TRELLIS_BASE_LINSPACE_H

#include <math.h>
#include <stdint.h>

static inline float linspace_point(float first, float last, int32_t index, int32_t n)
{
    if (n == 1)
        return first;
    float step = (last - first) / (float)(n - 1);
    return index < n / 2 ? fmaf(step, (float)index, first)
                         : fmaf(-step, (float)(n - 1 - index), last);
}

#endif
