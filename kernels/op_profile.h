/* Where a rank's time goes. While a back end's `profile` is set, it adds each op that it runs. */
#ifndef TRELLIS_KERNELS_OP_PROFILE_H
#define TRELLIS_KERNELS_OP_PROFILE_H

#include "kernels/op_cost.h"

/* Under PHASE_BY_STEP, a step in which every sequence has one token is decode, and any other
 * prefill. */
enum phase { PHASE_PREFILL, PHASE_DECODE, PHASE_DENOISE, N_PHASES, PHASE_BY_STEP = N_PHASES };

const char *phase_name(enum phase phase);

/* There is a group for each enum op_kind, and then one for each label that a linear may have. */
enum { N_OP_KINDS = OP_RECV + 1, N_OP_GROUPS = N_OP_KINDS + N_LABELS - LABEL_QKV };

const char *op_group_name(int32_t group);

static inline bool op_group_communicates(int32_t group)
{
    return group == OP_GATHER || group == OP_SEND || group == OP_RECV;
}

struct op_tally {
    int64_t n_calls;
    double seconds;
    double bytes; /* of weights and cache, or of messages */
    double multiply_adds[N_ARITHMETICS];
};

/* Plain data, so that ranks can send theirs. The time after a step belongs to that step's phase. */
struct phase_profile {
    double seconds; /* by the host's clock, the time between ops included */
    int64_t n_steps, n_tokens;
    struct op_tally groups[N_OP_GROUPS];
};

double phase_outside_seconds(const struct phase_profile *p);

/* The time in exchanges, waits for other ranks included. Outside its ops, a rank that does not lead
 * only awaits a step. */
double phase_communication_seconds(const struct phase_profile *p, bool leads);

/* A zeroed profile is empty and ready. */
struct op_profile {
    struct phase_profile phases[N_PHASES];
    bool follows_steps;
    enum phase phase;
    double since_s;
};

/* Each stretch of time from a start to a stop is added to the profile. */
void op_profile_start(struct op_profile *p, enum phase phase);
void op_profile_stop(struct op_profile *p);

/* For back ends, before and after a step. `seconds` [op] is read for the ops that had rows. */
void op_profile_begin_step(struct op_profile *p, const struct step *step);
void op_profile_add_ops(struct op_profile *p, const struct program *program,
                        const struct step *step, const double *seconds, struct cost_basis basis);

#endif
