#include "kv/peaks.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"

static const float FP8_LARGEST = 448;

/* Up to half a step past the largest value, clipping is only rounding. */
static const float FP8_ROUNDS_DOWN = 464;

/* Stands in for the peak of a head that was all zeros. */
static const float SMALLEST_PEAK = 1e-6F;

void kv_peaks_combine(struct kv_scales *peaks, struct comm *comm)
{
    size_t n = kv_scales_count(peaks);
    float *all = memory_zeroed((size_t)comm_size(comm), n * sizeof *all);
    comm_collect(comm, all, peaks->table, n * sizeof *all);
    /* Compared as integers, so that a NaN stays. */
    for (size_t i = 0; i < n * (size_t)comm_size(comm); i++)
        if (f32_bits(all[i]) > f32_bits(peaks->table[i % n]))
            peaks->table[i % n] = all[i];
    free(all);
}

struct saturation kv_peaks_saturation(const struct kv_scales *peaks, const struct kv_scales *scales)
{
    struct saturation worst = {0};
    for (int32_t layer = 0; layer < peaks->n_layers; layer++) {
        bool clipped = false;
        for (enum kv_side side = KV_KEYS; side <= KV_VALUES; side++) {
            for (int32_t head = 0; head < peaks->n_heads; head++) {
                double code = (double)kv_scales_of(peaks, layer, side)[head] /
                              kv_scales_of(scales, layer, side)[head];
                clipped |= code > FP8_ROUNDS_DOWN;
                if (code / FP8_LARGEST > worst.excess)
                    worst =
                        (struct saturation){worst.n_layers, layer, head, side, code / FP8_LARGEST};
            }
        }
        worst.n_layers += clipped;
    }
    return worst;
}

float kv_scale_of_peak(float peak)
{
    return fmaxf(peak, SMALLEST_PEAK) / (FP8_LARGEST / 2);
}

bool kv_peaks_to_scales(struct kv_scales *peaks, struct error *err)
{
    for (size_t i = 0; i < kv_scales_count(peaks); i++) {
        if (!isfinite(peaks->table[i]))
            return error_runtime(err, "layer %zu cached NaN or infinity; the weights are damaged",
                                 i / 2 / (size_t)peaks->n_heads);
        peaks->table[i] = kv_scale_of_peak(peaks->table[i]);
    }
    return true;
}
