/* What a unit's vectors are like over the text: a head's keys before RoPE, or a group's values.
 *
 * Position 0 is the attention sink. It is unlike all other positions, so it is kept apart. */
#ifndef TRELLIS_CALIBRATE_LOWRANK_MOMENTS_H
#define TRELLIS_CALIBRATE_LOWRANK_MOMENTS_H

#include <stdint.h>

#include "calibrate/lowrank/lapack.h"

struct moments {
    int32_t n;
    int64_t count;
    double *sum, *products; /* of y and y y^T, without the sinks */
    float *least, *most;    /* of each channel, sinks included */
    float *sinks;           /* [n_sinks][n], of the first sequences */
    int32_t n_sinks;
};

void moments_open(struct moments *m, int32_t n);
void moments_close(struct moments *m);

/* Adds one sequence, whose vectors lie `stride` floats apart. */
void moments_add(struct moments *m, const float *y, int32_t n_positions, int32_t stride);

/* Writes the mean, and turns `products` into the covariance plus sink_weight times the mean of
 * (sink - mean) (sink - mean)^T. */
void moments_finish(double *mean, struct moments *m, double sink_weight);

#endif
