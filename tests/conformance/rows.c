/* Cases for the ops that hold no sum: embed, select, reorder and cap. */
#include <math.h>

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

/* Token t chooses the experts 0, 2, 4 and so on, counted from the (t mod 2)-th of those. */
struct reorder_case {
    int32_t n_tokens, n_columns, n_experts, n_chosen;
    bool reads_tokens;
};

struct routed_row {
    int32_t expert, token;
};

static bool chooses(const struct reorder_case *c, int32_t token, int32_t expert)
{
    return expert % 2 == 0 && range_has((struct range){0, c->n_chosen}, expert / 2 - token % 2);
}

static struct routed_row routed_row(const struct reorder_case *c, int32_t row)
{
    for (int32_t e = 0, n_before = 0; e < c->n_experts; e++)
        for (int32_t t = 0; t < c->n_tokens; t++)
            if (chooses(c, t, e) && n_before++ == row)
                return (struct routed_row){e, t};
    return (struct routed_row){0, row};
}

/* The step is a prime above every count of columns, so this is a permutation. */
static int32_t source_column(const struct reorder_case *c, int32_t expert, int32_t column)
{
    return (column * 7919 + 5 * expert + 1) % c->n_columns;
}

static double reorder_formula(const void *problem, int32_t row, int32_t column)
{
    const struct reorder_case *c = problem;
    struct routed_row from = routed_row(c, row);
    if (column >= c->n_columns)
        return 0;
    return random_bell(SEED_ROWS, c->reads_tokens ? from.token : row,
                       source_column(c, from.expert, column));
}

static void upload_tables(struct reorder *op, struct rig *rig, const struct reorder_case *c)
{
    int32_t n_orders = max_i32(c->n_experts, 1), n_rows = c->n_tokens * c->n_chosen;
    int32_t *order = arena_take(&rig->arena, (size_t)n_orders * c->n_columns, sizeof *order);
    for (int32_t i = 0; i < n_orders * c->n_columns; i++)
        order[i] = source_column(c, i / c->n_columns, i % c->n_columns);
    op->order = rig_upload(rig, order, (size_t)n_orders * c->n_columns * sizeof *order);
    if (c->n_experts == 0)
        return;
    int32_t *tokens = arena_take(&rig->arena, (size_t)n_rows, sizeof *tokens);
    int32_t starts[EXPERT_LIMIT + 1] = {0};
    for (int32_t row = 0; row < n_rows; row++) {
        tokens[row] = routed_row(c, row).token;
        for (int32_t e = routed_row(c, row).expert; e < c->n_experts; e++)
            starts[e + 1]++;
    }
    op->routing = (struct routing){
        c->n_experts, c->n_chosen,
        .starts = rig_upload(rig, starts, ((size_t)c->n_experts + 1) * sizeof *starts),
        .tokens = rig_upload(rig, tokens, (size_t)n_rows * sizeof *tokens)};
}

static void reorder_run(float *result, struct rig *rig, const void *problem)
{
    const struct reorder_case *c = problem;
    int32_t n_each = max_i32(c->n_chosen, 1), n_rows = c->n_tokens * n_each;
    struct sheet in = sheet_open(rig, SHEET_IN, n_rows + n_each, c->n_columns);
    struct sheet out = sheet_open(rig, SHEET_OUT, n_rows + n_each, c->n_columns + GROUP_COLUMNS);
    for (int32_t row = 0; row < (c->reads_tokens ? c->n_tokens : n_rows); row++)
        for (int32_t column = 0; column < c->n_columns; column++)
            sheet_row(&in, row)[column] = random_bell(SEED_ROWS, row, column);
    sheet_write(rig, &in);
    sheet_write(rig, &out);
    struct reorder op = {out.tensor, in.tensor, c->n_columns, .reads_tokens = c->reads_tokens};
    upload_tables(&op, rig, c);
    struct program program = plain_program(ROWS_TOKENS, c->n_tokens + 1, 0);
    op_reorder(&program, op);
    rig_run(rig, rig_compile(rig, &program), rig_plain_step(rig, c->n_tokens, 0));
    sheet_collect(result, rig, &out, n_rows,
                  (struct range){0, tile_groups(c->n_columns) * GROUP_COLUMNS});
}

static void reorder_cases(struct suite *suite)
{
    static const struct reorder_case cases[] = {
        {1, 2100}, {7, 64}, {5, 3}, {1, 130, 8, 2, true}, {5, 65, 70, 32, true}, {6, 1100, 5, 2},
    };
    for (const struct reorder_case *c = cases; c < cases + COUNT_OF(cases); c++)
        if (suite_admits(suite, "reorder/tokens=%d/columns=%d/chosen=%d-of-%d", c->n_tokens,
                         c->n_columns, c->n_chosen, c->n_experts))
            try_exact(suite,
                      (struct trial){c, c->n_tokens * max_i32(c->n_chosen, 1),
                                     tile_groups(c->n_columns) * GROUP_COLUMNS, .run = reorder_run},
                      reorder_formula);
}

struct cap_case {
    int32_t n_rows, n_columns;
    float limit;
};

/* Sizes run from far below the limit to far above it. */
static float cap_input(int32_t row, int32_t column)
{
    const float rare[] = {0, NAN, INFINITY, -INFINITY, 3e38F, -3e38F, 1e-30F};
    int32_t index = (row + column) % 97;
    return index < COUNT_OF(rare) ? rare[index]
                                  : ldexpf(random_bell(SEED_ROWS, row, column), index % 24 - 12);
}

/* In a result, -1, 1 or 2 times this stands for an infinity or NaN, which no formula can hold. */
#define NOT_FINITE 1000.0F

static float stand_in(float x)
{
    return isnan(x) ? 2 * NOT_FINITE : isinf(x) ? copysignf(NOT_FINITE, x) : x;
}

static void cap_run(float *result, struct rig *rig, const void *problem)
{
    const struct cap_case *c = problem;
    struct sheet x = sheet_open(rig, SHEET_OUT, c->n_rows + 1, c->n_columns + 2 * TILE_ROWS);
    for (int32_t row = 0; row < c->n_rows; row++)
        for (int32_t column = 0; column < c->n_columns; column++)
            sheet_row(&x, row)[TILE_ROWS + column] = cap_input(row, column);
    sheet_write(rig, &x);
    struct program program = plain_program(ROWS_OUTPUTS, 0, c->n_rows + 1);
    op_cap(&program, (struct cap){tensor_from_column(x.tensor, TILE_ROWS), c->n_columns, c->limit});
    rig_run(rig, rig_compile(rig, &program), rig_plain_step(rig, 0, c->n_rows));
    sheet_collect(result, rig, &x, c->n_rows, (struct range){TILE_ROWS, TILE_ROWS + c->n_columns});
    for (int32_t i = 0; i < c->n_rows * c->n_columns; i++)
        result[i] = stand_in(result[i]);
}

/* The tolerance is relative: that of exp2_minus_one(), and five roundings. */
static void cap_cases(struct suite *suite)
{
    static const struct cap_case cases[] = {{1, 5003, 30}, {9, 1, 30}, {5, 1030, 0.7F}};
    for (const struct cap_case *c = cases; c < cases + COUNT_OF(cases); c++) {
        if (!suite_admits(suite, "cap/outputs=%d/columns=%d", c->n_rows, c->n_columns))
            continue;
        int32_t n = c->n_rows * c->n_columns;
        struct expected *expected = arena_take(&suite->arena, (size_t)n, sizeof *expected);
        for (int32_t i = 0; i < n; i++) {
            float x = cap_input(i / c->n_columns, i % c->n_columns);
            double y = isfinite(x) ? c->limit * tanh((double)x / c->limit) : stand_in(x);
            expected[i] = (struct expected){y, 1.3e-6 * fabs(y)};
        }
        suite_try(suite, &(struct trial){c, c->n_rows, c->n_columns, expected,
                                         .same_bits_on_gpu = true, .run = cap_run});
    }
}

void row_cases(struct suite *suite)
{
    embed_cases(suite);
    select_cases(suite);
    reorder_cases(suite);
    cap_cases(suite);
}
