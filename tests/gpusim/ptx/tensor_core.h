/* The floating-point arithmetic of a tensor core, which docs/internals/simulator.md states. */
#ifndef TRELLIS_TESTS_GPUSIM_PTX_TENSOR_CORE_H
#define TRELLIS_TESTS_GPUSIM_PTX_TENSOR_CORE_H

#include <stdint.h>

enum { MMA_ROWS = 16, MMA_COLUMNS = 8, MMA_HALF_K = 8 };

/* The factors of one mma, widened to f32 and cut into halves of k. */
struct mma_factors {
    float a[2 * MMA_ROWS * MMA_HALF_K];    /* [half][row][k] */
    float b[2 * MMA_HALF_K * MMA_COLUMNS]; /* [half][k][column] */
    int32_t n_halves;                      /* 1 for m16n8k8, whose second halves are zeros */
    int32_t subnormal_exponent;            /* of the type that they were widened from */
};

/* sums[row][column] += a * b, on the bits of f32, as a chip of compute capability `arch` does. */
void tensor_core_multiply(uint32_t *sums, const struct mma_factors *factors, int32_t arch);

#endif
