/* One case of OP_LINEAR, with its inputs. */
#ifndef TRELLIS_TESTS_CONFORMANCE_LINEAR_H
#define TRELLIS_TESTS_CONFORMANCE_LINEAR_H

#include "tests/conformance/matrix.h"
#include "tests/conformance/suite.h"

#define LINEAR_NORM_EPS 1e-5F

struct linear_problem {
    enum then then;
    enum op_rows rows;
    int32_t n_tokens, n_out; /* n_out counts the result's columns */
    struct matrix w;
    float *in, *residual; /* [token][column] */
    float *gain;          /* or NULL */
};

/* [token][n_out] */
struct expected *linear_formula(struct arena *arena, const struct linear_problem *p);

#endif
