/* Spends a budget of channels on the units of one side, keys or values. */
#ifndef TRELLIS_CALIBRATE_LOWRANK_ALLOT_H
#define TRELLIS_CALIBRATE_LOWRANK_ALLOT_H

#include <stdint.h>

struct allotment {
    int32_t n_layers, n_units; /* units in each layer */
    int32_t unit_heads, head_dim;
    double keep; /* the budget, as a share of all channels */

    /* [layer][unit][vector]: what each vector is worth, descending in a unit. NULL shares the
     * budget evenly. */
    const double *gains;
};

/* Writes [layer][unit]. Widths go in steps of an eighth of the head size, and each head gets one
 * step even if that passes the budget. A layer that gets its full width has zeros: it is dense. */
void allot_widths(int32_t *widths, const struct allotment *a);

#endif
