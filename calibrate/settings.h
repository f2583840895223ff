/* What the user asks of a calibration. 0 or NULL means "not given". */
#ifndef TRELLIS_CALIBRATE_SETTINGS_H
#define TRELLIS_CALIBRATE_SETTINGS_H

#include "engine/start/windows.h"

enum latent_choice { LATENT_AUTO, LATENT_16_BIT, LATENT_FP8, LATENT_MIXED };

struct calibration_settings {
    const char *kv_scales_out, *low_rank_out, *ranks_from; /* files */
    double keep_k, keep_v;
    int32_t max_tokens, one_scale, v_group_heads, plain_svd;
    int32_t latent_type; /* enum latent_choice */
};

/* All that a calibration is told. */
struct calibration_request {
    const struct job_settings *job;
    const struct window_settings *windows;
    const struct calibration_settings *settings;
    bool prints_json;
};

#endif
