#include "kernels/op_profile.h"

#include <math.h>

#include "base/clock.h"

const char *phase_name(enum phase phase)
{
    static const char *const names[N_PHASES] = {"prefill", "decode", "denoise"};
    return names[phase];
}

const char *op_group_name(int32_t group)
{
    static const char *const labels[] = {"qkv", "out", "gate/up", "down", "router", "head"};
    return group < N_OP_KINDS ? op_name(group) : labels[group - N_OP_KINDS];
}

double phase_outside_seconds(const struct phase_profile *p)
{
    double seconds = p->seconds;
    for (int32_t group = 0; group < N_OP_GROUPS; group++)
        seconds -= p->groups[group].seconds;
    return fmax(seconds, 0);
}

double phase_communication_seconds(const struct phase_profile *p, bool leads)
{
    return p->groups[OP_GATHER].seconds + p->groups[OP_SEND].seconds + p->groups[OP_RECV].seconds +
           (leads ? 0 : phase_outside_seconds(p));
}

void op_profile_start(struct op_profile *p, enum phase phase)
{
    p->follows_steps = phase == PHASE_BY_STEP;
    p->phase = p->follows_steps ? PHASE_PREFILL : phase;
    p->since_s = clock_seconds();
}

void op_profile_stop(struct op_profile *p)
{
    double now_s = clock_seconds();
    p->phases[p->phase].seconds += now_s - p->since_s;
    p->since_s = now_s;
}

/* A step with no tokens makes the logits of the one before. */
void op_profile_begin_step(struct op_profile *p, const struct step *step)
{
    if (step->n_tokens == 0)
        return;
    if (p->follows_steps) {
        op_profile_stop(p);
        bool continues =
            step_seqs(step)->first_position > 0 && (step_decodes(step) || p->phase == PHASE_DECODE);
        p->phase = continues ? PHASE_DECODE : PHASE_PREFILL;
    }
    p->phases[p->phase].n_steps++;
    p->phases[p->phase].n_tokens += step->n_tokens;
}

static int32_t group_of(const struct op *op)
{
    bool has_label = op->kind == OP_LINEAR && op->linear.label != LABEL_NONE;
    return has_label ? N_OP_KINDS + (int32_t)op->linear.label - LABEL_QKV : (int32_t)op->kind;
}

void op_profile_add_ops(struct op_profile *p, const struct program *program,
                        const struct step *step, const double *seconds, struct cost_basis basis)
{
    for (int32_t i = 0; i < program->n_ops; i++) {
        if (op_count_rows(&program->ops[i], step) == 0)
            continue;
        struct op_cost cost = op_cost(&program->ops[i], step, basis);
        struct op_tally *tally = &p->phases[p->phase].groups[group_of(&program->ops[i])];
        tally->n_calls++;
        tally->seconds += seconds[i];
        tally->bytes += cost.weight_bytes + cost.cache_bytes + cost.exchanged_bytes;
        tally->multiply_adds[cost.arithmetic] += cost.multiply_adds;
    }
}
