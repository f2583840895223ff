/* The rotation that spreads a part of a mixed-precision latent evenly over its channels. Stored
 * profiles give the same bits only while it stays as it is. */
#ifndef TRELLIS_KV_LOWRANK_FACTORS_ROTATION_H
#define TRELLIS_KV_LOWRANK_FACTORS_ROTATION_H

#include <stdint.h>

/* Multiplies [n_rows][n] from the left by an orthonormal matrix that depends only on n_rows and the
 * seed. For a power of two that is a Hadamard matrix with random signs. */
void factors_rotate(float *rows, int32_t n_rows, int32_t n, uint64_t seed);

#endif
