/* The largest keys and values that a run has cached, by layer and global KV head. They make fp8
 * scales, and show where the scales in use were too small. Peaks lie in a table of scales' shape.
 */
#ifndef TRELLIS_KV_PEAKS_H
#define TRELLIS_KV_PEAKS_H

#include "comm/comm.h"
#include "kv/scales.h"

/* Collective. Leaves every rank with the largest of all the ranks' peaks. */
void kv_peaks_combine(struct kv_scales *peaks, struct comm *comm);

struct saturation {
    int32_t n_layers; /* in which something was clipped */
    int32_t layer, head;
    enum kv_side side;
    double excess; /* the worst peak, over the most that its scale can hold */
};

struct saturation kv_peaks_saturation(const struct kv_scales *peaks,
                                      const struct kv_scales *scales);

/* `extent` continues the words "the fp8 KV cache". */
void kv_saturation_warn(struct saturation s, const char *extent);

/* The fp8 scale for a peak, with room for values twice as large. */
float kv_scale_of_peak(float peak);

/* Turns each peak into its scale. Fails on NaN or infinity. */
MUST_CHECK bool kv_peaks_to_scales(struct kv_scales *peaks, struct error *err);

#endif
