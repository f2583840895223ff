/* Cases for OP_LINEAR. */
#include "tests/conformance/linear.h"

#include <string.h>

enum { SEED_IN = 30, SEED_RESIDUAL, SEED_GATE = 34 };
enum {
    NORM = 1,
    BIAS = 2,
    OUTPUTS = 4 /* runs on ROWS_OUTPUTS */,
    VARIED = 8,
    GATE = 16,
    SHIFT = 32 /* the norm has a bias */,
    FIXED = 64,
    VARIANTS = 128, /* runs in each of a back end's kernels */
    ALL_FORMATS = 256
};

struct linear_case {
    int32_t n_tokens, n_tiles, n_columns; /* if gated, the weight has twice the tiles */
    enum then then;
    unsigned flags;
    enum norm_kind norm_kind;
};

/* Each case runs with our own formats, and some with all that a checkpoint may have. Between them,
 * those have every size of a block of tokens, more than a chunk, and a scale group cut short. */
static const struct linear_case cases[] = {
    {1, 1, 2, THEN_STORE, 0},
    {1, 9, 1100, THEN_ADD, BIAS | ALL_FORMATS},
    {1, 3, 513, THEN_SWIGLU, NORM},
    {1, 2, 4700, THEN_STORE, NORM | OUTPUTS | VARIANTS},
    {2, 37, 64, THEN_STORE, NORM | BIAS},
    {3, 7, 511, THEN_SWIGLU, BIAS},
    {4, 8, 512, THEN_ADD, 0},
    {5, 2, 63, THEN_ADD, NORM | OUTPUTS},
    {6, 7, 65, THEN_STORE, 0},
    {7, 3, 512, THEN_STORE, NORM},
    {8, 1, 1100, THEN_SWIGLU, 0},
    {9, 9, 513, THEN_ADD, BIAS | VARIANTS},
    {31, 8, 64, THEN_SWIGLU, NORM | BIAS | OUTPUTS},
    {32, 2, 511, THEN_STORE, BIAS},
    {69, 1, 2600, THEN_ADD, VARIANTS},
    {64, 3, 2, THEN_ADD, NORM},
    {65, 9, 65, THEN_SWIGLU, NORM | BIAS | VARIANTS},
    {127, 7, 63, THEN_STORE, NORM},
    {128, 8, 64, THEN_ADD, 0},
    {0, 2, 64, THEN_STORE, OUTPUTS},
    {7, 0, 64, THEN_STORE, NORM},
    {1, 3, 1152, THEN_GELU, NORM | SHIFT | BIAS, NORM_LAYER},
    {1, 2, 64, THEN_SILU, BIAS | FIXED},
    {3, 5, 130, THEN_ADD, GATE | BIAS | ALL_FORMATS},
    {10, 2, 65, THEN_SILU, NORM | SHIFT | ALL_FORMATS, NORM_RMS},
    {40, 3, 70, THEN_GELU, BIAS | FIXED},
    {35, 2, 513, THEN_SWIGLU, NORM | SHIFT, NORM_AFFINE},
    {530, 2, 32, THEN_ADD, GATE},
    {66, 3, 200, THEN_ADD, NORM | SHIFT | GATE | VARIED, NORM_LAYER},
    {129, 3, 577, THEN_ADD, BIAS | VARIED | VARIANTS},
    {129, 9, 65, THEN_STORE, NORM | VARIED},
    {33, 2, 1100, THEN_SWIGLU, NORM | VARIED},
    {1, 3, 577, THEN_GEGLU, NORM},
    {29, 1, 8300, THEN_SWIGLU, NORM | BIAS}, /* more partial sums than a GPU's block holds */
    {34, 3, 130, THEN_GEGLU, BIAS | VARIED | VARIANTS},
    {2, 2, 200, THEN_CLAMPED_SWIGLU, NORM | BIAS | ALL_FORMATS},
    {35, 2, 577, THEN_CLAMPED_SWIGLU, VARIED | VARIANTS | ALL_FORMATS},

    /* The CPU's threads draw the last panels by lot: over two runs of tokens, and in lots of two
     * with one left over. Adding shows a panel that ran twice. */
    {517, 23, 2, THEN_ADD, 0},
    {2, 137, 2, THEN_ADD, 0},
};

/* Tokens differ in size, up to gates that pass the limit of 2^x. Among them are a token of zeros, a
 * group of zeros, outliers, and a group of equal values, which all quantise to the extreme. */
static float input_at(int32_t token, int32_t column)
{
    static const float sizes[] = {1, 0.003F, 60, 0.4F, 5};
    int32_t group = column / GROUP_COLUMNS;
    if (token == 4 || (token + group) % 11 == 3)
        return 0;
    if ((token + group) % 7 == 5)
        return token % 2 ? 0.7F : -0.7F;
    float outlier = (column + token) % 197 == 9 ? 20 : 1;
    return random_bell(SEED_IN, token, column) * sizes[token % COUNT_OF(sizes)] * outlier;
}

static struct linear_problem make_problem(struct arena *arena, const struct linear_case *c,
                                          struct weight_format format)
{
    int32_t n = c->n_columns, n_out = c->n_tiles * TILE_ROWS;
    struct linear_problem p = {
        .then = c->then,
        .limit = CASE_LIMIT,
        .rows = c->flags & OUTPUTS ? ROWS_OUTPUTS
                : c->flags & FIXED ? ROWS_FIXED
                                   : ROWS_TOKENS,
        .n_tokens = c->n_tokens,
        .n_out = n_out,
        .w = matrix_make(arena, format, c->n_tiles << then_is_gated(c->then), n, c->flags & BIAS),
        .in = arena_take(arena, (size_t)c->n_tokens * n, sizeof(float)),
        .residual = arena_take(arena, (size_t)c->n_tokens * n_out, sizeof(float)),
        .gate = c->flags & GATE ? arena_take(arena, (size_t)n_out, sizeof(float)) : NULL,
        .norm = c->flags & NORM ? norm_make(arena, c->norm_kind, n, c->flags & SHIFT)
                                : (struct norm_problem){.n = n},
    };
    for (int32_t i = 0; i < c->n_tokens * n; i++)
        p.in[i] = input_at(i / n, i % n);
    for (int32_t i = 0; i < c->n_tokens * n_out; i++)
        p.residual[i] = random_bell(SEED_RESIDUAL, 0, i);
    for (int32_t i = 0; p.gate && i < n_out; i++)
        p.gate[i] = random_bell(SEED_GATE, 0, i);
    return p;
}

/* Some of a problem's output tiles, compiled on one back end. */
struct loaded {
    const struct linear_problem *p;
    struct range columns; /* of the problem's result */
    struct sheet in, out; /* the result starts one tile into `out` */
    struct executable *executable;
};

static struct loaded load(struct rig *rig, const struct linear_problem *p, struct range tiles)
{
    int32_t n_rows = p->n_tokens + 1, n_gates = p->n_out / TILE_ROWS;
    struct loaded l = {p, {tiles.begin * TILE_ROWS, tiles.end * TILE_ROWS}};
    l.in = sheet_open(rig, SHEET_IN, n_rows, p->w.n_columns);
    l.out = sheet_open(rig, SHEET_OUT, n_rows, range_size(l.columns) + 2 * TILE_ROWS);

    struct range runs[] = {tiles, {n_gates + tiles.begin, n_gates + tiles.end}};
    struct linear op = {tensor_from_column(l.out.tensor, TILE_ROWS), l.in.tensor,
                        .w = matrix_load(rig, &p->w, runs, then_is_gated(p->then) ? 2 : 1),
                        .then = p->then, .limit = p->limit};
    op.norm = norm_load(rig, &p->norm);
    if (p->gate)
        op.gate = rig_upload(rig, p->gate + l.columns.begin,
                             (size_t)range_size(l.columns) * sizeof(float));
    struct program program =
        plain_program(p->rows, n_rows + 40 * (p->rows == ROWS_OUTPUTS), n_rows);
    program.n_fixed_rows = p->n_tokens;
    op_linear(&program, op);
    l.executable = rig_compile(rig, &program);
    return l;
}

/* The step's other count, which the op must ignore, differs from its rows. */
static void apply(float *result, struct rig *rig, const struct loaded *l, struct range tokens)
{
    const struct linear_problem *p = l->p;
    int32_t n = range_size(tokens), width = range_size(l->columns);
    sheet_clear(&l->in);
    sheet_clear(&l->out);
    for (int32_t t = 0; t < n; t++) {
        memcpy(sheet_row(&l->in, t), p->in + (tokens.begin + t) * p->w.n_columns,
               (size_t)p->w.n_columns * sizeof(float));
        if (p->then == THEN_ADD)
            memcpy(sheet_row(&l->out, t) + TILE_ROWS,
                   p->residual + (tokens.begin + t) * p->n_out + l->columns.begin,
                   (size_t)width * sizeof(float));
    }
    sheet_write(rig, &l->in);
    sheet_write(rig, &l->out);
    rig_run(rig, l->executable,
            p->rows == ROWS_TOKENS  ? rig_plain_step(rig, n, n / 2)
            : p->rows == ROWS_FIXED ? rig_plain_step(rig, 0, 0)
                                    : rig_plain_step(rig, n + 40, n));
    sheet_collect(result, rig, &l->out, n, (struct range){TILE_ROWS, TILE_ROWS + width});
}

static void run(float *result, struct rig *rig, const void *problem)
{
    const struct linear_problem *p = problem;
    struct loaded l = load(rig, p, (struct range){0, p->n_out / TILE_ROWS});
    apply(result, rig, &l, (struct range){0, p->n_tokens});
}

/* Batches end at the last token, so that a token's place in its batch changes too. */
static void expect_same(const float *whole, struct rig *rig, const struct loaded *l, int32_t n)
{
    int32_t first = l->p->n_tokens - n, width = range_size(l->columns);
    float *part = arena_take(&rig->arena, (size_t)n * width, sizeof *part);
    apply(part, rig, l, (struct range){first, first + n});
    for (int32_t t = 0; t < n; t++)
        rig_expect_bits(rig, part + t * width, whole + (first + t) * l->p->n_out + l->columns.begin,
                        width, "token %d changed in a batch of %d, with rows [%d, %d)", first + t,
                        n, l->columns.begin, l->columns.end);
}

static void vary(const float *whole, struct rig *rig, const void *problem)
{
    static const int32_t batches[] = {1, 2, 5, 7, 8, 9, 17, 32, 33, 65};
    const struct linear_problem *p = problem;
    int32_t n_tiles = p->n_out / TILE_ROWS;
    struct loaded all = load(rig, p, (struct range){0, n_tiles});
    for (int32_t i = 0; i < COUNT_OF(batches) && batches[i] < p->n_tokens; i++)
        expect_same(whole, rig, &all, batches[i]);

    const struct range cuts[] = {{0, 1}, {1, n_tiles}};
    for (int32_t i = 0; i < COUNT_OF(cuts); i++) {
        struct loaded some = load(rig, p, cuts[i]);
        expect_same(whole, rig, &some, 1);
        expect_same(whole, rig, &some, i == 0 ? p->n_tokens : 10);
    }
}

const char *then_name(enum then then)
{
    static const char *const names[] = {"store",  "add",   "gelu",   "silu",
                                        "swiglu", "geglu", "clamped"};
    return names[then];
}

void linear_cases(struct suite *suite)
{
    for (int32_t i = 0; i < N_FORMAT_SAMPLES * COUNT_OF(cases); i++) {
        const struct format_sample *sample = &format_samples[i / COUNT_OF(cases)];
        const struct linear_case *c = &cases[i % COUNT_OF(cases)];
        if ((!weight_format_is_own(sample->format) && !(c->flags & ALL_FORMATS)) ||
            !suite_admits(
                suite, "linear/%s/%s=%d/tiles=%d/columns=%d/%s%s%s%s%s%s%s", sample->label,
                c->flags & OUTPUTS ? "outputs"
                : c->flags & FIXED ? "fixed"
                                   : "tokens",
                c->n_tokens, c->n_tiles, c->n_columns, then_name(c->then),
                c->flags & NORM ? "/" : "", c->flags & NORM ? norm_kind_name(c->norm_kind) : "",
                c->flags & SHIFT ? "/shift" : "", c->flags & GATE ? "/gate" : "",
                c->flags & BIAS ? "/bias" : "", c->flags & VARIED ? "/varied" : ""))
            continue;
        struct linear_problem p = make_problem(&suite->arena, c, sample->format);
        suite_try(suite, &(struct trial){&p, p.n_tokens, p.n_out, linear_formula(&suite->arena, &p),
                                         .same_bits_on_gpu =
                                             dtype_takes_int8(sample->format.type) && !p.norm.gain,
                                         .run = run, .vary = c->flags & VARIED ? vary : NULL,
                                         .has_variants = c->flags & VARIANTS});
    }
}
