/* The flow sampler: integrates dz/dt = f(z, t) from noise at t = 0 to data at t = 1, in f32.
 *
 * A pure state machine. It names a point, its caller evaluates the model there, and it advances. So
 * every rank can keep a copy, and a run can be saved between any two evaluations. */
#ifndef TRELLIS_DIT_FLOW_H
#define TRELLIS_DIT_FLOW_H

#include <stdint.h>

#include "base/error.h"

struct flow_settings {
    bool is_heun;     /* or else Euler's method */
    double power;     /* A in t = 1 - (1 - i / (n_points - 1))^A; 0 for a uniform grid */
    int32_t n_points; /* of the grid, at least 2 */
    float t_start;    /* of a uniform grid */
    float cfg_scale;
};

/* Sets is_heun and power from "euler", "heun" or "heun_A". */
MUST_CHECK bool flow_parse_method(struct flow_settings *settings, const char *name,
                                  struct error *err);

static inline bool flow_is_guided(const struct flow_settings *settings)
{
    return settings->cfg_scale > 1;
}

static inline int32_t flow_count_evaluations(const struct flow_settings *settings)
{
    return (settings->n_points - 1) * (settings->is_heun ? 2 : 1);
}

struct flow {
    struct flow_settings settings;
    int64_t n_values;
    int32_t n_done; /* evaluations */
    float *z;       /* at the start of the present interval */
    float *slope;   /* f at z, for Heun's second evaluation */
};

static inline bool flow_is_finished(const struct flow *flow)
{
    return flow->n_done == flow_count_evaluations(&flow->settings);
}

/* Starts a flow, whose z the caller then fills with noise. */
void flow_open(struct flow *flow, const struct flow_settings *settings, int64_t n_values);
void flow_close(struct flow *flow);

/* Fills z and returns t, for the point of the next evaluation. */
float flow_next_point(float *z, const struct flow *flow);

/* Takes the velocities at flow_next_point(). `unconditional` is read only under guidance. */
void flow_advance(struct flow *flow, const float *conditional, const float *unconditional);

#endif
