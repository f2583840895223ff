/* One case of OP_APPEND and OP_ATTEND, with its inputs. */
#ifndef TRELLIS_TESTS_CONFORMANCE_ATTENTION_H
#define TRELLIS_TESTS_CONFORMANCE_ATTENTION_H

#include "tests/conformance/suite.h"

enum { MAX_CASE_SEQS = 10 };
enum role { QUERY, KEY, VALUE };

struct attention_problem {
    enum dtype type;
    int32_t head_dim, heads_per_kv;
    struct range q_heads;
    struct range seqs[MAX_CASE_SEQS]; /* the step's positions; earlier ones are in the cache */
    bool is_varied;
    bool is_sharp; /* scores lie hundreds apart, so most probabilities underflow */

    int32_t n_seqs, n_tokens, n_pages;
    float *rope; /* for n_pages of positions */
};

static inline struct range kv_heads_of(const struct attention_problem *p, struct range q_heads)
{
    return (struct range){q_heads.begin / p->heads_per_kv,
                          (int32_t)ceil_div(q_heads.end, p->heads_per_kv)};
}

/* `column` counts from the model's first head. */
static inline float attention_input(const struct attention_problem *p, enum role role, int32_t seq,
                                    int32_t position, int32_t column)
{
    float size = role != QUERY ? 1 : p->is_sharp ? 40 : 1.5F;
    return size * random_bell(40 + 3 * (uint64_t)seq + role, position, column);
}

/* For fp8 they differ between keys and values, and run from saturating to mostly subnormal. */
static inline float attention_scale(const struct attention_problem *p, enum role role,
                                    int32_t kv_head)
{
    static const float scales[] = {0.011F, 0.37F, 0.005F, 70};
    return p->type == DTYPE_FP8 ? scales[(kv_head + (role == VALUE)) % COUNT_OF(scales)] : 1;
}

/* [token][q head][head_dim] */
struct expected *attention_formula(struct arena *arena, const struct attention_problem *p);

#endif
