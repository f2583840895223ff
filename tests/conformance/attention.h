/* One case of OP_APPEND and OP_ATTEND, with its inputs. */
#ifndef TRELLIS_TESTS_CONFORMANCE_ATTENTION_H
#define TRELLIS_TESTS_CONFORMANCE_ATTENTION_H

#include <math.h>

#include "tests/conformance/suite.h"

enum { MAX_CASE_SEQS = 10 };
enum role { QUERY, KEY, VALUE };

/* Unit i has widths[i % 3]. */
struct latent_problem {
    int32_t widths[3]; /* or zeros, for a dense stream */
    int32_t heads_per_unit, top_bits, bottom_bits;
};

/* One number of the first sequence's inputs that is replaced. */
struct overflow {
    enum role role;
    int32_t position, unit, channel;
    float value;
};

struct attention_problem {
    enum dtype type; /* of the keys, and of the values unless value_type is set */
    int32_t head_dim, heads_per_kv;
    struct range q_heads;
    struct range seqs[MAX_CASE_SEQS]; /* the step's positions; earlier ones are in the cache */
    bool is_varied;
    bool is_sharp; /* scores lie hundreds apart, so most probabilities underflow */
    bool has_no_rope;
    int32_t n_keys, window;      /* as in struct attention; with n_keys the step appends nothing */
    int32_t value_dim, rope_dim; /* 0 stands for head_dim */
    bool has_query_factors, has_sinks;
    bool is_windowed; /* as in struct kv_stream */
    enum dtype value_type;
    struct latent_problem latents[3]; /* by role */
    bool has_exponents;               /* in each dense fp8 stream */

    /* The scales are far above the keys and values, and some queries are zero. If is_sharp, a few
     * values are as large as their scale. */
    bool has_far_values;
    bool tries_overflows;
    const struct overflow *overflow; /* or NULL */

    int32_t n_seqs, n_tokens, n_pages;
    int32_t out_dim; /* the result has these columns a head, and the unwritten hold SHEET_OUT */
    float *rope;     /* for n_pages of positions */
};

static inline struct range kv_heads_of(const struct attention_problem *p, struct range q_heads)
{
    return (struct range){q_heads.begin / p->heads_per_kv,
                          (int32_t)ceil_div(q_heads.end, p->heads_per_kv)};
}

static inline enum dtype role_type(const struct attention_problem *p, enum role role)
{
    return role == VALUE && p->value_type != DTYPE_F32 ? p->value_type : p->type;
}

static inline bool is_latent(const struct attention_problem *p, enum role role)
{
    return p->latents[role].widths[0] > 0;
}

static inline int32_t unit_of(const struct attention_problem *p, enum role role, int32_t head)
{
    return head / max_i32(p->latents[role].heads_per_unit, 1);
}

static inline int32_t role_dim(const struct attention_problem *p, enum role role)
{
    return role == VALUE && p->value_dim ? p->value_dim : p->head_dim;
}

static inline int32_t turned_dim(const struct attention_problem *p)
{
    return p->rope_dim ? p->rope_dim : p->head_dim;
}

static inline int32_t unit_width(const struct attention_problem *p, enum role role, int32_t unit)
{
    return is_latent(p, role) ? p->latents[role].widths[unit % 3] : role_dim(p, role);
}

static inline int32_t unit_top(const struct attention_problem *p, enum role role, int32_t unit)
{
    return role_type(p, role) == DTYPE_MIXED ? unit_width(p, role, unit) / 4 : 0;
}

static inline bool has_exponents(const struct attention_problem *p, enum role role)
{
    return p->has_exponents && role != QUERY && role_type(p, role) == DTYPE_FP8 &&
           !is_latent(p, role);
}

/* The positions that a sequence has in the cache once the step has run. */
static inline int32_t cached_positions(const struct attention_problem *p, int32_t seq)
{
    return p->n_keys ? p->n_keys : p->seqs[seq].end;
}

/* Number i of a unit, which counts from the model's first. */
static inline float attention_input(const struct attention_problem *p, enum role role, int32_t seq,
                                    int32_t position, int32_t unit, int32_t i)
{
    float size = role != QUERY ? 1 : p->is_sharp ? 40 : 1.5F;
    if ((role_type(p, role) == DTYPE_MIXED || p->has_exponents) && role != QUERY &&
        position % 29 == 7)
        return 0;
    if (p->has_far_values && role == QUERY && position % 29 == 9)
        return 0;
    /* Neighbours differ in size, and the sides are far from each other's range. */
    if (has_exponents(p, role))
        size = ldexpf(size, position % 5 - 3 + (role == VALUE && unit % 2 ? 12 : 0));
    if (p->has_far_values && p->is_sharp && role == VALUE && position % 37 == 5)
        size *= 0x1p45F;
    if (has_exponents(p, KEY) && role != VALUE)
        size = ldexpf(size, role == KEY ? -20 : 20);
    return size * random_bell(40 + 3 * (uint64_t)seq + role, position,
                              unit * (is_latent(p, role) ? 4096 : role_dim(p, role)) + i);
}

/* fp8 scales differ between keys and values, and run from saturating to mostly subnormal. */
static inline float attention_scale(const struct attention_problem *p, enum role role, int32_t unit)
{
    static const float scales[] = {0.011F, 0.37F, 0.005F, 70};
    if (p->has_far_values)
        return 0x1p45F;
    if (has_exponents(p, role) && unit % 3 == 0)
        return 1;
    return role_type(p, role) == DTYPE_FP8 ? scales[(unit + (role == VALUE)) % COUNT_OF(scales)]
                                           : 1;
}

static inline float query_factor(int32_t position)
{
    return 0.5F + (float)(position % 7) / 5;
}

/* Most take a good share of the softmax. One in five takes nothing, and one in five everything. */
static inline float sink_logit(int32_t head)
{
    return head % 5 == 3 ? -300 : head % 5 == 4 ? 300 : 4 + random_bell(72, head, 0);
}

static inline enum dtype lift_type(const struct attention_problem *p)
{
    return p->type == DTYPE_F16 ? DTYPE_F16 : DTYPE_BF16;
}

/* Rebuilt keys are about as large as dense ones. */
static inline float key_lift(const struct attention_problem *p, int32_t head, int32_t row,
                             int32_t i)
{
    float x = random_bell(70, head * p->head_dim + row, i) / sqrtf((float)unit_width(p, KEY, head));
    return rounded_to(lift_type(p), x);
}

static inline float key_mean(int32_t head, int32_t row)
{
    return random_bell(71, head, row) / 2;
}

extern const struct attention_problem attention_problems[];
extern const int32_t n_attention_problems;

/* A stream for these KV heads, and where its units lie in a row of inputs. */
struct loaded_stream {
    struct kv_stream stream;
    struct range units;
    struct kv_unit *layout;
    int32_t n_columns;
};

struct loaded_stream attention_stream(struct rig *rig, const struct attention_problem *p,
                                      enum role role, struct range kv_heads);
void attention_load_lifts(struct attention *op, struct rig *rig, const struct attention_problem *p,
                          const struct loaded_stream *keys);

/* The problem's result, with each sequence in chunks of so many tokens. */
void attention_run(float *result, struct rig *rig, const struct attention_problem *p,
                   int32_t chunk_tokens);

/* Fails the rig unless each kind of overflow gives NaN to just the queries that it reaches, and
 * leaves the others with the bits of `healthy`. */
void attention_try_overflows(const float *healthy, struct rig *rig, const void *problem);

/* [token][q head][out_dim] */
struct expected *attention_formula(struct arena *arena, const struct attention_problem *p);

#endif
