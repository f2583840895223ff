/* The vectors that keep the most of a unit: those that minimise the mean of e^T M e, where e is the
 * error of a rebuilt vector, and M weighs errors by their effect. */
#ifndef TRELLIS_CALIBRATE_LOWRANK_BASIS_H
#define TRELLIS_CALIBRATE_LOWRANK_BASIS_H

#include "calibrate/lowrank/lapack.h"
#include "kv/lowrank/factors_format.h"

/* A basis lies in one block of this many floats, which begins at basis.down. */
size_t basis_floats(int32_t n, int32_t n_vectors);
struct basis basis_at(float *block, int32_t n, int32_t n_vectors);

struct basis_problem {
    int32_t n;
    double *covariance, *metric; /* [n][n], and overwritten */
    const double *mean;
    const float *least, *most; /* of each channel */
};

/* Fills the first n_vectors. `gains` gets, for each of all n, the error that dropping it adds. */
MUST_CHECK bool basis_solve(const struct basis *out, double *gains, int32_t n_vectors,
                            const struct basis_problem *problem, struct error *err);

/* Takes vectors that lie `stride` floats apart to latents of this width, and back. */
void basis_truncate(float *out, const float *in, int32_t n_rows, int32_t stride,
                    const struct basis *basis, int32_t n, int32_t width);

#endif
