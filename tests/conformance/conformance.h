/* The op conformance suite: every op that stays on one rank, on any back end, at awkward sizes.
 *
 * A case gives each back end the same inputs, through struct backend alone, and checks that
 *   - every result is within a derived tolerance of a formula in double precision;
 *   - it has the reference's bits, where the mode asks for them, and every subject has the same;
 *   - nothing around it was written, and the NaN around the inputs was not used;
 *   - it keeps its bits when the batch, the chunks or the neighbouring rows and heads change.
 *
 * It needs base/, kernels/op.c, backend.c and sample_program.c, and neither CUnit nor MPI. */
#ifndef TRELLIS_TESTS_CONFORMANCE_CONFORMANCE_H
#define TRELLIS_TESTS_CONFORMANCE_CONFORMANCE_H

#include <stdio.h>

#include "kernels/backend.h"

enum conformance_mode {
    CONFORMANCE_SAME_BITS,
    CONFORMANCE_GPU, /* same bits only for the ops that docs/internals/cuda.md lists */
};

struct conformance {
    struct backend *reference; /* the portable CPU back end */
    struct backend *const *subjects;
    int32_t n_subjects;
    enum conformance_mode mode;
    const char *filter; /* only cases whose name contains this, such as "linear/int8"; or NULL */
    FILE *log;          /* a line for each case, with its worst error, and one for each failure */

    /* Hooks around each case, set together or not at all. begin_case() may pass a case over. */
    bool (*begin_case)(const char *name);
    void (*end_case)(bool passed);

    /* If set, products run again on the first subject after each call, with an index from 0, until
     * one returns false. It changes how the subject will compile them, which must change no bit. */
    bool (*next_variant)(struct backend *subject, int32_t index);
};

struct conformance_tally {
    int32_t n_cases, n_failed;
};

/* Takes about 100 MiB from each back end, and leaves them holding executables whose programs are
 * gone. After an error from a back end, its remaining cases are still tried. */
struct conformance_tally conformance_run(const struct conformance *conformance);

#endif
