/* OP_ATTEND: flash attention over pages.
 *
 * Each segment of keys gives a query a sum of its own, and the sums merge left to right. A thread
 * normally takes a unit of queries through all their segments. When a decode step has too few units
 * to go round, threads take runs of segments instead, and the same merges follow a barrier. */
#include <math.h>
#include <string.h>

#include "kernels/cpu/segment.h"
#include "kernels/exp2.h"

enum {
    UNIT_QUERIES = 16 * BLOCK_ROWS,
    UNITS_A_THREAD = 4, /* fewer than this balance badly */
};

/* Queries of one sequence that read one KV head. Query i is token i / n of the sequence's share of
 * the step, and head i % n of that KV head's n readers. */
struct unit {
    const struct step_seq *seq;
    struct segment_reader cache;
    struct range readers, queries;
};

/* A thread's scratch: this struct, a block's sums, a unit's sums, and the segment reader's part. */
struct attend_space {
    alignas(LINE_BYTES) uint8_t queries[UNIT_QUERIES][QUERY_BYTES];
    struct range keys[UNIT_QUERIES];
};

static int64_t sums_end(const struct attention *op, int32_t n_sums)
{
    return (int64_t)sizeof(struct attend_space) +
           n_sums * attention_sum_bytes(attention_out_width(op));
}

static struct range segments_covering(struct range keys)
{
    return (struct range){keys.begin / SEGMENT_TOKENS, (int32_t)ceil_div(keys.end, SEGMENT_TOKENS)};
}

/* The most sequences for which a decode step is divided by segments. */
static int32_t split_limit(const struct attention *op, int32_t n_threads)
{
    bool possible = n_threads > 1 && op->heads_per_kv <= UNIT_QUERIES;
    return possible ? (UNITS_A_THREAD * n_threads - 1) / op->keys.n_heads : 0;
}

struct scratch_need attend_scratch(const struct attention *op, const struct program *program,
                                   int32_t n_threads)
{
    int64_t n_sums = (int64_t)min_i32(split_limit(op, n_threads), program->largest.n_seqs) *
                     segments_covering(attention_keys(op, program->max_positions - 1)).end *
                     range_size(op->q_heads);
    return (struct scratch_need){n_sums * attention_sum_bytes(attention_out_width(op)),
                                 sums_end(op, BLOCK_ROWS + UNIT_QUERIES) +
                                     segment_scratch_bytes(op)};
}

static struct attention_sum *sum_at(void *sums, const struct unit *u, int64_t index)
{
    return attention_sum_at(sums, index, u->cache.values.width);
}

/* Query i's place in a tensor with `width` columns a head. */
static float *query_in(struct tensor t, int32_t width, const struct unit *u, int32_t i)
{
    int32_t n = range_size(u->readers);
    return tensor_row(t, u->seq->first_token + i / n) + (u->readers.begin + i % n) * width;
}

static struct range query_keys(const struct attention *op, const struct unit *u, int32_t i)
{
    return attention_keys(op, u->seq->first_position + i / range_size(u->readers));
}

static struct range unit_segments(const struct attention *op, const struct unit *u)
{
    return segments_covering((struct range){query_keys(op, u, u->queries.begin).begin,
                                            query_keys(op, u, u->queries.end - 1).end});
}

static void load_queries(const struct task *task, const struct attention *op, const struct unit *u)
{
    struct attend_space *work = (struct attend_space *)task->own;
    enum dtype type = segment_key_type(op);
    int32_t head_dim = op->keys.head_dim, size = isa_operand_bytes(task->isa, type);
    for (int32_t r = 0; r < range_size(u->queries); r++) {
        int32_t i = u->queries.begin + r;
        task->isa->operands(work->queries[r], type, query_in(op->q, head_dim, u, i), head_dim);
        memset(work->queries[r] + head_dim * size, 0, 2 * sizeof(float));
        work->keys[r] = query_keys(op, u, i);
    }
}

/* Rebuilt keys are rotated as if their segment began at position 0, so the queries follow. */
static void turn_queries_back(const struct task *task, const struct attention *op,
                              const struct unit *u, int32_t position)
{
    struct attend_space *work = (struct attend_space *)task->own;
    int32_t half = op->keys.head_dim / 2;
    load_queries(task, op, u);
    for (int32_t r = 0; r < range_size(u->queries); r++) {
        float *q = (float *)work->queries[r];
        task->isa->rotate(q + half, q, rope_row(op, position), half);
    }
}

static void store_query(const struct task *task, const struct attention *op, const struct unit *u,
                        int32_t i, struct attention_sum *sum)
{
    if (op->sinks.addr) {
        const float *sinks = (const float *)host_pointer(op->sinks) + u->readers.begin;
        float sink = sinks[i % range_size(u->readers)] * LOG2_E;
        sum->total += exp2_scalar(fmaf(-sum->max, u->cache.factor, sink));
    }
    task->isa->finish(query_in(op->out, attention_out_width(op), u, i), sum, u->cache.value_scale,
                      u->cache.values.width);
}

/* Reads the pages that hold `keys`, which lie in one segment, and gives the position at which `s`
 * starts. Pages before a window may have another owner, and weigh nothing, so they are left out.
 * Rebuilt keys count from the segment's start, so there the first page stands in for them. */
static int32_t read_keys(struct segment *s, const struct unit *u, struct range keys,
                         int32_t n_queries)
{
    const int32_t *table =
        step_page_table(u->cache.task->step, u->seq, u->cache.op->keys.is_windowed);
    int32_t wanted = keys.begin / PAGE_TOKENS, pages[SEGMENT_PAGES];
    int32_t first = kv_is_latent(&u->cache.op->keys) ? wanted - wanted % SEGMENT_PAGES : wanted;
    int32_t n_pages = (int32_t)ceil_div(keys.end, PAGE_TOKENS) - first;
    for (int32_t i = 0; i < n_pages; i++)
        pages[i] = table[max_i32(first + i, wanted)];
    segment_read(s, &u->cache, pages, n_pages, n_queries);
    return first * PAGE_TOKENS;
}

/* Takes the loaded queries through one segment. Their sums are set, or merged into. */
static void attend_segment(void *sums, bool merges, const struct task *task,
                           const struct attention *op, const struct unit *u, int32_t index)
{
    struct attend_space *work = (struct attend_space *)task->own;
    void *next = task->own + sums_end(op, 0);
    int32_t begin = index * SEGMENT_TOKENS, end = begin + SEGMENT_TOKENS;
    struct range rows = {0, range_size(u->queries)};
    while (work->keys[rows.begin].end <= begin)
        rows.begin++;
    while (work->keys[rows.end - 1].begin >= end)
        rows.end--;

    struct segment s;
    struct range seen = {max_i32(work->keys[rows.begin].begin, begin),
                         min_i32(work->keys[rows.end - 1].end, end)};
    int32_t first_key = read_keys(&s, u, seen, range_size(rows));
    if (kv_is_latent(&op->keys))
        turn_queries_back(task, op, u, first_key);

    int32_t n_blocks = (int32_t)ceil_div(range_size(rows), BLOCK_ROWS);
    for (int32_t block = 0; block < n_blocks; block++) {
        struct range share = range_share(range_size(rows), block, n_blocks), keys[BLOCK_ROWS];
        int32_t r0 = rows.begin + share.begin, n = range_size(share);
        for (int32_t r = 0; r < n; r++)
            keys[r] = (struct range){max_i32(work->keys[r0 + r].begin - first_key, 0),
                                     min_i32(work->keys[r0 + r].end, end) - first_key};
        task->isa->attend(merges ? next : sum_at(sums, u, r0), &s, work->queries[r0], keys, n);
        if (merges)
            task->isa->merge(sum_at(sums, u, r0), next, n, s.factor, s.value_dim);
    }
}

static void attend_unit(const struct task *task, const struct attention *op, const struct unit *u)
{
    void *sums = task->own + sums_end(op, BLOCK_ROWS);
    int32_t n_queries = range_size(u->queries);
    struct range segments = unit_segments(op, u);
    segment_reader_load(&u->cache);
    load_queries(task, op, u);
    /* A window may start in a later segment, which then merges into a sum of nothing. */
    for (int32_t r = 0; op->window && r < n_queries; r++) {
        memset(sum_at(sums, u, r), 0, (size_t)attention_sum_bytes(u->cache.values.width));
        sum_at(sums, u, r)->max = -INFINITY;
    }
    for (int32_t index = segments.begin; index < segments.end; index++)
        attend_segment(sums, index > segments.begin, task, op, u, index);
    for (int32_t r = 0; r < n_queries; r++)
        store_query(task, op, u, u->queries.begin + r, sum_at(sums, u, r));
}

/* All the queries of pair number `pair` of (sequence, KV head). */
static struct unit whole_unit(const struct task *task, const struct attention *op, int32_t pair)
{
    int32_t kv_head = pair % op->keys.n_heads;
    uint8_t *scratch = task->own + sums_end(op, BLOCK_ROWS + UNIT_QUERIES);
    struct unit u = {&step_seqs(task->step)[pair / op->keys.n_heads],
                     segment_reader_of(task, op, kv_head, scratch), attention_readers(op, kv_head)};
    u.queries = (struct range){0, u.seq->n_tokens * range_size(u.readers)};
    return u;
}

static void attend_by_units(const struct task *task, const struct attention *op, int32_t n_pairs)
{
    int32_t n_passed = 0, ticket = pool_ticket(task->pool);
    for (int32_t pair = 0; pair < n_pairs; pair++) {
        struct unit u = whole_unit(task, op, pair);
        /* The last queries have the most keys, so they go first. */
        for (int32_t end = u.queries.end; end > 0; end -= UNIT_QUERIES) {
            if (n_passed++ != ticket)
                continue;
            u.queries = (struct range){max_i32(end - UNIT_QUERIES, 0), end};
            attend_unit(task, op, &u);
            ticket = pool_ticket(task->pool);
        }
    }
}

static int32_t count_segments(const struct task *task, const struct attention *op, int32_t n_pairs)
{
    int32_t n = 0;
    for (int32_t pair = 0; pair < n_pairs; pair++) {
        struct unit u = whole_unit(task, op, pair);
        n += range_size(unit_segments(op, &u));
    }
    return n;
}

/* The shared scratch holds the sums as [pair][segment][query]. A thread's segments are adjacent,
 * because each fetches the next one's keys into its own core's cache. */
static void attend_by_segments(const struct task *task, const struct attention *op, int32_t n_pairs)
{
    void *sums = task->shared;
    struct range mine = task_share(task, count_segments(task, op, n_pairs));
    int32_t n_passed = 0;
    for (int32_t pair = 0; pair < n_pairs; pair++) {
        struct unit u = whole_unit(task, op, pair);
        struct range segments = unit_segments(op, &u);
        segment_reader_load(&u.cache);
        load_queries(task, op, &u);
        for (int32_t index = segments.begin; index < segments.end; index++) {
            if (range_has(mine, n_passed++))
                attend_segment(sums, false, task, op, &u, index);
            sums = sum_at(sums, &u, u.queries.end);
        }
    }
    pool_barrier(task->pool);

    sums = task->shared;
    n_passed = 0;
    for (int32_t pair = 0; pair < n_pairs; pair++) {
        struct unit u = whole_unit(task, op, pair);
        int32_t n_segments = range_size(unit_segments(op, &u)), n = u.queries.end;
        for (int32_t r = 0; r < n; r++) {
            if (n_passed++ % task->n_threads != task->thread)
                continue;
            for (int32_t index = 1; index < n_segments; index++)
                task->isa->merge(sum_at(sums, &u, r), sum_at(sums, &u, index * n + r), 1,
                                 u.cache.factor, u.cache.values.width);
            store_query(task, op, &u, r, sum_at(sums, &u, r));
        }
        sums = sum_at(sums, &u, n_segments * n);
    }
}

void run_attend(const struct task *task, const struct attention *op)
{
    const struct step *step = task->step;
    int32_t n_pairs = step->n_seqs * op->keys.n_heads;
    bool splits = step_decodes(step) && step->n_pages > SEGMENT_PAGES &&
                  step->n_seqs <= split_limit(op, task->n_threads);
    if (splits)
        attend_by_segments(task, op, n_pairs);
    else
        attend_by_units(task, op, n_pairs);
}
