/* One case of OP_LINEAR, with its inputs. */
#ifndef TRELLIS_TESTS_CONFORMANCE_LINEAR_H
#define TRELLIS_TESTS_CONFORMANCE_LINEAR_H

#include "tests/conformance/matrix.h"
#include "tests/conformance/norm.h"

/* The limit of a clamped activation, which about half of the sums pass. */
#define CASE_LIMIT 0.7F

struct linear_problem {
    enum then then;
    float limit;
    enum op_rows rows;
    int32_t n_tokens, n_out; /* n_out counts the result's columns */
    struct matrix w;
    float *in, *residual; /* [token][column] */
    float *gate;          /* or NULL */
    struct norm_problem norm;
};

const char *then_name(enum then then);

/* [token][n_out] */
struct expected *linear_formula(struct arena *arena, const struct linear_problem *p);

#endif
