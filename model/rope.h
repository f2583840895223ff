/* The table of RoPE's cosines and sines. It uses only IEEE arithmetic, so hosts with different
 * maths libraries get the same bits. */
#ifndef TRELLIS_MODEL_ROPE_H
#define TRELLIS_MODEL_ROPE_H

#include <stdint.h>

#include "arch/config.h"
#include "base/range.h"

/* Fills `out` as [position][cos, sin][head_dim / 2]. yarn's attention factor is left out, so that
 * every entry is a pure rotation. */
void rope_table(float *out, const struct rope_config *rope, int32_t head_dim,
                struct range positions);

#endif
