/* The host's part of a DiT's time embedding, before and after PROGRAM_TIME. */
#ifndef TRELLIS_DIT_TIMESTEP_H
#define TRELLIS_DIT_TIMESTEP_H

#include "dit/weights.h"

/* The frequencies of training, 2^0 to 2^12 in f32, which a 16-bit model has rounded. */
void dit_exact_frequencies(float *freqs, int32_t n_freqs);

/* Writes the sines of t * freqs, and then the cosines. */
void dit_waves(float *out, const float *freqs, int32_t n_freqs, float t);

/* Makes the rows of dit_space.modulation from the row of dit_space.time_mod. */
void dit_modulate(float *rows, int32_t stride, const float *time_mod,
                  const struct dit_weights *weights, int32_t dim);

#endif
