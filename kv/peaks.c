#include "kv/peaks.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/number.h"

static const float FP8_LARGEST = 448;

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
            for (int32_t head = 0; head < peaks->layer_heads[layer]; head++) {
                double code = (double)fminf(kv_scales_of(peaks, layer, side)[head], FLT_MAX) /
                              kv_scales_of(scales, layer, side)[head];
                clipped |= code > FP8_ROUNDS_TO_LARGEST;
                if (code / FP8_LARGEST > worst.excess)
                    worst =
                        (struct saturation){worst.n_layers, layer, head, side, code / FP8_LARGEST};
            }
        }
        worst.n_layers += clipped;
    }
    return worst;
}

void kv_saturation_warn(struct saturation s, const char *extent)
{
    log_warning(
        "the fp8 KV cache %s, worst in the %s of layer %d, KV head %d, which are clipped at "
        "%.3g times what the scale holds; calibrate the scale file or low-rank profile on "
        "text like this, or run without it",
        extent, s.side == KV_KEYS ? "keys" : "values", s.layer, s.head, s.excess);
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
