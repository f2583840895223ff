/* Cases for the ops that hold no sum, and so have no tolerance: embed and select. */
#include "tests/conformance/matrix.h"
#include "tests/conformance/suite.h"

enum { SEED_TOKENS = 20, SEED_ROWS, VOCAB_SIZE = 200, UNTOUCHED = 7 };

static void try_exact(struct suite *suite, struct trial trial,
                      double (*formula)(const void *problem, int32_t row, int32_t column))
{
    int32_t n = trial.n_rows * trial.n_columns;
    struct expected *expected = arena_take(&suite->arena, (size_t)n, sizeof *expected);
    for (int32_t i = 0; i < n; i++)
        expected[i].value = formula(trial.problem, i / trial.n_columns, i % trial.n_columns);
    trial.expected = expected;
    trial.same_bits_on_gpu = true;
    suite_try(suite, &trial);
}

struct embed_case {
    int32_t n_tokens, n_columns;
    struct range vocab_rows;
    const struct matrix *matrix;
};

/* The ids at both edges of the range come first. */
static int32_t token_at(const struct embed_case *c, int32_t index)
{
    struct range rows = c->vocab_rows;
    const int32_t edges[] = {rows.begin, max_i32(rows.end - 1, 0), rows.end,
                             max_i32(rows.begin - 1, 0)};
    return index < COUNT_OF(edges) ? edges[index]
                                   : (int32_t)(random_bits(SEED_TOKENS, index) % VOCAB_SIZE);
}

static double embed_formula(const void *problem, int32_t row, int32_t column)
{
    const struct embed_case *c = problem;
    int32_t token = token_at(c, row);
    if (!range_has(c->vocab_rows, token))
        return UNTOUCHED;
    return c->matrix->values[(token - c->vocab_rows.begin) * c->n_columns + column];
}

static void embed_run(float *result, struct rig *rig, const void *problem)
{
    const struct embed_case *c = problem;
    struct sheet out = sheet_open(rig, SHEET_OUT, c->n_tokens + 1, c->n_columns);
    struct weight w = matrix_load(rig, c->matrix, &(struct range){0, c->matrix->n_tiles}, 1);
    struct program program = plain_program(ROWS_TOKENS, c->n_tokens + 1, 0);
    op_embed(&program, (struct embed){out.tensor, w, c->vocab_rows});

    struct step *step = rig_plain_step(rig, c->n_tokens, 0);
    for (int32_t t = 0; t < c->n_tokens; t++) {
        step_tokens(step)[t] = token_at(c, t);
        for (int32_t column = 0; column < c->n_columns; column++)
            sheet_row(&out, t)[column] = UNTOUCHED;
    }
    sheet_write(rig, &out);
    rig_run(rig, rig_compile(rig, &program), step);
    sheet_collect(result, rig, &out, c->n_tokens, (struct range){0, c->n_columns});
}

static void embed_cases(struct suite *suite)
{
    static const struct embed_case cases[] = {
        {1, 2, {0, 1}},      {33, 65, {48, 171}},  {7, 1100, {0, 200}},  {5, 64, {32, 32}},
        {129, 63, {0, 200}}, {6, 513, {112, 128}}, {9, 512, {160, 193}}, {65, 2, {16, 100}},
    };
    for (int32_t i = 0; i < N_DTYPES * COUNT_OF(cases); i++) {
        enum dtype type = i / COUNT_OF(cases);
        struct embed_case c = cases[i % COUNT_OF(cases)];
        if (!weight_code_find(type) || weight_code(type)->vocabulary_type != type ||
            !suite_admits(suite, "embed/%s/tokens=%d/columns=%d/rows=%d-%d", dtype_name(type),
                          c.n_tokens, c.n_columns, c.vocab_rows.begin, c.vocab_rows.end))
            continue;
        struct matrix matrix =
            matrix_make(&suite->arena, weight_format_of(type),
                        range_size(tiles_covering(c.vocab_rows)), c.n_columns, false);
        c.matrix = &matrix;
        try_exact(suite, (struct trial){&c, c.n_tokens, c.n_columns, .run = embed_run},
                  embed_formula);
    }
}

/* The outputs are evenly spaced, and end at the last row. */
struct select_case {
    int32_t n_rows, n_outputs, n_columns;
    bool has_tokens; /* a step for the output head has none */
};

static int32_t selected_row(const struct select_case *c, int32_t output)
{
    return (output + 1) * c->n_rows / c->n_outputs - 1;
}

static double select_formula(const void *problem, int32_t row, int32_t column)
{
    return random_bell(SEED_ROWS, selected_row(problem, row), column);
}

static void select_run(float *result, struct rig *rig, const void *problem)
{
    const struct select_case *c = problem;
    int32_t n_tokens = c->has_tokens ? c->n_rows : 0;
    struct sheet in = sheet_open(rig, SHEET_IN, c->n_rows, c->n_columns + 2 * TILE_ROWS);
    struct sheet out = sheet_open(rig, SHEET_OUT, c->n_outputs + 1, c->n_columns);
    struct program program = plain_program(ROWS_OUTPUTS, n_tokens, c->n_outputs + 1);
    op_select(&program, out.tensor, in.tensor, c->n_columns);

    for (int32_t row = 0; row < c->n_rows; row++)
        for (int32_t column = 0; column < in.tensor.stride; column++)
            sheet_row(&in, row)[column] = random_bell(SEED_ROWS, row, column);
    struct step *step = rig_plain_step(rig, n_tokens, c->n_outputs);
    for (int32_t i = 0; i < c->n_outputs; i++)
        step_outputs(step)[i] = selected_row(c, i);
    sheet_write(rig, &in);
    sheet_write(rig, &out);
    rig_run(rig, rig_compile(rig, &program), step);
    sheet_collect(result, rig, &out, c->n_outputs, (struct range){0, c->n_columns});
}

static void select_cases(struct suite *suite)
{
    static const struct select_case cases[] = {
        {1, 1, 2, true},    {9, 0, 64, true},     {129, 5, 63, true},
        {33, 33, 65, true}, {65, 31, 513, false}, {7, 1, 1100, false},
    };
    for (const struct select_case *c = cases; c < cases + COUNT_OF(cases); c++)
        if (suite_admits(suite, "select/%s=%d/outputs=%d/columns=%d",
                         c->has_tokens ? "tokens" : "rows", c->n_rows, c->n_outputs, c->n_columns))
            try_exact(suite, (struct trial){c, c->n_outputs, c->n_columns, .run = select_run},
                      select_formula);
}

void row_cases(struct suite *suite)
{
    embed_cases(suite);
    select_cases(suite);
}
