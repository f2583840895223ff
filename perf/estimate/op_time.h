/* How long one op takes on the described hardware. docs/internals/estimates.md has the model. */
#ifndef TRELLIS_PERF_ESTIMATE_OP_TIME_H
#define TRELLIS_PERF_ESTIMATE_OP_TIME_H

#include "perf/hardware/hardware.h"

/* The hardware's speeds for one of n_busy ranks that work at once, n_busy_here of them on its host.
 */
struct hardware hardware_when_busy(const struct hardware *h, int32_t n_busy, int32_t n_busy_here);

/* The ranks of a stage, or of two neighbouring stages. */
struct spread {
    int32_t n_hosts;
    int32_t n_together; /* of a stage's ranks, on one host */
};

/* These three take ops whose tables the host can read. The first is for any op that stays on its
 * rank, and the last for a send together with its receive. */
double op_seconds(const struct hardware *h, const struct op *op, const struct step *step);
double gather_seconds(const struct hardware *h, const struct op *op, const struct step *step,
                      struct spread spread);
double send_seconds(const struct hardware *h, const struct op *op, const struct step *step,
                    struct spread spread);

#endif
