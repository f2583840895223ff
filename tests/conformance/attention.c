/* Cases for OP_APPEND and OP_ATTEND. A cache's layout is its back end's affair, so one op fills it
 * and the other observes it. */
#include "tests/conformance/attention.h"

#include <math.h>
#include <string.h>

#include "base/buffer.h"

enum { SEED_ANGLES = 1, SEED_PAGES, N_SPARE_PAGES = 2 };

/* Type, head size, heads per KV head, query heads, and each sequence's positions in the step. */
static const struct attention_problem cases[] = {
    {DTYPE_BF16, 2, 1, {0, 1}, {{0, 1}}},
    {DTYPE_BF16, 64, 3, {5, 9}, {{0, 65}}},
    {DTYPE_BF16, 128, 4, {0, 8}, {{640, 641}}},
    {DTYPE_BF16, 72, 3, {1, 5}, {{14, 15}, {0, 17}, {255, 256}, {50, 64}, {256, 257}}},
    {DTYPE_BF16, 6, 1, {3, 4}, {{0, 641}}},
    {DTYPE_BF16, 256, 7, {6, 9}, {{9, 16}, {62, 63}}},
    {DTYPE_BF16, 16, 128, {0, 128}, {{256, 257}, {16, 17}}},
    {DTYPE_BF16, 130, 1, {1, 3}, {{0, 33}, {254, 255}}},
    {DTYPE_BF16, 16, 20, {17, 40}, {{250, 259}}, .is_sharp = true},
    {DTYPE_BF16, 64, 4, {4, 4}, {{0, 5}}},
    {DTYPE_F16, 64, 1, {0, 1}, {{0, 257}}},
    {DTYPE_F16, 80, 7, {0, 7}, {{639, 640}, {0, 1}, {64, 65}}},
    {DTYPE_F16, 2, 71, {3, 71}, {{0, 31}, {255, 256}}},
    {DTYPE_F16, 128, 4, {3, 5}, {{1, 33}, {15, 16}}},
    {DTYPE_F16, 256, 3, {0, 3}, {{256, 257}}},
    {DTYPE_F16, 6, 3, {1, 8}, {{0, 127}, {512, 520}}, .is_sharp = true},
    {DTYPE_F16, 130, 20, {19, 26}, {{62, 63}, {15, 16}}},
    {DTYPE_FP8, 2, 4, {1, 15}, {{0, 15}, {16, 17}}},
    {DTYPE_FP8, 128, 1, {0, 1}, {{0, 129}}},
    {DTYPE_FP8, 64, 4, {0, 16}, {{255, 256}, {640, 641}}},
    {DTYPE_FP8,
     72,
     1,
     {1, 5},
     {{0, 1}, {14, 15}, {15, 16}, {16, 17}, {62, 63}, {63, 64}, {64, 65}, {254, 255}, {256, 257}}},
    {DTYPE_FP8, 130, 7, {5, 10}, {{0, 16}, {250, 255}}},
    {DTYPE_FP8, 6, 128, {100, 256}, {{60, 63}, {0, 6}}},
    {DTYPE_FP8, 80, 71, {0, 71}, {{63, 64}}},
    {DTYPE_FP8, 256, 20, {20, 40}, {{16, 17}, {2, 5}}},
    {DTYPE_FP8, 16, 3, {2, 7}, {{512, 640}}, .is_sharp = true},
    {DTYPE_BF16, 128, 4, {2, 5}, {{250, 265}}, .is_varied = true},
    {DTYPE_BF16, 16, 3, {1, 6}, {{0, 66}, {505, 520}}, .is_varied = true},
    {DTYPE_F16, 72, 3, {2, 5}, {{56, 70}, {250, 258}}, .is_varied = true},
    {DTYPE_FP8, 64, 7, {6, 10}, {{245, 262}, {0, 18}}, .is_varied = true},
    {DTYPE_FP8, 6, 20, {1, 21}, {{630, 645}}, .is_varied = true},
};

/* Some of a problem's query heads, with their cache, on one back end. */
struct loaded {
    const struct attention_problem *p;
    struct range heads[3];   /* by role */
    int32_t first_column[3]; /* by role, in the qkv sheets */
    struct range out_columns;
    struct sheet filler, qkv, out;
    struct executable *append, *attend; /* the first reads `filler`, and the second `qkv` */
    int32_t *pages;                     /* each sequence's, end to end, then the spare ones */
};

static int32_t pages_for_positions(int32_t n)
{
    return (int32_t)ceil_div(n, PAGE_TOKENS);
}

static int32_t *shuffled_pages(struct rig *rig, int32_t n)
{
    int32_t *pages = arena_take(&rig->arena, (size_t)n, sizeof *pages);
    for (int32_t i = 0; i < n; i++) {
        int32_t j = (int32_t)(random_bits(SEED_PAGES, (uint64_t)i) % (uint64_t)(i + 1));
        pages[i] = pages[j];
        pages[j] = i;
    }
    return pages;
}

static struct kv_stream open_stream(struct rig *rig, const struct loaded *l, enum role role)
{
    const struct attention_problem *p = l->p;
    struct kv_stream s = {p->type, range_size(l->heads[role]), p->head_dim, p->n_pages};
    float *scales = arena_take(&rig->arena, (size_t)s.n_heads, sizeof *scales);
    for (int32_t i = 0; i < s.n_heads; i++)
        scales[i] = attention_scale(p, role, l->heads[role].begin + i);
    s.scales = rig_upload(rig, scales, (size_t)s.n_heads * sizeof *scales);
    int64_t bytes = kv_block_bytes(s.type, s.head_dim) * s.n_heads * s.n_pages + KV_SLACK_BYTES;
    rig->ok = rig->ok && rig->backend->alloc(rig->backend, &s.blocks, bytes, &rig->err);
    return s;
}

static struct attention reading(struct attention op, const struct loaded *l, struct tensor qkv)
{
    op.q = tensor_from_column(qkv, l->first_column[QUERY]);
    op.k = tensor_from_column(qkv, l->first_column[KEY]);
    op.v = tensor_from_column(qkv, l->first_column[VALUE]);
    return op;
}

static void compile(struct loaded *l, struct rig *rig)
{
    const struct attention_problem *p = l->p;
    int32_t n_positions = p->n_pages * PAGE_TOKENS;
    struct attention op = {
        .out = tensor_from_column(l->out.tensor, l->out_columns.begin),
        .q_heads = l->heads[QUERY],
        .heads_per_kv = p->heads_per_kv,
        .keys = open_stream(rig, l, KEY),
        .values = open_stream(rig, l, VALUE),
        .rope = rig_upload(rig, p->rope, (size_t)n_positions * p->head_dim * sizeof(float)),
    };
    struct program program = {.largest = {p->n_seqs, n_positions, 0, p->n_pages},
                              .max_positions = n_positions};
    op_append(&program, reading(op, l, l->filler.tensor));
    l->append = rig_compile(rig, &program);

    program.largest = (struct step){p->n_seqs, l->qkv.n_rows, 0, p->n_pages - N_SPARE_PAGES};
    for (int32_t seq = 0; seq < p->n_seqs; seq++)
        program.max_positions = max_i32(program.max_positions, p->seqs[seq].end);
    op_append(&program, reading(op, l, l->qkv.tensor));
    op_attend(&program, reading(op, l, l->qkv.tensor));
    l->attend = rig_compile(rig, &program);
}

/* As in a model, q, k and v each fill whole tiles, and their first head may start inside one. */
static struct loaded load(struct rig *rig, const struct attention_problem *p, struct range q_heads)
{
    struct range kv_heads = kv_heads_of(p, q_heads);
    struct loaded l = {p, {q_heads, kv_heads, kv_heads}, .pages = shuffled_pages(rig, p->n_pages)};
    int32_t n_columns = 0;
    for (enum role role = QUERY; role <= VALUE; role++) {
        struct range rows = {l.heads[role].begin * p->head_dim, l.heads[role].end * p->head_dim};
        l.first_column[role] = n_columns + rows.begin % TILE_ROWS;
        n_columns += range_size(tiles_covering(rows)) * TILE_ROWS;
    }
    l.out_columns = (struct range){q_heads.begin * p->head_dim, q_heads.end * p->head_dim};
    l.filler = sheet_open(rig, SHEET_IN, p->n_pages * PAGE_TOKENS, n_columns);
    l.qkv = sheet_open(rig, SHEET_IN, p->n_tokens + 1, n_columns);
    l.out = sheet_open(rig, SHEET_OUT, p->n_tokens + 1, l.out_columns.end + 1);
    compile(&l, rig);
    return l;
}

static void set_inputs(float *row, const struct loaded *l, int32_t seq, int32_t position)
{
    const struct attention_problem *p = l->p;
    bool is_attended = position >= p->seqs[seq].begin;
    for (enum role role = is_attended ? QUERY : KEY; role <= VALUE; role++) {
        int32_t first = l->heads[role].begin * p->head_dim;
        for (int32_t i = 0; i < range_size(l->heads[role]) * p->head_dim; i++)
            row[l->first_column[role] + i] = attention_input(p, role, seq, position, first + i);
    }
}

/* A step of these positions of each sequence, whose inputs are written to `qkv`. */
static struct step *prepare(struct rig *rig, const struct loaded *l, const struct sheet *qkv,
                            const struct range *positions)
{
    struct step counts = {0}, at = {0};
    for (int32_t seq = 0; seq < l->p->n_seqs; seq++) {
        int32_t n = range_size(positions[seq]);
        counts.n_seqs += n > 0;
        counts.n_tokens += n;
        counts.n_pages += n > 0 ? pages_for_positions(positions[seq].end) : 0;
    }
    struct step *step = rig_step(rig, counts);
    const int32_t *pages = l->pages;
    sheet_clear(qkv);
    for (int32_t seq = 0; seq < l->p->n_seqs; seq++) {
        struct range run = positions[seq];
        if (range_size(run) > 0) {
            step_seqs(step)[at.n_seqs++] =
                (struct step_seq){at.n_tokens, range_size(run), run.begin, at.n_pages};
            for (int32_t i = 0; i < pages_for_positions(run.end); i++)
                step_pages(step)[at.n_pages++] = pages[i];
        }
        for (int32_t position = run.begin; position < run.end; position++)
            set_inputs(sheet_row(qkv, at.n_tokens++), l, seq, position);
        pages += pages_for_positions(l->p->seqs[seq].end);
    }
    sheet_write(rig, qkv);
    return step;
}

/* An earlier owner leaves every page full of NaN, and then the sequences' histories go in. */
static void fill_cache(struct rig *rig, const struct loaded *l)
{
    sheet_clear(&l->filler);
    sheet_write(rig, &l->filler);
    rig_run(rig, l->append, rig_plain_step(rig, l->filler.n_rows, 0));

    struct range histories[MAX_CASE_SEQS] = {0};
    for (int32_t seq = 0; seq < l->p->n_seqs; seq++)
        histories[seq].end = l->p->seqs[seq].begin;
    struct step *step = prepare(rig, l, &l->filler, histories);
    if (step->n_tokens > 0)
        rig_run(rig, l->append, step);
}

/* The next tokens of up to n_together unfinished sequences. */
static bool next_chunks(struct range *chunks, const struct attention_problem *p,
                        int32_t chunk_tokens, int32_t n_together)
{
    int32_t n_taken = 0;
    for (int32_t seq = 0; seq < p->n_seqs; seq++) {
        int32_t begin = max_i32(chunks[seq].end, p->seqs[seq].begin);
        int32_t n = n_taken < n_together ? min_i32(chunk_tokens, p->seqs[seq].end - begin) : 0;
        chunks[seq] = (struct range){begin, begin + n};
        n_taken += n > 0;
    }
    return n_taken > 0;
}

static void apply(float *result, struct rig *rig, const struct loaded *l, int32_t chunk_tokens,
                  int32_t n_together)
{
    const struct attention_problem *p = l->p;
    size_t width = (size_t)range_size(l->out_columns);
    float *rows = arena_take(&rig->arena, (size_t)p->n_tokens * width, sizeof *rows);
    struct range chunks[MAX_CASE_SEQS] = {0};
    fill_cache(rig, l);
    while (rig->ok && next_chunks(chunks, p, chunk_tokens, n_together)) {
        struct step *step = prepare(rig, l, &l->qkv, chunks);
        sheet_clear(&l->out);
        sheet_write(rig, &l->out);
        rig_run(rig, l->attend, step);
        sheet_collect(rows, rig, &l->out, step->n_tokens, l->out_columns);
        for (int32_t seq = 0, from = 0, to = 0; seq < p->n_seqs; seq++) {
            memcpy(result + (size_t)(to + chunks[seq].begin - p->seqs[seq].begin) * width,
                   rows + (size_t)from * width,
                   (size_t)range_size(chunks[seq]) * width * sizeof *rows);
            from += range_size(chunks[seq]);
            to += range_size(p->seqs[seq]);
        }
    }
}

static void run(float *result, struct rig *rig, const void *problem)
{
    const struct attention_problem *p = problem;
    struct loaded l = load(rig, p, p->q_heads);
    apply(result, rig, &l, p->n_tokens, p->n_seqs);
}

static void expect_same(const float *whole, struct rig *rig, const struct loaded *l,
                        int32_t chunk_tokens, int32_t n_together)
{
    const struct attention_problem *p = l->p;
    int32_t width = range_size(l->out_columns), whole_width = range_size(p->q_heads) * p->head_dim;
    float *part = arena_take(&rig->arena, (size_t)p->n_tokens * width, sizeof *part);
    apply(part, rig, l, chunk_tokens, n_together);
    whole += l->out_columns.begin - p->q_heads.begin * p->head_dim;
    for (int32_t t = 0; t < p->n_tokens; t++)
        rig_expect_bits(rig, part + t * width, whole + t * whole_width, width,
                        "token %d changed in chunks of %d, %d sequences a step, heads [%d, %d)", t,
                        chunk_tokens, n_together, l->heads[QUERY].begin, l->heads[QUERY].end);
}

static void vary(const float *whole, struct rig *rig, const void *problem)
{
    const struct attention_problem *p = problem;
    struct loaded all = load(rig, p, p->q_heads);
    expect_same(whole, rig, &all, 1, p->n_seqs);
    expect_same(whole, rig, &all, 13, 1);
    struct loaded last = load(rig, p, (struct range){p->q_heads.end - 1, p->q_heads.end});
    expect_same(whole, rig, &last, 13, p->n_seqs);
}

static void complete(struct attention_problem *p, struct arena *arena)
{
    p->n_pages = N_SPARE_PAGES;
    for (; p->seqs[p->n_seqs].end > 0; p->n_seqs++) {
        p->n_tokens += range_size(p->seqs[p->n_seqs]);
        p->n_pages += pages_for_positions(p->seqs[p->n_seqs].end);
    }
    int32_t half = p->head_dim / 2, n_angles = p->n_pages * PAGE_TOKENS * half;
    p->rope = arena_take(arena, (size_t)n_angles, 2 * sizeof(float));
    for (int32_t i = 0; i < n_angles; i++) {
        double angle = 2 * M_PI * random_unit(SEED_ANGLES, (uint64_t)i);
        float *pair = p->rope + i / half * p->head_dim + i % half;
        pair[0] = (float)cos(angle);
        pair[half] = (float)sin(angle);
    }
}

static bool admits(struct suite *suite, const struct attention_problem *p)
{
    struct buffer seqs = {0};
    bool only_decodes = true;
    for (const struct range *seq = p->seqs; seq->end > 0; seq++) {
        buffer_format(&seqs, "%s%d+%d", seq > p->seqs ? "," : "", seq->begin, range_size(*seq));
        only_decodes &= range_size(*seq) == 1;
    }
    bool admitted = suite_admits(
        suite, "attention/%s/%s/dim=%d/per_kv=%d/heads=%d-%d/%s%s%s", dtype_name(p->type),
        only_decodes ? "decode" : "prefill", p->head_dim, p->heads_per_kv, p->q_heads.begin,
        p->q_heads.end, seqs.data, p->is_sharp ? "/sharp" : "", p->is_varied ? "/varied" : "");
    buffer_close(&seqs);
    return admitted;
}

void attention_cases(struct suite *suite)
{
    for (int32_t i = 0; i < COUNT_OF(cases); i++) {
        struct attention_problem p = cases[i];
        if (!admits(suite, &p))
            continue;
        complete(&p, &suite->arena);
        suite_try(suite, &(struct trial){&p, p.n_tokens, range_size(p.q_heads) * p.head_dim,
                                         attention_formula(&suite->arena, &p), .run = run,
                                         .vary = p.is_varied ? vary : NULL});
    }
}
