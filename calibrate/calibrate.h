/* Calibration runs a text through a model, and writes what its KV cache needs to be smaller: fp8
 * scales, a low-rank profile, or both. */
#ifndef TRELLIS_CALIBRATE_CALIBRATE_H
#define TRELLIS_CALIBRATE_CALIBRATE_H

#include "base/file.h"
#include "engine/start/windows.h"

enum latent_choice { LATENT_AUTO, LATENT_16_BIT, LATENT_FP8, LATENT_MIXED };

/* 0 or NULL means "not given". */
struct calibration_settings {
    const char *kv_scales_out, *low_rank_out, *ranks_from; /* files */
    double keep_k, keep_v;
    int32_t max_tokens, one_scale, v_group_heads, plain_svd;
    int32_t latent_type; /* enum latent_choice */
};

struct calibration_request {
    const struct job_settings *job;
    const struct window_settings *windows;
    const struct calibration_settings *settings;
    bool prints_json;
};

/* Collective. Writes scales alone. */
MUST_CHECK bool calibrate_scales(const struct calibration_request *request, struct comm *comm,
                                 struct error *err);

/* Collective. Writes a low-rank profile, and scales too if the request names their file. */
MUST_CHECK bool calibrate_low_rank(const struct calibration_request *request, struct comm *comm,
                                   struct error *err);

/* Turns a cache's peaks into scales, and publishes them. */
MUST_CHECK bool calibrate_write_scales(struct atomic_file *file, struct kv_scales *peaks,
                                       const struct job *job, bool one_scale, struct error *err);

#endif
