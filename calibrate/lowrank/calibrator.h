/* Finds low-rank factors and widths for a model's keys and values, from its own activations and
 * with no training. docs/internals/low-rank-method.md has the method.
 *
 * A unit's statistics are gathered in one order, on the ranks that hold its heads, so the result
 * does not depend on the layout. All calls but calibrator_close() are collective over the job. */
#ifndef TRELLIS_CALIBRATE_LOWRANK_CALIBRATOR_H
#define TRELLIS_CALIBRATE_LOWRANK_CALIBRATOR_H

#include "calibrate/lowrank/basis.h"
#include "calibrate/lowrank/moments.h"
#include "calibrate/lowrank/readers.h"

struct calibration_goal {
    double keep[2]; /* by side; 1 leaves it dense */
    int32_t value_group;
    bool plain_svd;
    bool has_widths; /* a profile gives the widths, and `keep` is unused */
};

/* One layer's keys, or its values. */
struct reduction {
    int32_t n_units, unit_heads; /* no units if it stays dense */
    int32_t n;                   /* values in a unit */
    struct range held;           /* the units that this rank works on */
    struct moments *moments;     /* [unit] */
    struct basis *bases;         /* [unit] */
    double *gains;               /* [unit][vector] */
};

struct calibrator {
    struct layer_hooks *hooks;
    struct calibration_goal goal;
    struct reduction (*layers)[2];
    struct readers *readers; /* [layer][KV head] */
    struct basis *bases;     /* [layer][side][unit], as kv_factors_write() takes them */
    int32_t *widths;         /* [side][layer][unit], with room for a unit of each head on a side */
    double *gains;           /* [side][layer][unit][vector] */
    struct arena arena;
};

/* A reduction's widths, whose first is 0 if it is dense. */
int32_t *calibrator_widths(const struct calibrator *c, int32_t layer, enum kv_side side);

/* Only rank 0's `goal` counts, and the widths of its `profile` if the goal has widths. Borrows the
 * hooks. */
MUST_CHECK bool calibrator_open(struct calibrator *c, struct layer_hooks *hooks,
                                const struct calibration_goal *goal,
                                const struct kv_profile *profile, struct error *err);

/* Runs the text, and gathers its statistics. */
void calibrator_observe(struct calibrator *c, const struct windows *text);

/* Afterwards every rank has the widths, and rank 0 has the basis of every unit. */
MUST_CHECK bool calibrator_solve(struct calibrator *c, const struct windows *text,
                                 struct error *err);

/* Narrows each reduction alone, and scales its gains so that the dropped ones add up to the KL
 * divergence that this caused. Only rank 0's gains are right afterwards. A part of solving. */
void calibrator_weigh_gains(struct calibrator *c, const struct windows *text);

void calibrator_close(struct calibrator *c);

#endif
