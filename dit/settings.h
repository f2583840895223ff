/* What the user chose of a denoising run. The flags write straight into this struct. */
#ifndef TRELLIS_DIT_SETTINGS_H
#define TRELLIS_DIT_SETTINGS_H

#include <stdint.h>

struct denoise_settings {
    const char *cond, *noise; /* arrays, as in dit/array_file.h; NULL noise comes from the seed */
    const char *output;
    int64_t seed;
    const char *method; /* NULL for Heun's */
    int32_t steps, exact_frequencies;
    double cfg_scale, t_start, latent_mean, latent_std;
};

#endif
