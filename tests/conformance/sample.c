/* Cases for the sampler. One back end plays every member, and the gathers are done by hand. */
#include "tests/conformance/sample.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "kernels/exp2.h"
#include "kernels/sample_program.h"
#include "tests/conformance/suite.h"

enum { MAX_MEMBERS = 5, MAX_EDITS = 12, SEED = 0x5A };

/* A row of results: the id, the log of the total mass, that mass in pieces that floats hold
 * exactly, the two logits, and the tops. */
enum {
    AT_LOG_TOTAL = 1,
    AT_PIECES,
    AT_MAX = AT_PIECES + 3,
    AT_LOGIT,
    AT_TOP_IDS,
    AT_TOP_LOGITS = AT_TOP_IDS + MAX_TOP_SCORES,
    N_RESULTS = AT_TOP_LOGITS + MAX_TOP_SCORES
};

struct sample_case {
    enum sampler_program program; /* the rows use all that it serves */
    int32_t n_rows, n_members;
    int32_t ends[MAX_MEMBERS]; /* of the members' shares */

    int32_t n_tokens;
    uint64_t seed, n_drawn;
    struct step *step;
    float *logits;
    int32_t *earlier_ids;
};

static int32_t below(struct sample_case *c, int32_t n)
{
    return (int32_t)(random_bits(c->seed, c->n_drawn++) % (uint64_t)n);
}

static float one_of(struct sample_case *c, const float *values, int32_t n)
{
    return values[below(c, n)];
}

#define ONE_OF(c, ...)                                                                             \
    one_of(c, (const float[]){__VA_ARGS__}, COUNT_OF(((const float[]){__VA_ARGS__})))

static void make_logits(struct sample_case *c, int32_t row)
{
    enum { FLAT, PEAKED, TIED, ZEROS, ASCENDING, NEIGHBOURS, HUGE_ONES, NEGATIVE, SPOILT, N_KINDS };
    float *x = c->logits + (int64_t)row * c->n_tokens;
    for (int32_t i = 0; i < c->n_tokens; i++) {
        float bell = random_bell(c->seed, row, i);
        const float kinds[N_KINDS] = {
            [FLAT] = 0.3F * bell,
            [PEAKED] = 2 * bell + bell * bell * bell * 0.3F,
            [TIED] = roundf(bell),
            [ZEROS] = bell < 0 ? -0.0F : 0,
            [ASCENDING] = 4 * (float)i / (float)c->n_tokens,
            [NEIGHBOURS] = 1 + roundf(bell * 100) * 0x1p-23F,
            [HUGE_ONES] = roundf(bell) * 1e37F,
            [NEGATIVE] = bell - 90,
            [SPOILT] = bell,
        };
        x[i] = kinds[row % N_KINDS];
    }
    if (row % N_KINDS == SPOILT) {
        int32_t id = below(c, c->n_tokens);
        x[id] = ONE_OF(c, NAN, -NAN, INFINITY, -INFINITY);
    }
}

static void make_edits(struct sample_case *c, struct sample_row *row)
{
    int32_t *words = step_words(c->step), *end = &c->step->n_words;
    row->repetition = ONE_OF(c, 1, 2, 0.5F); /* exact, so that the formula has the same ties */
    row->presence = ONE_OF(c, 0, 1.5F, -8);
    row->frequency = ONE_OF(c, 0, 0.25F, -2);
    row->first_edit = *end;
    row->n_edits = below(c, min_i32(c->n_tokens, MAX_EDITS) + 1);
    struct token_edit *edits = (struct token_edit *)&words[*end];
    for (int32_t i = 0; i < row->n_edits; i++) {
        struct range ids = range_share(c->n_tokens, i, row->n_edits);
        edits[i].id = ids.begin + below(c, range_size(ids));
        edits[i].count = below(c, 4);
        edits[i].bias = ONE_OF(c, 0, 0, 3, 12, -100, -INFINITY, -INFINITY, -3e38F);
    }
    *end += row->n_edits * TOKEN_EDIT_WORDS;

    row->first_pending = *end;
    row->n_pending = below(c, 2) ? below(c, MAX_PENDING + 1) : 0;
    for (int32_t i = 0; i < row->n_pending; i++)
        words[(*end)++] = below(c, 2)                   ? token_placeholder(below(c, c->n_rows))
                          : row->n_edits && below(c, 2) ? edits[below(c, row->n_edits)].id
                                                        : c->n_tokens - 1;
    if (below(c, 2))
        return;
    row->first_mask = *end;
    int32_t n_allowed = (int32_t)ONE_OF(c, 0, 1, 3, 30, (float)c->n_tokens);
    for (int32_t i = 0; i < n_allowed; i++) {
        int32_t id = below(c, c->n_tokens);
        words[*end + id / 32] |= (int32_t)(1U << id % 32);
    }
    *end += (int32_t)ceil_div(c->n_tokens, 32);
}

static void make_row(struct sample_case *c, struct sample_row *row)
{
    *row = (struct sample_row){{(uint32_t)below(c, INT32_MAX), (uint32_t)c->seed},
                               .top_p = 1,
                               .repetition = 1,
                               .first_mask = -1,
                               .n_top = NO_SCORES,
                               .scored_id = -1};
    if (c->program >= SAMPLER_WEIGHS) {
        row->n_top = (int32_t)ONE_OF(c, NO_SCORES, NO_SCORES, 0, 1, 5, MAX_TOP_SCORES);
        if (row->n_top != NO_SCORES && below(c, 6) == 0) {
            row->scored_id = below(c, c->n_tokens);
            return;
        }
        row->top_p = ONE_OF(c, 1, 1, 0.95F, 0.9F, 0.5F, 0.03F, 0);
    }
    if (c->program >= SAMPLER_DRAWS) {
        row->sharpness = ONE_OF(c, 0, LOG2_E, LOG2_E, LOG2_E, 2, 0.3F, 1e7F, FLT_MAX, FLT_MIN);
        row->min_p = ONE_OF(c, 0, 0, 0, 0.05F, 0.6F);
    }
    if (c->program >= SAMPLER_SELECTS) {
        float n = (float)c->n_tokens;
        row->top_k = (int32_t)ONE_OF(c, 0, 1, 2, 3, 20, 50, n / 30, n / 2, n - 1) % c->n_tokens;
    }
    if (below(c, 2))
        make_edits(c, row);
}

static void make_case(struct sample_case *c, struct arena *arena)
{
    c->n_tokens = c->ends[c->n_members - 1];
    int32_t row_words =
        SAMPLE_ROW_WORDS + MAX_EDITS * TOKEN_EDIT_WORDS + MAX_PENDING + c->n_tokens / 32 + 1;
    struct step most = {.n_outputs = c->n_rows, .n_words = c->n_rows * row_words};
    c->step = arena_take(arena, step_bytes(&most), 1);
    *c->step = (struct step){.n_outputs = c->n_rows, .n_words = c->n_rows * SAMPLE_ROW_WORDS};
    c->logits = arena_take(arena, (size_t)c->n_rows * (size_t)c->n_tokens, sizeof(float));
    c->earlier_ids = arena_take(arena, (size_t)c->n_rows + 1, sizeof(int32_t));
    for (int32_t row = 0; row < c->n_rows; row++) {
        c->earlier_ids[row] = below(c, c->n_tokens + 1) - 1;
        make_logits(c, row);
        make_row(c, &step_sample_rows(c->step)[row]);
    }
}

/* A weight is off by 2e-7 from the series, and by 2^-23 of its exponent, whose mean is at most the
 * log of the count. Each mass loses under 2^-40. The result is rounded to f32. */
static void expect_scores(struct expected *out, const struct sample_problem *p,
                          struct ranked_token *sorted, int32_t id)
{
    sample_formula_sort(sorted, p);
    double total = 0;
    for (int32_t i = 0; i < p->n_tokens; i++)
        total += exp(sorted[i].logit - sorted[0].logit);
    out[AT_LOG_TOTAL] = (struct expected){log(total), 3e-7 + 2e-7 * log(p->n_tokens)};
    for (int32_t i = AT_PIECES; i < AT_MAX; i++)
        out[i].tolerance = 1; /* only their bits matter */
    out[AT_MAX].value = sorted[0].logit;
    out[AT_LOGIT].value = p->logits[p->row->scored_id < 0 ? id : p->row->scored_id];
    for (int32_t i = 0; i < MAX_TOP_SCORES; i++) {
        bool is_listed = i < p->row->n_top && i < p->n_tokens;
        out[AT_TOP_IDS + i].value = is_listed ? sorted[i].id : -1;
        out[AT_TOP_LOGITS + i].value = is_listed ? sorted[i].logit : 0;
    }
}

static const struct expected *expect_case(const struct sample_case *c, struct arena *arena)
{
    struct expected *all = arena_take(arena, (size_t)c->n_rows * N_RESULTS, sizeof *all);
    struct ranked_token *sorted = arena_take(arena, (size_t)c->n_tokens, sizeof *sorted);
    for (int32_t row = 0; row < c->n_rows; row++) {
        struct sample_problem p = {&step_sample_rows(c->step)[row], step_words(c->step),
                                   c->earlier_ids, c->logits + (int64_t)row * c->n_tokens,
                                   c->n_tokens};
        bool is_finite = true;
        for (int32_t i = 0; i < c->n_tokens; i++)
            is_finite &= isfinite(p.logits[i]) != 0;
        int32_t id =
            is_finite ? sample_formula_draw(sorted, sample_formula_cut(sorted, &p), p.row) : -1;
        all[row * N_RESULTS].value = id;
        if (is_finite && p.row->n_top != NO_SCORES)
            expect_scores(&all[row * N_RESULTS], &p, sorted, id);
    }
    return all;
}

struct member {
    struct sample op;
    struct program program;
    struct sheet notes;
};

/* There is room for a row more than the step has. */
static struct member open_member(struct rig *rig, const struct sample_case *c, int32_t self)
{
    struct range own = {self > 0 ? c->ends[self - 1] : 0, c->ends[self]};
    int32_t n_rows = c->n_rows + 1;
    struct sheet logits = sheet_open(rig, SHEET_IN, n_rows, c->n_tokens);
    for (int32_t row = 0; row < c->n_rows; row++)
        memcpy(sheet_row(&logits, row) + own.begin,
               c->logits + (int64_t)row * c->n_tokens + own.begin,
               (size_t)range_size(own) * sizeof(float));
    sheet_write(rig, &logits);
    size_t score_bytes = (size_t)n_rows * sizeof(struct sample_scores);
    struct member m = {{rig_upload(rig, c->earlier_ids, (size_t)n_rows * sizeof(int32_t)),
                        rig_upload(rig, arena_take(&rig->arena, score_bytes, 1), score_bytes),
                        tensor_from_column(logits.tensor, own.begin), .columns = own, .self = self,
                        .n_members = c->n_members},
                       {.largest = {.n_outputs = n_rows, .n_words = c->step->n_words}}};
    rig->ok = rig->ok && sample_allocate(&m.op, rig->backend, n_rows, &rig->err);
    m.notes =
        (struct sheet){m.op.notes, n_rows, SHEET_IN,
                       arena_take(&rig->arena, (size_t)n_rows * (size_t)m.op.notes.stride, 4)};
    sheet_clear(&m.notes);
    sheet_write(rig, &m.notes);
    sample_record(&m.program, m.op, c->program, &rig->arena);
    return m;
}

static void read_back(struct rig *rig, void *to, struct dev_ptr from, int64_t bytes)
{
    rig->ok = rig->ok && rig->backend->read(rig->backend, to, from, (size_t)bytes, &rig->err);
}

static void gather_by_hand(struct rig *rig, const struct member *members, const struct gather *g)
{
    for (const struct member *m = members; m < members + g->n_members; m++)
        read_back(rig, m->notes.host, m->op.notes.data,
                  (int64_t)m->notes.n_rows * m->op.notes.stride * (int64_t)sizeof(float));
    for (const struct member *m = members; m < members + g->n_members; m++) {
        for (int32_t from = 0; from < g->n_members; from++)
            for (int32_t row = 0; row < m->notes.n_rows; row++)
                memmove(sheet_row(&m->notes, row) + g->cut[from].begin,
                        sheet_row(&members[from].notes, row) + g->cut[from].begin,
                        (size_t)range_size(g->cut[from]) * sizeof(float));
        sheet_write(rig, &m->notes);
    }
}

static void run_op(struct rig *rig, const struct member *m, int32_t index, const struct step *step)
{
    struct program one = {.rows = ROWS_OUTPUTS, .largest = m->program.largest};
    op_sample(&one, m->program.ops[index].sample);
    rig_run(rig, rig_compile(rig, &one), step);
}

static void collect(float *out, struct rig *rig, const struct member *m, int32_t n_rows)
{
    int32_t *ids = arena_take(&rig->arena, (size_t)n_rows + 1, sizeof *ids);
    struct sample_scores *all = arena_take(&rig->arena, (size_t)n_rows + 1, sizeof *all);
    read_back(rig, ids, m->op.ids, (n_rows + 1) * (int64_t)sizeof *ids);
    read_back(rig, all, m->op.scores, (n_rows + 1) * (int64_t)sizeof *all);
    if (ids[n_rows] != 0 || all[n_rows].total_mass != 0)
        rig_fail(rig, "the row after the last was written");
    for (int32_t row = 0; row < n_rows; row++, out += N_RESULTS) {
        const struct sample_scores *s = &all[row];
        out[0] = (float)ids[row];
        out[AT_LOG_TOTAL] =
            s->total_mass ? (float)log(ldexp((double)s->total_mass, -MASS_BITS)) : 0;
        for (int32_t i = 0; i < AT_MAX - AT_PIECES; i++)
            out[AT_PIECES + i] = (float)(s->total_mass >> 22 * i & ((1 << 22) - 1)) * 0x1p-60F;
        out[AT_MAX] = s->max_logit;
        out[AT_LOGIT] = s->logit;
        for (int32_t i = 0; i < MAX_TOP_SCORES; i++) {
            out[AT_TOP_IDS + i] = (float)s->top_ids[i];
            out[AT_TOP_LOGITS + i] = s->top_logits[i];
        }
    }
}

static void run(float *result, struct rig *rig, const void *problem)
{
    const struct sample_case *c = problem;
    struct member members[MAX_MEMBERS] = {0};
    for (int32_t m = 0; m < c->n_members; m++)
        members[m] = open_member(rig, c, m);
    for (int32_t i = 0; i < members[0].program.n_ops; i++) {
        const struct op *op = &members[0].program.ops[i];
        if (op->kind == OP_GATHER)
            gather_by_hand(rig, members, &op->gather);
        for (int32_t m = 0; op->kind == OP_SAMPLE && m < c->n_members; m++)
            run_op(rig, &members[m], i, c->step);
    }
    float *other = arena_take(&rig->arena, (size_t)c->n_rows * N_RESULTS, sizeof *other);
    for (int32_t m = 0; m < c->n_members; m++) {
        collect(m == 0 ? result : other, rig, &members[m], c->n_rows);
        if (m > 0)
            rig_expect_bits(rig, other, result, c->n_rows * N_RESULTS, "on member %d", m);
        program_close(&members[m].program);
    }
}

/* One member takes the whole vocabulary, or two halve it, under the program with the most rounds.
 */
static void vary(const float *result, struct rig *rig, const void *problem)
{
    struct sample_case c = *(const struct sample_case *)problem;
    if (c.n_members > 1 && sample_program_for(c.step, c.n_members) != c.program)
        rig_fail(rig, "the step chose program %d", sample_program_for(c.step, c.n_members));
    c.program = SAMPLER_SELECTS;
    c.n_members = c.n_members > 1 ? 1 : 2;
    c.ends[0] = c.n_tokens / 2;
    c.ends[c.n_members - 1] = c.n_tokens;
    float *got = arena_take(&rig->arena, (size_t)c.n_rows * N_RESULTS, sizeof *got);
    run(got, rig, &c);
    rig_expect_bits(rig, got, result, c.n_rows * N_RESULTS, "changed with %d members", c.n_members);
}

void sample_cases(struct suite *suite)
{
    static const char *const names[N_SAMPLER_PROGRAMS] = {"greedy", "draws", "weighs", "selects"};
    static const struct sample_case cases[] = {
        {SAMPLER_GREEDY, 27, 1, {513}},
        {SAMPLER_GREEDY, 27, 4, {0, 16, 16, 1100}},
        {SAMPLER_DRAWS, 45, 3, {48, 700, 700}},
        {SAMPLER_WEIGHS, 63, 2, {1040, 2099}},
        {SAMPLER_WEIGHS, 18, 2, {1, 1}},
        {SAMPLER_SELECTS, 45, 3, {1, 1, 2}},
        {SAMPLER_SELECTS, 90, 5, {3, 7, 7, 16, 19}},
        {SAMPLER_SELECTS, 90, 4, {0, 100, 117, 300}},
        {SAMPLER_SELECTS, 54, 1, {5003}},
        {SAMPLER_SELECTS, 27, 3, {4096, 8208, 9001}},
        {SAMPLER_SELECTS, 3, 2, {64128, 128256}},
        {SAMPLER_SELECTS, 9, 1, {20011}},
    };
    for (int32_t i = 0; i < COUNT_OF(cases); i++) {
        struct sample_case c = cases[i];
        if (!suite_admits(suite, "sample/%s/outputs=%d/members=%d/tokens=%d", names[c.program],
                          c.n_rows, c.n_members, c.ends[c.n_members - 1]))
            continue;
        c.seed = SEED + (uint64_t)i;
        make_case(&c, &suite->arena);
        suite_try(suite, &(struct trial){&c, c.n_rows, N_RESULTS, expect_case(&c, &suite->arena),
                                         .same_bits_on_gpu = true, .run = run, .vary = vary});
    }
}
