/* Attention with one key, value or query that is not finite, or is too large for its cache. */
#include "tests/conformance/attention.h"

/* Counted from the first sequence's first position in the step. */
enum { TOKENS_BEFORE = 2 };

static bool reaches(const struct attention_problem *p, int32_t position, int32_t head)
{
    const struct overflow *o = p->overflow;
    if (o->role == QUERY)
        return position == o->position && head == o->unit;
    return unit_of(p, o->role, head / p->heads_per_kv) == o->unit && position >= o->position &&
           (!p->window || position - o->position < p->window);
}

static void check_token(const float *got, const float *healthy, struct rig *rig,
                        const struct attention_problem *p, int32_t token, const char *what)
{
    for (int32_t head = p->q_heads.begin; head < p->q_heads.end; head++) {
        int32_t at = (token * range_size(p->q_heads) + head - p->q_heads.begin) * p->out_dim;
        if (token >= range_size(p->seqs[0]) || !reaches(p, p->seqs[0].begin + token, head)) {
            rig_expect_bits(rig, got + at, healthy + at, p->out_dim, "%s changed token %d, head %d",
                            what, token, head);
            continue;
        }
        for (int32_t i = 0; i < unit_width(p, VALUE, unit_of(p, VALUE, head / p->heads_per_kv));
             i++)
            if (!isnan(got[at + i]))
                rig_fail(rig, "%s gave token %d, head %d the number %g", what, token, head,
                         got[at + i]);
    }
}

/* The value goes into the last channel of the last unit, far from where a mark lies. */
static void try_one(const float *healthy, struct rig *rig, struct attention_problem p,
                    enum role role, float value, int32_t chunk_tokens)
{
    static const char *const names[] = {"query", "key", "value"};
    int32_t last = p.q_heads.end - 1;
    int32_t unit = role == QUERY ? last : unit_of(&p, role, last / p.heads_per_kv);
    struct overflow overflow = {role, p.seqs[0].begin + TOKENS_BEFORE, unit,
                                unit_width(&p, role, unit) - 1, value};
    p.overflow = &overflow;
    size_t n = (size_t)p.n_tokens * (size_t)range_size(p.q_heads) * (size_t)p.out_dim;
    float *got = arena_take(&rig->arena, n, sizeof *got);
    attention_run(got, rig, &p, chunk_tokens);
    char what[64];
    snprintf(what, sizeof what, "a %s of %g in chunks of %d", names[role], value, chunk_tokens);
    for (int32_t token = 0; token < p.n_tokens; token++)
        check_token(got, healthy, rig, &p, token, what);
}

void attention_try_overflows(const float *healthy, struct rig *rig, const void *problem)
{
    const struct attention_problem *p = problem;
    /* The least value that overflows. A key is larger, so that it still does after any rotation. */
    float least = p->type == DTYPE_F16 ? 65520 : 0x1.FFp127F;
    float large = p->type == DTYPE_F16 ? 1e5F : INFINITY;
    try_one(healthy, rig, *p, VALUE, least, p->n_tokens);
    try_one(healthy, rig, *p, VALUE, NAN, 1);
    try_one(healthy, rig, *p, KEY, -large, p->n_tokens);
    try_one(healthy, rig, *p, KEY, large, 1);
    try_one(healthy, rig, *p, KEY, NAN, 3);
    try_one(healthy, rig, *p, QUERY, INFINITY, p->n_tokens);
    try_one(healthy, rig, *p, QUERY, -INFINITY, 1);
}
