#include "calibrate/lowrank/basis.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"

/* Of the metric's mean diagonal. It keeps R well conditioned. */
#define RIDGE 1e-3

/* The smallest eigenvalue, over the largest, that sets a vector's scale. */
#define LEAST_SPREAD 1e-4

size_t basis_floats(int32_t n, int32_t n_vectors)
{
    return (2 * (size_t)n + 1) * (size_t)n_vectors + (size_t)n;
}

struct basis basis_at(float *block, int32_t n, int32_t n_vectors)
{
    float *up = block + (int64_t)n * n_vectors, *peaks = up + (int64_t)n * n_vectors;
    return (struct basis){block, up, peaks, peaks + n_vectors};
}

static double mean_diagonal(const double *matrix, int64_t n)
{
    double sum = 0;
    for (int64_t i = 0; i < n; i++)
        sum += matrix[i * n + i];
    return sum / (double)n;
}

/* A mean diagonal of 1 leaves latents about as large as the vectors, and so within f16. */
static void normalize_metric(double *metric, int64_t n, double size)
{
    for (int64_t i = 0; size > 0 && i < n * n; i++)
        metric[i] /= size;
    for (int64_t i = 0; i < n; i++)
        metric[i * n + i] += size > 0 ? RIDGE : 1;
}

/* Copies LAPACK's last vectors in reverse, and makes the largest entry of each positive. */
static void take_leading(double *out, const double *ascending, int64_t n, int32_t n_vectors)
{
    for (int64_t v = 0; v < n_vectors; v++) {
        const double *vector = ascending + (n - 1 - v) * n;
        double largest = 0;
        for (int64_t i = 0; i < n; i++)
            largest = fabs(vector[i]) > fabs(largest) ? vector[i] : largest;
        for (int64_t i = 0; i < n; i++)
            out[v * n + i] = largest < 0 ? -vector[i] : vector[i];
    }
}

/* A code whose channels share a step adds the same noise to each. The error is then least when a
 * channel of variance L is stretched by L^(-1/4). */
static double stretch(double eigenvalue, double largest)
{
    return largest > 0 ? 1 / sqrt(sqrt(fmax(eigenvalue / largest, LEAST_SPREAD))) : 1;
}

/* The peak is a bound from the channels' ranges, which needs no second pass over the text. fp8 is
 * a floating format, so a generous scale costs it nothing. */
static void store_vector(const struct basis *out, int64_t v, const double *down, const double *up,
                         double scale, const struct basis_problem *p)
{
    double peak = 0;
    for (int64_t i = 0; i < p->n; i++) {
        out->down[v * p->n + i] = (float)(down[i] * scale);
        out->up[v * p->n + i] = (float)(up[i] / scale);
        peak += fabs(down[i]) * fmax(fabs(p->most[i] - p->mean[i]), fabs(p->least[i] - p->mean[i]));
    }
    out->peaks[v] = (float)(peak * scale);
}

/* With M = R^T R and R C R^T = E L E^T: down = E^T R, and up = R^-1 E. */
bool basis_solve(const struct basis *out, double *gains, int32_t n_vectors,
                 const struct basis_problem *p, struct error *err)
{
    int32_t n = p->n;
    double *r = p->metric, size = mean_diagonal(r, n);
    if (!isfinite(size) || !isfinite(mean_diagonal(p->covariance, n)))
        return error_runtime(err, "the model computed NaN or infinity; its weights are damaged");
    normalize_metric(r, n, size);
    double *values = memory_zeroed((size_t)n * (1 + 2 * (size_t)n_vectors), sizeof *values);
    double *down = values + n, *up = down + (int64_t)n * n_vectors;
    int status = lapack.dpotrf(LAPACK_COL_MAJOR, 'U', n, r, n);
    if (status == 0)
        status = lapack.dsygst(LAPACK_COL_MAJOR, 2, 'U', n, p->covariance, n, r, n);
    if (status == 0)
        status = lapack.dsyevd(LAPACK_COL_MAJOR, 'V', 'U', n, p->covariance, n, values);
    take_leading(down, p->covariance, n, n_vectors);
    take_leading(up, p->covariance, n, n_vectors);
    lapack.dtrmm(CblasColMajor, CblasLeft, CblasUpper, CblasTrans, CblasNonUnit, n, n_vectors, 1, r,
                 n, down, n);
    lapack.dtrsm(CblasColMajor, CblasLeft, CblasUpper, CblasNoTrans, CblasNonUnit, n, n_vectors, 1,
                 r, n, up, n);
    for (int64_t v = 0; v < n; v++) {
        gains[v] = fmax(values[n - 1 - v], 0) * size;
        out->mean[v] = (float)p->mean[v];
        if (v < n_vectors)
            store_vector(out, v, down + v * n, up + v * n,
                         stretch(values[n - 1 - v], values[n - 1]), p);
    }
    free(values);
    return status == 0 ||
           error_runtime(err, "LAPACK failed with status %d on a matrix of size %d", status, n);
}

void basis_truncate(float *out, const float *in, int32_t n_rows, int32_t stride,
                    const struct basis *basis, int32_t n, int32_t width)
{
    float *latents = memory_zeroed((size_t)n_rows, (size_t)width * sizeof *latents);
    for (int64_t row = 0; row < n_rows; row++)
        for (int32_t i = 0; i < n; i++)
            out[row * stride + i] = in[row * stride + i] - basis->mean[i];
    lapack.sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, n_rows, width, n, 1, out, stride,
                 basis->down, n, 0, latents, width);
    lapack.sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, n_rows, n, width, 1, latents, width,
                 basis->up, n, 0, out, stride);
    for (int64_t row = 0; row < n_rows; row++)
        for (int32_t i = 0; i < n; i++)
            out[row * stride + i] += basis->mean[i];
    free(latents);
}
