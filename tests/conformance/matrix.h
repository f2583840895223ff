/* A random weight matrix, as tiles for a back end and as plain numbers for a formula. */
#ifndef TRELLIS_TESTS_CONFORMANCE_MATRIX_H
#define TRELLIS_TESTS_CONFORMANCE_MATRIX_H

#include "tests/conformance/rig.h"

struct matrix {
    struct weight_format format;
    int32_t n_tiles, n_columns;
    uint8_t *data, *scales;
    float *values; /* [row][column] */
    float *bias;   /* or NULL */
};

/* Takes any weight format, and gives the values that its reference decoder finds. Rows have a
 * length near 1. */
struct matrix matrix_make(struct arena *arena, struct weight_format format, int32_t n_tiles,
                          int32_t n_columns, bool has_bias);

/* A weight of these runs of tiles end to end, each loaded on its own as a model's parts are. */
struct weight matrix_load(struct rig *rig, const struct matrix *matrix, const struct range *runs,
                          int32_t n_runs);

#endif
