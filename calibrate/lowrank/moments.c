#include "calibrate/lowrank/moments.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/range.h"

enum { MAX_SINKS = 256, BLOCK_ROWS = 256 };

void moments_open(struct moments *m, int32_t n)
{
    *m = (struct moments){.n = n,
                          .sum = memory_zeroed((size_t)n, sizeof(double)),
                          .products = memory_zeroed((size_t)n * (size_t)n, sizeof(double)),
                          .least = memory_zeroed((size_t)n, sizeof(float)),
                          .most = memory_zeroed((size_t)n, sizeof(float))};
    for (int32_t i = 0; i < n; i++) {
        m->least[i] = INFINITY;
        m->most[i] = -INFINITY;
    }
}

void moments_close(struct moments *m)
{
    free(m->sum);
    free(m->products);
    free(m->least);
    free(m->most);
    free(m->sinks);
    *m = (struct moments){0};
}

static void widen_range(struct moments *m, const float *y)
{
    for (int32_t i = 0; i < m->n; i++) {
        m->least[i] = y[i] < m->least[i] ? y[i] : m->least[i];
        m->most[i] = y[i] > m->most[i] ? y[i] : m->most[i];
    }
}

void moments_add(struct moments *m, const float *y, int32_t n_positions, int32_t stride)
{
    size_t n = (size_t)m->n;
    widen_range(m, y);
    if (m->n_sinks < MAX_SINKS) {
        m->sinks = memory_resize(m->sinks, (size_t)m->n_sinks + 1, n * sizeof *y);
        memcpy(m->sinks + (size_t)m->n_sinks++ * n, y, n * sizeof *y);
    }
    double *block = memory_zeroed(BLOCK_ROWS, n * sizeof *block);
    for (int32_t first = 1; first < n_positions; first += BLOCK_ROWS) {
        int32_t n_rows = min_i32(BLOCK_ROWS, n_positions - first);
        for (int32_t row = 0; row < n_rows; row++) {
            const float *vector = y + (int64_t)(first + row) * stride;
            widen_range(m, vector);
            for (size_t i = 0; i < n; i++)
                m->sum[i] += block[(size_t)row * n + i] = vector[i];
        }
        lapack_add_products(m->products, block, n_rows, m->n, 1);
        m->count += n_rows;
    }
    free(block);
}

void moments_finish(double *mean, struct moments *m, double sink_weight)
{
    int64_t n = m->n;
    for (int64_t i = 0; i < n; i++)
        mean[i] = m->sum[i] / (double)m->count;
    for (int64_t i = 0; i < n * n; i++)
        m->products[i] /= (double)m->count;
    lapack_add_products(m->products, mean, 1, m->n, -1);
    double *offsets = memory_zeroed((size_t)m->n_sinks, (size_t)n * sizeof *offsets);
    for (int64_t i = 0; i < m->n_sinks * n; i++)
        offsets[i] = m->sinks[i] - mean[i % n];
    lapack_add_products(m->products, offsets, m->n_sinks, m->n, sink_weight / m->n_sinks);
    free(offsets);
}
