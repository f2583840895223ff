/* The table of RoPE's cosines and sines. It uses only IEEE arithmetic, so hosts with different
 * maths libraries get the same bits. */
#ifndef TRELLIS_MODEL_ROPE_H
#define TRELLIS_MODEL_ROPE_H

#include <stdint.h>

#include "arch/config.h"
#include "base/range.h"

/* Fills `out` as [position][cos, sin][width / 2], for the rope_width() of a head. */
void rope_table(float *out, const struct rope_config *rope, int32_t width, struct range positions);

/* What is left of yarn's factor for the scores to take. Where a whole head turns, they take it all,
 * so that every entry of the table is a pure rotation. */
double rope_score_factor(const struct rope_config *rope);

/* Fills `out` as [position][width] with the factor that query_growth gives. */
void rope_query_factors(float *out, const struct rope_config *rope, int32_t width,
                        struct range positions);

#endif
