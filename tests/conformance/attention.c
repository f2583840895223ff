/* Cases for OP_APPEND and OP_ATTEND. A cache's layout is its back end's affair, so one op fills it
 * and the other observes it. */
#include "tests/conformance/attention.h"

#include <math.h>
#include <string.h>

#include "base/buffer.h"
#include "kernels/sample.h"

enum { SEED_ANGLES = 1, SEED_PAGES, N_SPARE_PAGES = 2 };

/* Listed wherever a kernel must not look, so that reading such a page is a fault. A windowed stream
 * has N_DECOYS such entries before each sequence's own. */
enum { NO_SUCH_PAGE = 1 << 24, N_DECOYS = 16 };

/* Some of a problem's query heads, with their cache, on one back end. */
struct loaded {
    const struct attention_problem *p;
    struct range q_heads;
    struct loaded_stream streams[3]; /* by role */
    int32_t first_column[3];         /* by role, in the qkv sheets */
    struct range out_columns;
    int32_t out_width; /* of a head */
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

static struct attention reading(struct attention op, const struct loaded *l, struct tensor qkv)
{
    op.q = tensor_from_column(qkv, l->first_column[QUERY]);
    op.k = tensor_from_column(qkv, l->first_column[KEY]);
    op.v = tensor_from_column(qkv, l->first_column[VALUE]);
    return op;
}

static struct dev_ptr upload_each(struct rig *rig, float (*number)(int32_t), struct range indices)
{
    float *x = arena_take(&rig->arena, (size_t)range_size(indices), sizeof *x);
    for (int32_t i = indices.begin; i < indices.end; i++)
        x[i - indices.begin] = number(i);
    return rig_upload(rig, x, (size_t)range_size(indices) * sizeof *x);
}

static void compile(struct loaded *l, struct rig *rig)
{
    const struct attention_problem *p = l->p;
    int32_t n_positions = p->n_pages * PAGE_TOKENS;
    struct attention op = {
        .out = tensor_from_column(l->out.tensor, l->out_columns.begin),
        .q_heads = l->q_heads,
        .heads_per_kv = p->heads_per_kv,
        .keys = l->streams[KEY].stream,
        .values = l->streams[VALUE].stream,
        .n_keys = p->n_keys,
        .window = p->window,
        .rope_dim = p->rope_dim,
    };
    if (!p->has_no_rope)
        op.rope = rig_upload(rig, p->rope, (size_t)n_positions * turned_dim(p) * sizeof(float));
    if (p->has_query_factors)
        op.query_factors = upload_each(rig, query_factor, (struct range){0, n_positions});
    if (p->has_sinks)
        op.sinks = upload_each(rig, sink_logit, l->q_heads);
    if (is_latent(p, KEY))
        attention_load_lifts(&op, rig, p, &l->streams[KEY]);
    struct program program = {.largest = {p->n_seqs, n_positions, 0, p->n_pages},
                              .max_positions = n_positions};
    program.largest.n_window_pages = p->n_pages + p->n_seqs * N_DECOYS;
    op_append(&program, reading(op, l, l->filler.tensor));
    l->append = rig_compile(rig, &program);

    /* With room for more sequences, a GPU splits a short run into decoding ones. */
    int32_t n_copies = p->is_windowed ? MAX_PENDING : 1;
    program.largest = (struct step){n_copies * p->n_seqs, l->qkv.n_rows, 0,
                                    n_copies * (p->n_pages - N_SPARE_PAGES),
                                    .n_window_pages = p->n_pages + p->n_seqs * N_DECOYS};
    for (int32_t seq = 0; seq < p->n_seqs; seq++)
        program.max_positions = max_i32(program.max_positions, p->seqs[seq].end);
    if (!p->n_keys)
        op_append(&program, reading(op, l, l->qkv.tensor));
    op_attend(&program, reading(op, l, l->qkv.tensor));
    l->attend = rig_compile(rig, &program);
}

/* As in a model, q, k and v each fill whole tiles, and their first head may start inside one. */
static struct loaded load(struct rig *rig, const struct attention_problem *p, struct range q_heads)
{
    struct loaded l = {p, q_heads, .pages = shuffled_pages(rig, p->n_pages)};
    l.streams[QUERY] =
        (struct loaded_stream){.units = q_heads, .n_columns = range_size(q_heads) * p->head_dim};
    l.streams[KEY] = attention_stream(rig, p, KEY, kv_heads_of(p, q_heads));
    l.streams[VALUE] = attention_stream(rig, p, VALUE, kv_heads_of(p, q_heads));
    l.streams[KEY].stream.is_windowed = l.streams[VALUE].stream.is_windowed = p->is_windowed;
    int32_t n_columns = 0;
    for (enum role role = QUERY; role <= VALUE; role++) {
        int32_t first = is_latent(p, role) ? 0 : l.streams[role].units.begin * role_dim(p, role);
        struct range rows = {first, first + l.streams[role].n_columns};
        l.first_column[role] = n_columns + rows.begin % TILE_ROWS;
        n_columns += range_size(tiles_covering(rows)) * TILE_ROWS;
    }
    l.out_width = attention_out_width(&(struct attention){.values = l.streams[VALUE].stream});
    l.out_columns = (struct range){q_heads.begin * l.out_width, q_heads.end * l.out_width};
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
        const struct loaded_stream *s = &l->streams[role];
        for (int32_t unit = s->units.begin; unit < s->units.end; unit++) {
            int32_t index = unit - s->units.begin;
            float *x = row + l->first_column[role] +
                       (s->layout ? s->layout[index].column : index * p->head_dim);
            for (int32_t i = 0; i < unit_width(p, role, unit); i++)
                x[i] = attention_input(p, role, seq, position, unit, i);
            const struct overflow *o = p->overflow;
            if (o && seq == 0 && o->role == role && o->position == position && o->unit == unit)
                x[o->channel] = o->value;
        }
    }
}

/* The pages that a sequence lists in a step that takes it to this position. */
static int32_t pages_to(const struct attention_problem *p, int32_t end)
{
    return pages_for_positions(max_i32(end, p->n_keys));
}

static int32_t pages_before_window(const struct attention_problem *p, int32_t position)
{
    return p->window ? max_i32(position + 1 - p->window, 0) / PAGE_TOKENS : 0;
}

/* The pages that a run's queries see, if the stream is windowed. */
static struct range pages_in_window(const struct attention_problem *p, struct range run)
{
    if (!p->is_windowed || range_size(run) == 0)
        return (struct range){0};
    return (struct range){pages_before_window(p, run.begin), pages_to(p, run.end)};
}

/* Lists a sequence's pages after those that `at` counts. */
static void list_pages(struct step *step, struct step *at, const struct attention_problem *p,
                       const int32_t *pages, struct range run, bool attends)
{
    struct range seen = pages_in_window(p, run);
    int32_t n_released = attends ? pages_before_window(p, run.begin) : 0;
    step_seqs(step)[at->n_seqs++] =
        (struct step_seq){at->n_tokens, range_size(run), run.begin, at->n_pages,
                          step->n_pages + at->n_window_pages + N_DECOYS - seen.begin};
    for (int32_t i = 0; i < pages_to(p, run.end); i++)
        step_pages(step)[at->n_pages++] =
            p->is_windowed || i < n_released ? NO_SUCH_PAGE : pages[i];
    for (int32_t i = seen.begin - N_DECOYS; i < seen.end; i++)
        step_window_pages(step)[at->n_window_pages++] = i < seen.begin ? NO_SUCH_PAGE : pages[i];
}

/* A step of these positions of each sequence, whose inputs are written to `qkv`. */
static struct step *prepare(struct rig *rig, const struct loaded *l, const struct sheet *qkv,
                            const struct range *positions)
{
    struct step counts = {0}, at = {0};
    bool attends = qkv == &l->qkv;
    for (int32_t seq = 0; seq < l->p->n_seqs; seq++) {
        int32_t n = range_size(positions[seq]);
        counts.n_seqs += n > 0;
        counts.n_tokens += n;
        counts.n_pages += n > 0 ? pages_to(l->p, positions[seq].end) : 0;
        counts.n_window_pages +=
            n > 0 ? N_DECOYS + range_size(pages_in_window(l->p, positions[seq])) : 0;
    }
    struct step *step = rig_step(rig, counts);
    const int32_t *pages = l->pages;
    sheet_clear(qkv);
    for (int32_t seq = 0; seq < l->p->n_seqs; seq++) {
        struct range run = positions[seq];
        if (range_size(run) > 0)
            list_pages(step, &at, l->p, pages, run, attends);
        for (int32_t position = run.begin; position < run.end; position++)
            set_inputs(sheet_row(qkv, at.n_tokens++), l, seq, position);
        pages += pages_to(l->p, l->p->seqs[seq].end);
    }
    sheet_write(rig, qkv);
    return step;
}

/* An earlier owner appends NaN to every position, and then the sequences' histories go in. */
static void fill_cache(struct rig *rig, const struct loaded *l)
{
    sheet_clear(&l->filler);
    sheet_write(rig, &l->filler);
    rig_run(rig, l->append, rig_plain_step(rig, l->filler.n_rows, 0));

    struct range histories[MAX_CASE_SEQS] = {0};
    for (int32_t seq = 0; seq < l->p->n_seqs; seq++)
        histories[seq].end = l->p->n_keys ? l->p->n_keys : l->p->seqs[seq].begin;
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

/* Rewrites rows of the op's output with the result's columns for each head. */
static void copy_rows(float *out, const float *rows, const struct loaded *l, int32_t n_rows)
{
    for (int32_t head = 0; head < n_rows * range_size(l->q_heads); head++, rows += l->out_width)
        for (int32_t i = 0; i < l->p->out_dim; i++)
            *out++ = i < l->out_width ? rows[i] : f32_from_bits(SHEET_OUT);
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
            int32_t token = to + chunks[seq].begin - p->seqs[seq].begin;
            copy_rows(result + token * range_size(l->q_heads) * p->out_dim,
                      rows + (size_t)from * width, l, range_size(chunks[seq]));
            from += range_size(chunks[seq]);
            to += range_size(p->seqs[seq]);
        }
    }
}

void attention_run(float *result, struct rig *rig, const struct attention_problem *p,
                   int32_t chunk_tokens)
{
    struct loaded l = load(rig, p, p->q_heads);
    apply(result, rig, &l, chunk_tokens, p->n_seqs);
}

static void run(float *result, struct rig *rig, const void *problem)
{
    const struct attention_problem *p = problem;
    attention_run(result, rig, p, p->n_tokens);
}

static void expect_same(const float *whole, struct rig *rig, const struct loaded *l,
                        int32_t chunk_tokens, int32_t n_together)
{
    const struct attention_problem *p = l->p;
    int32_t width = range_size(l->q_heads) * p->out_dim,
            whole_width = range_size(p->q_heads) * p->out_dim;
    float *part = arena_take(&rig->arena, (size_t)p->n_tokens * width, sizeof *part);
    apply(part, rig, l, chunk_tokens, n_together);
    whole += (l->q_heads.begin - p->q_heads.begin) * p->out_dim;
    for (int32_t t = 0; t < p->n_tokens; t++)
        rig_expect_bits(rig, part + t * width, whole + t * whole_width, width,
                        "token %d changed in chunks of %d, %d sequences a step, heads [%d, %d)", t,
                        chunk_tokens, n_together, l->q_heads.begin, l->q_heads.end);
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
        p->n_pages += pages_to(p, p->seqs[p->n_seqs].end);
    }
    p->out_dim = is_latent(p, VALUE) ? 0 : role_dim(p, VALUE);
    for (int32_t i = 0; i < COUNT_OF(p->latents[VALUE].widths); i++)
        p->out_dim =
            max_i32(p->out_dim, (int32_t)round_up(p->latents[VALUE].widths[i], LATENT_ALIGN));
    int32_t half = turned_dim(p) / 2, n_angles = p->n_pages * PAGE_TOKENS * half;
    p->rope = arena_take(arena, (size_t)n_angles, 2 * sizeof(float));
    for (int32_t i = 0; i < n_angles; i++) {
        double angle = 2 * M_PI * random_unit(SEED_ANGLES, (uint64_t)i);
        int32_t position = i / half;
        if (is_latent(p, KEY))
            angle = position * pow(1000, -(double)(i % half) / half);
        float *pair = p->rope + position * turned_dim(p) + i % half;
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
    if (p->n_keys)
        buffer_format(&seqs, "/keys=%d", p->n_keys);
    if (p->window)
        buffer_format(&seqs, "/window=%d%s", p->window, p->is_windowed ? "/released" : "");
    if (p->value_dim)
        buffer_format(&seqs, "/values=%d", p->value_dim);
    if (p->rope_dim)
        buffer_format(&seqs, "/rope=%d", p->rope_dim);
    if (p->has_query_factors)
        buffer_format(&seqs, "/factors");
    if (p->has_sinks)
        buffer_format(&seqs, "/sinks");
    for (enum role role = KEY; role <= VALUE; role++)
        if (is_latent(p, role))
            buffer_format(&seqs, "/latent-%s=%s", role == KEY ? "k" : "v",
                          dtype_name(role_type(p, role)));
    if (p->has_exponents)
        buffer_format(&seqs, "/exponents");
    if (p->has_far_values)
        buffer_format(&seqs, "/far");
    if (p->tries_overflows)
        buffer_format(&seqs, "/overflows");
    bool admitted = suite_admits(
        suite, "attention/%s/%s/dim=%d/per_kv=%d/heads=%d-%d/%s%s%s", dtype_name(p->type),
        only_decodes ? "decode" : "prefill", p->head_dim, p->heads_per_kv, p->q_heads.begin,
        p->q_heads.end, seqs.data, p->is_sharp ? "/sharp" : "", p->is_varied ? "/varied" : "");
    buffer_close(&seqs);
    return admitted;
}

void attention_cases(struct suite *suite)
{
    for (int32_t i = 0; i < n_attention_problems; i++) {
        struct attention_problem p = attention_problems[i];
        if (!admits(suite, &p))
            continue;
        complete(&p, &suite->arena);
        suite_try(suite, &(struct trial){&p, p.n_tokens, range_size(p.q_heads) * p.out_dim,
                                         attention_formula(&suite->arena, &p), .run = run,
                                         .vary = p.is_varied         ? vary
                                                 : p.tries_overflows ? attention_try_overflows
                                                                     : NULL});
    }
}
