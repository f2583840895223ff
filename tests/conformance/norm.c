/* Cases for OP_NORM and OP_SQUARES. */
#include "tests/conformance/norm.h"

#include <math.h>
#include <string.h>

enum { SEED_IN = 50, SEED_OFFSET, SEED_RESIDUAL, FIRST_COLUMN = 3 };
enum { BIAS = 1, OFFSET = 2, IN_PLACE = 4, FIXED = 8 /* runs on ROWS_FIXED */, ADDS = 16 };

struct norm_case {
    enum norm_kind kind;
    int32_t n_rows, n_columns, n_runs;
    unsigned flags;
    int32_t n_heads, head_dim; /* if set, the run is the start of a row of these, with squares */

    int32_t n_in; /* columns */
    struct norm_problem norm;
    float *in, *offset;
};

static const struct norm_case cases[] = {
    {NORM_RMS, 1, 2, 1},
    {NORM_RMS, 7, 128, 5, IN_PLACE},
    {NORM_RMS, 3, 512, 3, IN_PLACE},
    {NORM_RMS, 33, 6, 41, BIAS | FIXED},
    {NORM_RMS, 2, 4700, 1, OFFSET},
    {NORM_LAYER, 1, 1152, 1, IN_PLACE},
    {NORM_LAYER, 65, 65, 1, BIAS | OFFSET | IN_PLACE},
    {NORM_LAYER, 9, 513, 2, BIAS},
    {NORM_AFFINE, 5, 63, 3, BIAS},
    {NORM_RMS, 9, 1152, 1, IN_PLACE, 16, 72},
    {NORM_RMS, 34, 18, 1, 0, 7, 6},
    {NORM_RMS, 1, 256, 1, FIXED, 3, 256},
    {NORM_RMS, 1, 1152, 1, ADDS},
    {NORM_RMS, 5, 8300, 1, ADDS},
    {NORM_LAYER, 9, 65, 3, ADDS | BIAS | OFFSET},
    {NORM_RMS, 7, 18, 1, ADDS, 7, 6},
};

static float residual_at(int32_t row, int32_t column)
{
    return random_bell(SEED_RESIDUAL, row, column);
}

static struct expected *complete(struct norm_case *c, struct arena *arena)
{
    static const float sizes[] = {1, 0.003F, 60, 0};
    int32_t n = c->n_columns, n_out = n * c->n_runs;
    c->norm = norm_make(arena, c->kind, n, c->flags & BIAS);
    c->n_in = c->n_heads ? c->n_heads * c->head_dim : n_out;
    c->in = arena_take(arena, (size_t)c->n_rows * c->n_in, sizeof(float));
    c->offset = arena_take(arena, (size_t)c->n_in, sizeof(float));
    for (int32_t i = 0; (c->flags & OFFSET) && i < n; i++)
        c->offset[i] = random_bell(SEED_OFFSET, 0, i);

    struct expected *expected = arena_take(arena, (size_t)c->n_rows * n_out, sizeof *expected);
    float *sums = arena_take(arena, (size_t)c->n_in, sizeof *sums);
    for (int32_t row = 0; row < c->n_rows; row++) {
        for (int32_t i = 0; i < c->n_in; i++) {
            c->in[row * c->n_in + i] = (random_bell(SEED_IN, row, i) + 2) * sizes[row % 4];
            sums[i] = c->in[row * c->n_in + i] + c->offset[i % n];
        }
        for (int32_t run = 0; run < c->n_runs; run++)
            norm_formula(expected + row * n_out + run * n, &c->norm, sums + run * n,
                         c->n_heads ? c->n_in : n);
        for (int32_t i = 0; (c->flags & ADDS) && i < n_out; i++) {
            struct expected *y = &expected[row * n_out + i];
            y->value += residual_at(row, i);
            y->tolerance += fabs(y->value) * 0x1p-23;
        }
    }
    return expected;
}

/* The heads' squares come from two ops, as from two ranks. */
static void record_squares(struct program *program, struct normalize *op, struct rig *rig,
                           const struct norm_case *c, int32_t n_first)
{
    struct sheet squares = sheet_open(rig, SHEET_IN, c->n_rows + 1, c->n_heads);
    sheet_write(rig, &squares);
    op_squares(program, (struct normalize){squares.tensor, op->in, c->head_dim, n_first});
    op_squares(program, (struct normalize){tensor_from_column(squares.tensor, n_first),
                                           tensor_from_column(op->in, n_first * c->head_dim),
                                           c->head_dim, c->n_heads - n_first});
    op->squares = squares.tensor;
    op->n_squares = c->n_heads;
    op->n_whole = c->n_in;
}

static void apply(float *result, struct rig *rig, const struct norm_case *c, struct range rows,
                  int32_t n_first_heads)
{
    int32_t n = range_size(rows);
    struct sheet in = sheet_open(rig, SHEET_IN, c->n_rows + 1, FIRST_COLUMN + c->n_in);
    struct sheet out =
        c->flags & IN_PLACE ? in : sheet_open(rig, SHEET_OUT, in.n_rows, FIRST_COLUMN + c->n_in);
    struct normalize op = {tensor_from_column(out.tensor, FIRST_COLUMN),
                           tensor_from_column(in.tensor, FIRST_COLUMN),
                           c->n_columns,
                           c->n_runs,
                           norm_load(rig, &c->norm),
                           .adds = c->flags & ADDS};
    if (c->flags & OFFSET)
        op.offset = rig_upload(rig, c->offset, (size_t)c->n_columns * sizeof(float));
    struct program program =
        plain_program(c->flags & FIXED ? ROWS_FIXED : ROWS_TOKENS, in.n_rows, 0);
    program.n_fixed_rows = n;
    if (c->n_heads)
        record_squares(&program, &op, rig, c, n_first_heads);
    op_norm(&program, op);

    for (int32_t row = 0; row < n; row++)
        memcpy(sheet_row(&in, row) + FIRST_COLUMN, c->in + (rows.begin + row) * c->n_in,
               (size_t)c->n_in * sizeof(float));
    for (int32_t row = 0; op.adds && row < n; row++)
        for (int32_t i = 0; i < c->n_columns * c->n_runs; i++)
            sheet_row(&out, row)[FIRST_COLUMN + i] = residual_at(rows.begin + row, i);
    sheet_write(rig, &out);
    sheet_write(rig, &in);
    rig_run(rig, rig_compile(rig, &program), rig_plain_step(rig, c->flags & FIXED ? 0 : n, 0));
    sheet_collect(result, rig, &out, n,
                  (struct range){FIRST_COLUMN, FIRST_COLUMN + c->n_columns * c->n_runs});
}

static void run(float *result, struct rig *rig, const void *problem)
{
    const struct norm_case *c = problem;
    apply(result, rig, c, (struct range){0, c->n_rows}, c->n_heads);
}

static void vary(const float *whole, struct rig *rig, const void *problem)
{
    const struct norm_case *c = problem;
    int32_t row = c->n_rows / 3, n = c->n_columns * c->n_runs;
    float *alone = arena_take(&rig->arena, (size_t)n, sizeof *alone);
    apply(alone, rig, c, (struct range){row, row + 1}, 1);
    rig_expect_bits(rig, alone, whole + row * n, n, "row %d changed when alone", row);
    if (!(c->flags & ADDS))
        return;
    struct norm_case stored = *c;
    stored.flags &= ~(unsigned)ADDS;
    apply(alone, rig, &stored, (struct range){row, row + 1}, 1);
    for (int32_t i = 0; i < n; i++)
        alone[i] += residual_at(row, i);
    rig_expect_bits(rig, alone, whole + row * n, n, "row %d is not a norm and then an add", row);
}

void norm_cases(struct suite *suite)
{
    for (int32_t i = 0; i < COUNT_OF(cases); i++) {
        struct norm_case c = cases[i];
        if (!suite_admits(suite, "normalize/%s/%s=%d/columns=%d/runs=%d%s%s%s%s%s",
                          norm_kind_name(c.kind), c.flags & FIXED ? "fixed" : "tokens", c.n_rows,
                          c.n_columns, c.n_runs, c.flags & BIAS ? "/bias" : "",
                          c.flags & OFFSET ? "/offset" : "", c.flags & IN_PLACE ? "/in-place" : "",
                          c.n_heads ? "/squares" : "", c.flags & ADDS ? "/adds" : ""))
            continue;
        const struct expected *expected = complete(&c, &suite->arena);
        suite_try(suite, &(struct trial){&c, c.n_rows, c.n_columns * c.n_runs, expected, .run = run,
                                         .vary = vary});
    }
}
