/* Cases for OP_PROJECT. */
#include <math.h>

#include "tests/conformance/suite.h"

enum { SEED_IN = 60, SEED_WEIGHTS, MAX_PROJECTIONS = 4 };

struct project_case {
    int32_t n_tokens, n_in, n_out; /* the columns of the tensors */
    struct projection projections[MAX_PROJECTIONS + 1];
};

static const struct project_case cases[] = {
    {1, 1, 1, {{0, 1, 0, 1}}},
    {1, 200, 130, {{2, 64, 0, 47, 0}, {66, 64, 48, 8, 195}, {130, 64, 64, 64, 260}}},
    {7, 48, 220, {{0, 13, 3, 72}, {16, 13, 75, 72}, {32, 5, 147, 72, 70}}},
    {3, 1100, 300, {{0, 1100, 0, 290}}},
    {65, 300, 40, {{0, 6, 0, 3}, {6, 257, 16, 17, 7}}},
    {130, 128, 64, {{0, 128, 0, 64}}},
};

static float line_value(int64_t line, int32_t lane)
{
    return random_bell(SEED_WEIGHTS, line, lane) / 4;
}

static struct expected *formula(struct arena *arena, const struct project_case *c)
{
    struct expected *result = arena_take(arena, (size_t)c->n_tokens * c->n_out, sizeof *result);
    for (int32_t i = 0; i < c->n_tokens * c->n_out; i++) {
        int32_t token = i / c->n_out;
        result[i].value = f32_from_bits(SHEET_OUT);
        for (const struct projection *p = c->projections; p->n_in > 0; p++) {
            int32_t out = i % c->n_out - p->out_column;
            if (out < 0 || out >= p->n_out)
                continue;
            int64_t line = p->first_line + out / TILE_ROWS * (1 + p->n_in);
            double sum = line_value(line, out % TILE_ROWS), size = fabs(sum);
            for (int32_t k = 0; k < p->n_in; k++) {
                sum += (double)line_value(line + 1 + k, out % TILE_ROWS) *
                       random_bell(SEED_IN, token, p->in_column + k);
                size += fabs(sum);
            }
            result[i] = (struct expected){sum, size * 0x1p-24};
        }
    }
    return result;
}

static void run(float *result, struct rig *rig, const void *problem)
{
    const struct project_case *c = problem;
    struct sheet in = sheet_open(rig, SHEET_IN, c->n_tokens + 1, c->n_in);
    struct sheet out = sheet_open(rig, SHEET_OUT, c->n_tokens + 1, c->n_out);
    struct project op = {out.tensor, in.tensor,
                         rig_upload(rig, c->projections, sizeof c->projections)};
    int64_t n_lines = 0;
    for (const struct projection *p = c->projections; p->n_in > 0; p++, op.n_projections++) {
        op.most_in = max_i32(op.most_in, p->n_in);
        op.most_out = max_i32(op.most_out, p->n_out);
        n_lines = max_i64(n_lines, p->first_line + projection_lines(p->n_in, p->n_out));
        for (int32_t t = 0; t < c->n_tokens; t++)
            for (int32_t k = p->in_column; k < p->in_column + p->n_in; k++)
                sheet_row(&in, t)[k] = random_bell(SEED_IN, t, k);
    }
    float *lines = arena_take(&rig->arena, (size_t)n_lines, LINE_BYTES);
    for (int32_t i = 0; i < n_lines * TILE_ROWS; i++)
        lines[i] = line_value(i / TILE_ROWS, i % TILE_ROWS);
    op.lines = rig_upload(rig, lines, (size_t)n_lines * LINE_BYTES);

    struct program program = plain_program(ROWS_TOKENS, c->n_tokens + 1, 0);
    op_project(&program, op);
    sheet_write(rig, &in);
    sheet_write(rig, &out);
    rig_run(rig, rig_compile(rig, &program), rig_plain_step(rig, c->n_tokens, 0));
    sheet_collect(result, rig, &out, c->n_tokens, (struct range){0, c->n_out});
}

void project_cases(struct suite *suite)
{
    for (const struct project_case *c = cases; c < cases + COUNT_OF(cases); c++)
        if (suite_admits(suite, "project/tokens=%d/in=%d/out=%d", c->n_tokens, c->n_in, c->n_out))
            suite_try(suite, &(struct trial){c, c->n_tokens, c->n_out, formula(&suite->arena, c),
                                             .same_bits_on_gpu = true, .run = run});
}
