/* LAPACKE and CBLAS, opened only when calibration needs them. Every call uses one thread, so that
 * results do not depend on the machine's cores. */
#ifndef TRELLIS_CALIBRATE_LOWRANK_LAPACK_H
#define TRELLIS_CALIBRATE_LOWRANK_LAPACK_H

#include <cblas.h>
#include <lapacke.h>

#include "base/error.h"

struct lapack {
    __typeof__(cblas_sgemm) *sgemm;
    __typeof__(cblas_dsyrk) *dsyrk;
    __typeof__(cblas_dtrmm) *dtrmm;
    __typeof__(cblas_dtrsm) *dtrsm;
    __typeof__(LAPACKE_dpotrf) *dpotrf;
    __typeof__(LAPACKE_dsygst) *dsygst;
    __typeof__(LAPACKE_dsyevd) *dsyevd;
};

extern struct lapack lapack;

/* Fills `lapack` for the life of the process. Sets environment variables, so it comes before a back
 * end starts threads. */
MUST_CHECK bool lapack_open(struct error *err);

/* Adds weight * (the sum of y y^T over the rows y of [n_rows][n]) to a symmetric matrix. All such
 * matrices here are column-major, with only the upper triangle filled. */
static inline void lapack_add_products(double *sum, const double *rows, int n_rows, int n,
                                       double weight)
{
    if (n_rows > 0)
        lapack.dsyrk(CblasColMajor, CblasUpper, CblasNoTrans, n, n_rows, weight, rows, n, 1, sum,
                     n);
}

#endif
