/* Cases for OP_ROUTE, OP_EXPERTS and OP_MIX, which run together: routed rows mean nothing alone.
 * A first OP_EXPERTS is held to OP_LINEAR's formula, and a second reads its result. */
#include <math.h>
#include <string.h>

#include "tests/conformance/linear.h"

enum { SEED_IN = 80, SEED_LOGITS, SEED_RESIDUAL };

struct experts_case {
    int32_t n_tokens, n_experts, n_chosen, n_columns, n_tiles;
    enum then then;
    bool among_chosen, has_second, on_outputs, has_no_norm, has_bias, stores;
    bool takes_all_formats; /* and not just our own */

    struct linear_problem first; /* with all the experts' tiles */
    struct matrix second;
    float *logits;
};

static const struct experts_case cases[] = {
    {1, 8, 2, 130, 3, THEN_SWIGLU, true},
    {1, 128, 8, 64, 1, THEN_STORE, false, .on_outputs = true},
    {5, 3, 3, 577, 2, THEN_STORE, false},
    {70, 5, 2, 65, 2, THEN_SWIGLU, true},
    {19, 40, 1, 6, 9, THEN_STORE, false, .stores = true},
    {37, 6, 2, 63, 5, THEN_SWIGLU, true, true},
    {150, 3, 2, 70, 1, THEN_SWIGLU, false, true, .has_no_norm = true},
    {2, 8, 2, 130, 3, THEN_GEGLU, true, .stores = true},
    {41, 3, 2, 70, 2, THEN_GEGLU, false, .has_no_norm = true},
    {9, 260, 32, 6, 1, THEN_STORE, false, .has_no_norm = true},
    {1, 5, 2, 577, 2, THEN_CLAMPED_SWIGLU, true, .has_bias = true, .takes_all_formats = true},
    {40, 3, 2, 130, 2, THEN_CLAMPED_SWIGLU, true, .has_no_norm = true, .has_bias = true,
     .takes_all_formats = true},
    {23, 4, 2, 70, 2, THEN_CLAMPED_SWIGLU, true, true, .has_bias = true},
};

static int32_t tiles_an_expert(const struct experts_case *c)
{
    return c->n_tiles << then_is_gated(c->then);
}

/* Some tokens have tied logits, and expert 1 of many is never wanted. */
static void complete(struct experts_case *c, struct arena *arena, struct weight_format format)
{
    int32_t n_out = c->n_tiles * TILE_ROWS;
    c->first = (struct linear_problem){
        .then = c->then,
        .limit = CASE_LIMIT,
        .n_tokens = c->n_tokens,
        .n_out = n_out,
        .w = matrix_make(arena, format, c->n_experts * tiles_an_expert(c), c->n_columns,
                         c->has_bias),
        .in = arena_take(arena, (size_t)c->n_tokens * c->n_columns, sizeof(float)),
        .residual = arena_take(arena, (size_t)c->n_tokens * n_out, sizeof(float)),
        .norm = c->has_no_norm ? (struct norm_problem){.n = c->n_columns}
                               : norm_make(arena, NORM_RMS, c->n_columns, false)};
    c->second = matrix_make(arena, format, c->has_second ? c->n_experts * c->n_tiles : 0, n_out,
                            c->has_bias);
    c->logits = arena_take(arena, (size_t)c->n_tokens * c->n_experts, sizeof(float));
    for (int32_t i = 0; i < c->n_tokens * c->n_columns; i++)
        c->first.in[i] = random_bell(SEED_IN, 0, i);
    for (int32_t i = 0; i < c->n_tokens * n_out; i++)
        c->first.residual[i] = random_bell(SEED_RESIDUAL, 0, i);
    for (int32_t i = 0; i < c->n_tokens * c->n_experts; i++) {
        float x = random_bell(SEED_LOGITS, 0, i) - (i % c->n_experts == 1 ? 9.0F : 0);
        c->logits[i] = i / c->n_experts % 3 == 1 ? rintf(x) : x;
    }
}

static bool is_chosen(const struct experts_case *c, const float *logits, int32_t expert)
{
    int32_t n_ahead = 0;
    for (int32_t e = 0; e < c->n_experts; e++)
        n_ahead += logits[e] > logits[expert] || (logits[e] == logits[expert] && e < expert);
    return n_ahead < c->n_chosen;
}

static double weight_of(const struct experts_case *c, int32_t token, int32_t expert)
{
    const float *logits = c->logits + token * c->n_experts;
    double total = 0;
    for (int32_t e = 0; e < c->n_experts; e++)
        total += !c->among_chosen || is_chosen(c, logits, e) ? exp((double)logits[e]) : 0;
    return is_chosen(c, logits, expert) ? exp((double)logits[expert]) / total : 0;
}

/* The second linear rounds inputs that are themselves inexact, so its bound is loose: each may be
 * off by a hundredth of the largest. Those errors add in quadrature. */
static struct expected second_linear(const struct experts_case *c, int32_t row,
                                     const struct expected *x)
{
    double sum = c->has_bias ? c->second.bias[row] : 0, largest = 0, squares = 0;
    for (int32_t i = 0; i < c->second.n_columns; i++) {
        double weight = c->second.values[row * c->second.n_columns + i];
        sum += weight * x[i].value;
        squares += weight * weight;
        largest = fmax(largest, fabs(x[i].value));
    }
    return (struct expected){sum, 0.02 * largest * sqrt(squares) + WOBBLE * fabs(sum)};
}

static struct expected *formula(struct arena *arena, const struct experts_case *c)
{
    int32_t n_out = c->first.n_out;
    struct expected *result = arena_take(arena, (size_t)c->n_tokens * n_out, sizeof *result);
    for (int32_t i = 0; i < c->n_tokens * n_out; i++)
        result[i] = (struct expected){c->stores ? 0 : c->first.residual[i], WOBBLE};
    for (int32_t e = 0; e < c->n_experts; e++) {
        struct linear_problem expert = c->first;
        expert.w.values += e * tiles_an_expert(c) * TILE_ROWS * c->n_columns;
        if (c->has_bias)
            expert.w.bias += e * tiles_an_expert(c) * TILE_ROWS;
        const struct expected *rows = linear_formula(arena, &expert);
        for (int32_t token = 0; token < c->n_tokens; token++, rows += n_out) {
            double weight = weight_of(c, token, e);
            for (int32_t i = 0; i < n_out; i++) {
                struct expected y = c->has_second ? second_linear(c, e * n_out + i, rows) : rows[i];
                result[token * n_out + i].value += weight * y.value;
                result[token * n_out + i].tolerance +=
                    weight * (y.tolerance + WOBBLE * fabs(y.value));
            }
        }
    }
    return result;
}

static struct tensor record_experts(struct program *program, struct rig *rig, struct experts op,
                                    const struct matrix *m, int32_t n_out)
{
    int32_t n_rows = program->largest.n_outputs * op.routing.n_chosen;
    struct sheet out = sheet_open(rig, SHEET_IN, n_rows, n_out);
    sheet_write(rig, &out);
    op.linear.out = out.tensor;
    op.linear.w = matrix_load(rig, m, &(struct range){0, m->n_tiles}, 1);
    op.linear.w.n_tiles /= op.routing.n_experts;
    op_experts(program, op);
    return out.tensor;
}

static struct sheet sheet_of(struct rig *rig, enum sentinel sentinel, const float *values,
                             struct range tokens, int32_t n_columns)
{
    struct sheet sheet = sheet_open(rig, sentinel, range_size(tokens) + 1, n_columns);
    for (int32_t t = tokens.begin; t < tokens.end; t++)
        memcpy(sheet_row(&sheet, t - tokens.begin), values + t * n_columns,
               (size_t)n_columns * sizeof *values);
    sheet_write(rig, &sheet);
    return sheet;
}

static void apply(float *result, struct rig *rig, const struct experts_case *c, struct range tokens)
{
    int32_t n = range_size(tokens), n_out = c->first.n_out;
    struct sheet in = sheet_of(rig, SHEET_IN, c->first.in, tokens, c->n_columns);
    struct sheet logits = sheet_of(rig, SHEET_IN, c->logits, tokens, c->n_experts);
    struct sheet out = sheet_of(rig, SHEET_OUT, c->first.residual, tokens, n_out);
    struct routing routing = {c->n_experts, c->n_chosen};
    rig->ok = rig->ok && backend_alloc_routing(rig->backend, &routing, c->n_experts, c->n_chosen,
                                               n + 1, &rig->err);

    struct program program =
        plain_program(c->on_outputs ? ROWS_OUTPUTS : ROWS_TOKENS, n + 1, n + 1);
    op_route(&program, (struct route){routing, logits.tensor, c->among_chosen});
    struct linear first = {.in = in.tensor,
                           .norm = norm_load(rig, &c->first.norm),
                           .then = c->then,
                           .limit = c->first.limit};
    struct tensor rows =
        record_experts(&program, rig, (struct experts){first, routing, true}, &c->first.w, n_out);
    if (c->has_second)
        rows = record_experts(&program, rig, (struct experts){{.in = rows}, routing}, &c->second,
                              n_out);
    op_mix(&program, (struct mix){out.tensor, rows, n_out, routing, c->stores});
    rig_run(rig, rig_compile(rig, &program),
            c->on_outputs ? rig_plain_step(rig, n + 1, n) : rig_plain_step(rig, n, n / 2));
    sheet_collect(result, rig, &out, n, (struct range){0, n_out});
}

static void run(float *result, struct rig *rig, const void *problem)
{
    const struct experts_case *c = problem;
    apply(result, rig, c, (struct range){0, c->n_tokens});
}

static void vary(const float *whole, struct rig *rig, const void *problem)
{
    const struct experts_case *c = problem;
    int32_t n_out = c->first.n_out;
    for (int32_t n = 1; n < min_i32(c->n_tokens, 10); n += 8) {
        int32_t first = c->n_tokens - n;
        float *part = arena_take(&rig->arena, (size_t)n * n_out, sizeof *part);
        apply(part, rig, c, (struct range){first, c->n_tokens});
        rig_expect_bits(rig, part, whole + first * n_out, n * n_out, "a batch of %d changed", n);
    }
}

void experts_cases(struct suite *suite)
{
    for (int32_t i = 0; i < N_FORMAT_SAMPLES * COUNT_OF(cases); i++) {
        const struct format_sample *sample = &format_samples[i / COUNT_OF(cases)];
        struct experts_case c = cases[i % COUNT_OF(cases)];
        if ((!weight_format_is_own(sample->format) && !c.takes_all_formats) ||
            !suite_admits(suite, "experts/%s/%s=%d/chosen=%d-of-%d/tiles=%d/columns=%d/%s%s",
                          sample->label, c.on_outputs ? "outputs" : "tokens", c.n_tokens,
                          c.n_chosen, c.n_experts, c.n_tiles, c.n_columns, then_name(c.then),
                          c.has_second ? "/twice" : ""))
            continue;
        complete(&c, &suite->arena, sample->format);
        suite_try(suite, &(struct trial){&c, c.n_tokens, c.first.n_out, formula(&suite->arena, &c),
                                         .same_bits_on_gpu =
                                             dtype_takes_int8(sample->format.type) && c.has_no_norm,
                                         .run = run, .vary = vary,
                                         .has_variants = c.n_tokens == 5 || c.has_second});
    }
}
