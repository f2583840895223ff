#include "dit/timestep.h"

#include "base/linspace.h"
#include "base/series.h"

enum { N_OCTAVES = 12 };

void dit_exact_frequencies(float *freqs, int32_t n_freqs)
{
    for (int32_t k = 0; k < n_freqs; k++)
        freqs[k] = (float)series_exp(linspace_point(0, N_OCTAVES, k, n_freqs) * M_LN2);
}

void dit_waves(float *out, const float *freqs, int32_t n_freqs, float t)
{
    for (int32_t k = 0; k < n_freqs; k++) {
        float angle = t * freqs[k];
        double turns = angle / (2 * M_PI);
        out[k] = (float)series_cos_of_turns(turns - 0.25);
        out[n_freqs + k] = (float)series_cos_of_turns(turns);
    }
}

static void fill_row(float *row, const float *shared, const float *own, int32_t kind, int32_t dim)
{
    float base = kind == SCALE1 || kind == SCALE2 ? 1 : 0;
    for (int32_t i = 0; i < dim; i++)
        row[i] = base + (own ? own[i] + shared[i] : shared[i]);
}

void dit_modulate(float *rows, int32_t stride, const float *time_mod,
                  const struct dit_weights *weights, int32_t dim)
{
    int64_t part = round_up(dim, TILE_ROWS);
    for (int32_t block = 0; block < weights->n_blocks; block++)
        for (int32_t kind = 0; kind < N_BLOCK_MODULATIONS; kind++, rows += stride)
            fill_row(rows, time_mod + kind * part, weights->blocks[block].table + kind * dim, kind,
                     dim);
    for (int32_t kind = 0; kind < N_FINAL_MODULATIONS; kind++, rows += stride)
        fill_row(rows, time_mod + (N_BLOCK_MODULATIONS + kind) * part, NULL, kind, dim);
}
