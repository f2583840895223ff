/* How long one op takes on the described hardware. docs/internals/estimates.md has the model. */
#ifndef TRELLIS_PERF_ESTIMATE_OP_TIME_H
#define TRELLIS_PERF_ESTIMATE_OP_TIME_H

#include "perf/hardware/hardware.h"

/* A rank's speeds while n_busy ranks work at once, n_busy_here of them on its host. */
struct hardware hardware_when_busy(const struct hardware *h, int32_t n_busy, int32_t n_busy_here);

/* How the ranks of a stage, or of two neighbouring stages, lie across hosts. */
struct spread {
    int32_t n_hosts;
    int32_t n_together; /* of a stage's ranks, on one host */
};

/* The host must be able to read the op's tables. op_seconds() is for any op that stays on its rank,
 * and send_seconds() is for a send together with its receive. */
double op_seconds(const struct hardware *h, const struct op *op, const struct step *step);
double gather_seconds(const struct hardware *h, const struct op *op, const struct step *step,
                      struct spread spread);
double send_seconds(const struct hardware *h, const struct op *op, const struct step *step,
                    struct spread spread);

#endif
