/* Cases for OP_ROUTE alone. A result has each token's weight for every expert, read back from the
 * routing: 0 for one that was not chosen. */
#include <math.h>
#include <string.h>

#include "tests/conformance/suite.h"

enum { SEED_LOGITS = 90, SEED_BIAS, SEED_FACTORS };

/* In a result, this stands for every weight of a token whose weights are all NaN. */
#define SPOILT (-1.0F)

struct route_case {
    int32_t n_tokens, n_experts, n_chosen;
    bool has_bias, has_factors;
    bool has_overflows; /* each odd token has one logit that is not finite */
    struct route op;
};

#define SIGMOID .scoring = ROUTE_SIGMOID
static const struct route_case cases[] = {
    {1, 256, 8, true, .op = {SIGMOID, .among_chosen = true, .n_parts = 3}},
    {35, 160, 8, true, .op = {SIGMOID, .among_chosen = true, .factor = 2.5F, .n_groups = 1}},
    {9, 256, 8, true, .op = {SIGMOID, .among_chosen = true, .n_groups = 8, .n_kept_groups = 4}},
    {34, 18, 3, true,
     .op = {SIGMOID, .n_groups = 6, .n_kept_groups = 1, .factor = 1.5F, .n_parts = 3}},
    {6, 1000, 32, .op = {SIGMOID, .n_groups = 100, .n_kept_groups = 40}},
    {7, 5, 5, .has_factors = true, .op = {SIGMOID}},
    {9, 128, 8, .has_factors = true, .op = {.among_chosen = true}},
    {5, 40, 4, .op = {.factor = 3, .n_parts = 3}},
    {8, 40, 2, .has_overflows = true},
    {8, 40, 2, .has_overflows = true, .op = {.among_chosen = true}},
    {8, 40, 2, true, .has_overflows = true, .op = {SIGMOID, .n_groups = 4, .n_kept_groups = 2}},
};

static bool overflows(const struct route_case *c, int32_t token)
{
    return c->has_overflows && token % 2 == 1;
}

/* Every third token has tied logits. Later parts are large enough to change the choice. */
static float part_of(const struct route_case *c, int32_t token, int32_t part, int32_t expert)
{
    const float faults[] = {NAN, INFINITY, -INFINITY};
    if (overflows(c, token) && expert == 5 * token)
        return faults[token / 2 % COUNT_OF(faults)];
    float x = random_bell(SEED_LOGITS, 3 * token + part, expert);
    return token % 3 == 1 ? rintf(x) : x;
}

static float bias_of(const struct route_case *c, int32_t expert)
{
    return c->has_bias ? rintf(random_bell(SEED_BIAS, 0, expert)) / 7 - 0.75F : 0;
}

static float factor_of(const struct route_case *c, int32_t expert)
{
    return c->has_factors ? 4 + random_bell(SEED_FACTORS, 0, expert) : 1;
}

static bool is_among_best(const double *scores, int32_t n, int32_t index, int32_t n_best)
{
    int32_t n_ahead = 0;
    for (int32_t i = 0; i < n; i++)
        n_ahead += scores[i] > scores[index] || (scores[i] == scores[index] && i < index);
    return n_ahead < n_best;
}

static void drop_groups(double *scores, const struct route_case *c)
{
    int32_t size = c->n_experts / c->op.n_groups;
    double sums[EXPERT_LIMIT] = {0};
    for (int32_t e = 0; e < c->n_experts; e++)
        sums[e / size] += is_among_best(scores + e / size * size, size, e % size, 2) * scores[e];
    for (int32_t e = 0; e < c->n_experts; e++)
        if (!is_among_best(sums, c->op.n_groups, e / size, c->op.n_kept_groups))
            scores[e] = -INFINITY;
}

/* A weight has the error of two exponentials of logits below 10, and of a sum. */
static void formula(struct expected *row, const struct route_case *c, int32_t token)
{
    bool is_softmax = c->op.scoring == ROUTE_SOFTMAX;
    double weights[EXPERT_LIMIT] = {0}, scores[EXPERT_LIMIT] = {0}, total = 0;
    for (int32_t e = 0; e < c->n_experts; e++) {
        double logit = 0;
        for (int32_t part = 0; part < max_i32(c->op.n_parts, 1); part++)
            logit += part_of(c, token, part, e);
        weights[e] = is_softmax ? exp(logit) : 1 / (1 + exp(-logit));
        scores[e] = weights[e] + bias_of(c, e);
    }
    if (c->op.n_groups > 1)
        drop_groups(scores, c);
    for (int32_t e = 0; e < c->n_experts; e++) {
        row[e].value = is_among_best(scores, c->n_experts, e, c->n_chosen) * weights[e];
        total += c->op.among_chosen ? row[e].value : weights[e];
    }
    double factor =
        (c->op.factor ? c->op.factor : 1) / (is_softmax || c->op.among_chosen ? total : 1);
    for (int32_t e = 0; e < c->n_experts; e++) {
        double weight = row[e].value * factor * factor_of(c, e);
        row[e] = overflows(c, token) ? (struct expected){SPOILT}
                                     : (struct expected){weight, 4e-6 * weight};
    }
}

static void *download(struct rig *rig, struct dev_ptr from, int32_t n, size_t size)
{
    void *to = arena_take(&rig->arena, (size_t)n, size);
    rig->ok = rig->ok && rig->backend->read(rig->backend, to, from, (size_t)n * size, &rig->err);
    return to;
}

/* Going through the rows in order must meet each token's choices in order. */
static void read_weights(float *result, struct rig *rig, const struct routing *r, int32_t n_tokens)
{
    int32_t n_rows = n_tokens * r->n_chosen;
    const struct expert_choice *choices = download(rig, r->choices, n_rows, sizeof *choices);
    const int32_t *starts = download(rig, r->starts, r->n_experts + 1, sizeof *starts);
    const int32_t *tokens = download(rig, r->tokens, n_rows, sizeof *tokens);
    int32_t *n_met = arena_take(&rig->arena, (size_t)n_tokens, sizeof *n_met);
    memset(result, 0, (size_t)n_tokens * r->n_experts * sizeof *result);
    if (rig->ok && (starts[0] != 0 || starts[r->n_experts] != n_rows))
        rig_fail(rig, "the rows run from %d to %d", starts[0], starts[r->n_experts]);
    for (int32_t row = 0, e = 0; rig->ok && row < n_rows; row++) {
        while (starts[e + 1] <= row)
            e++;
        int32_t t = tokens[row];
        if (t < 0 || t >= n_tokens || (row > starts[e] && tokens[row - 1] >= t) ||
            n_met[t] == r->n_chosen || choices[t * r->n_chosen + n_met[t]].row != row)
            rig_fail(rig, "row %d, of token %d and expert %d, is out of place", row, t, e);
        else
            result[t * r->n_experts + e] = choices[t * r->n_chosen + n_met[t]++].weight;
    }
    for (int32_t t = 0; t < n_tokens; t++) {
        int32_t n_nans = 0;
        for (int32_t i = 0; i < r->n_chosen; i++)
            n_nans += isnan(choices[t * r->n_chosen + i].weight) != 0;
        for (int32_t e = 0; n_nans == r->n_chosen && e < r->n_experts; e++)
            result[t * r->n_experts + e] = SPOILT;
    }
}

static struct dev_ptr upload_each(struct rig *rig, const struct route_case *c,
                                  float (*value_of)(const struct route_case *c, int32_t expert))
{
    float values[EXPERT_LIMIT];
    for (int32_t e = 0; e < c->n_experts; e++)
        values[e] = value_of(c, e);
    return rig_upload(rig, values, (size_t)c->n_experts * sizeof *values);
}

static void apply(float *result, struct rig *rig, const struct route_case *c, struct range tokens)
{
    int32_t n = range_size(tokens), n_parts = max_i32(c->op.n_parts, 1);
    int32_t part_columns = (int32_t)round_up(c->n_experts, TILE_ROWS);
    struct sheet logits = sheet_open(rig, SHEET_IN, n + 1, n_parts * part_columns);
    for (int32_t t = 0; t < n; t++)
        for (int32_t part = 0; part < n_parts; part++)
            for (int32_t e = 0; e < c->n_experts; e++)
                sheet_row(&logits, t)[part * part_columns + e] =
                    part_of(c, tokens.begin + t, part, e);
    sheet_write(rig, &logits);

    struct route op = c->op;
    op.logits = logits.tensor;
    op.routing = (struct routing){c->n_experts, c->n_chosen};
    if (c->has_bias)
        op.bias = upload_each(rig, c, bias_of);
    if (c->has_factors)
        op.expert_factors = upload_each(rig, c, factor_of);
    rig->ok = rig->ok && backend_alloc_routing(rig->backend, &op.routing, c->n_experts, c->n_chosen,
                                               n + 1, &rig->err);
    struct program program = plain_program(ROWS_TOKENS, n + 1, 0);
    op_route(&program, op);
    rig_run(rig, rig_compile(rig, &program), rig_plain_step(rig, n, 0));
    read_weights(result, rig, &op.routing, n);
}

static void run(float *result, struct rig *rig, const void *problem)
{
    const struct route_case *c = problem;
    apply(result, rig, c, (struct range){0, c->n_tokens});
}

static void vary(const float *whole, struct rig *rig, const void *problem)
{
    const struct route_case *c = problem;
    float last[EXPERT_LIMIT];
    apply(last, rig, c, (struct range){c->n_tokens - 1, c->n_tokens});
    rig_expect_bits(rig, last, whole + (c->n_tokens - 1) * c->n_experts, c->n_experts,
                    "a batch of 1 changed");
}

void route_cases(struct suite *suite)
{
    for (const struct route_case *c = cases; c < cases + COUNT_OF(cases); c++) {
        if (!suite_admits(suite, "route/%s/tokens=%d/chosen=%d-of-%d/groups=%d%s%s",
                          c->op.scoring == ROUTE_SIGMOID ? "sigmoid" : "softmax", c->n_tokens,
                          c->n_chosen, c->n_experts, max_i32(c->op.n_groups, 1),
                          c->op.among_chosen ? "/among" : "", c->has_overflows ? "/overflows" : ""))
            continue;
        struct expected *expected =
            arena_take(&suite->arena, (size_t)c->n_tokens * c->n_experts, sizeof *expected);
        for (int32_t t = 0; t < c->n_tokens; t++)
            formula(expected + t * c->n_experts, c, t);
        suite_try(suite, &(struct trial){c, c->n_tokens, c->n_experts, expected,
                                         .same_bits_on_gpu = true, .run = run, .vary = vary});
    }
}
