/* OP_ATTEND: causal flash attention over pages.
 *
 * Each segment of keys gives a query a sum of its own, and the sums merge left to right. A thread
 * normally takes a unit of queries through all their segments. When a decode step has too few units
 * to go round, threads take single segments instead, and the same merges follow a barrier. */
#include <string.h>

#include "kernels/cpu/task.h"
#include "kernels/exp2.h"

enum {
    UNIT_QUERIES = 16 * BLOCK_ROWS,
    UNITS_A_THREAD = 4, /* fewer than this balance badly */
    WIDE_BLOCK_BYTES = PAGE_TOKENS * HEAD_DIM_LIMIT * 2,
};

/* Queries of one sequence that read one KV head. Query i is token i / n of the sequence's share of
 * the step, and head i % n of that KV head's n readers. */
struct unit {
    const struct step_seq *seq;
    int32_t kv_head;
    struct range readers, queries;
};

struct workspace {
    struct attention_sum sums[UNIT_QUERIES], next[BLOCK_ROWS];
    uint8_t queries[UNIT_QUERIES][QUERY_BYTES];
    int32_t n_keys[UNIT_QUERIES];
    alignas(LINE_BYTES) uint8_t wide[2][SEGMENT_PAGES * WIDE_BLOCK_BYTES + 2 * LINE_BYTES];
};

static int32_t count_segments(int32_t n_keys)
{
    return (int32_t)ceil_div(n_keys, SEGMENT_TOKENS);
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
                     count_segments(program->max_positions) * range_size(op->q_heads);
    return (struct scratch_need){n_sums * (int64_t)sizeof(struct attention_sum),
                                 sizeof(struct workspace)};
}

static float head_factor(const struct attention *op, int32_t kv_head)
{
    return softmax_factor(kv_head_scale(&op->keys, kv_head), op->keys.head_dim);
}

static float *query_in(struct tensor t, const struct attention *op, const struct unit *u, int32_t i)
{
    int32_t n = range_size(u->readers);
    return tensor_row(t, u->seq->first_token + i / n) +
           (u->readers.begin + i % n) * op->keys.head_dim;
}

static void load_queries(const struct task *task, const struct attention *op, const struct unit *u)
{
    struct workspace *work = (struct workspace *)task->own;
    int32_t head_dim = op->keys.head_dim, size = isa_operand_bytes(task->isa, op->keys.type);
    for (int32_t r = 0; r < range_size(u->queries); r++) {
        int32_t i = u->queries.begin + r;
        task->isa->operands(work->queries[r], op->keys.type, query_in(op->q, op, u, i), head_dim);
        memset(work->queries[r] + head_dim * size, 0, 2 * sizeof(float));
        work->n_keys[r] = u->seq->first_position + i / range_size(u->readers) + 1;
    }
}

static void store_query(const struct task *task, const struct attention *op, const struct unit *u,
                        int32_t i, const struct attention_sum *sum)
{
    task->isa->finish(query_in(op->out, op, u, i), sum, kv_head_scale(&op->values, u->kv_head),
                      op->values.head_dim);
}

/* Many queries would each convert the same fp8 blocks; bf16 holds their values exactly. */
static void widen_segment(const struct task *task, struct segment *s, int32_t n_pages)
{
    struct workspace *work = (struct workspace *)task->own;
    int64_t narrow_bytes = kv_block_bytes(DTYPE_FP8, s->head_dim);
    for (int32_t i = 0; i < n_pages && s->key_type == DTYPE_FP8; i++) {
        uint8_t *wide = work->wide[0] + 2 * narrow_bytes * i;
        task->isa->widen(wide, s->keys[i], (int32_t)(narrow_bytes / LINE_BYTES), PAGE_TOKENS);
        s->keys[i] = wide;
    }
    for (int32_t i = 0; i < n_pages && s->value_type == DTYPE_FP8; i++) {
        uint8_t *wide = work->wide[1] + 2 * narrow_bytes * i;
        task->isa->widen(wide, s->values[i], PAGE_TOKENS / WORD_BYTES, s->head_dim);
        s->values[i] = wide;
    }
    s->key_type = s->key_type == DTYPE_FP8 ? DTYPE_BF16 : s->key_type;
    s->value_type = s->value_type == DTYPE_FP8 ? DTYPE_BF16 : s->value_type;
}

/* Takes the loaded queries through one segment. Their sums are set, or merged into. */
static void attend_segment(struct attention_sum *sums, bool merges, const struct task *task,
                           const struct attention *op, const struct unit *u, int32_t index)
{
    struct workspace *work = (struct workspace *)task->own;
    int32_t n_queries = range_size(u->queries), first_key = index * SEGMENT_TOKENS;
    int32_t n_pages = (int32_t)min_i64(
        ceil_div(work->n_keys[n_queries - 1] - first_key, PAGE_TOKENS), SEGMENT_PAGES);
    const int32_t *pages = step_pages(task->step) + u->seq->first_page + index * SEGMENT_PAGES;
    struct segment s = {op->keys.type, op->values.type, op->keys.head_dim,
                        head_factor(op, u->kv_head), n_queries <= BLOCK_ROWS};
    for (int32_t i = 0; i < n_pages; i++) {
        s.keys[i] = host_pointer(kv_block(&op->keys, u->kv_head, pages[i]));
        s.values[i] = host_pointer(kv_block(&op->values, u->kv_head, pages[i]));
    }
    if (n_queries > 2 * BLOCK_ROWS)
        widen_segment(task, &s, n_pages);

    int32_t first = 0;
    while (work->n_keys[first] <= first_key)
        first++;
    int32_t n_blocks = (int32_t)ceil_div(n_queries - first, BLOCK_ROWS);
    for (int32_t block = 0; block < n_blocks; block++) {
        struct range share = range_share(n_queries - first, block, n_blocks);
        int32_t r0 = first + share.begin, n = range_size(share), n_keys[BLOCK_ROWS];
        for (int32_t r = 0; r < n; r++)
            n_keys[r] = min_i32(work->n_keys[r0 + r] - first_key, SEGMENT_TOKENS);
        task->isa->attend(merges ? work->next : &sums[r0], &s, work->queries[r0], n_keys, n);
        for (int32_t r = 0; merges && r < n; r++)
            task->isa->merge(&sums[r0 + r], &work->next[r], s.factor, s.head_dim);
    }
}

static void attend_unit(const struct task *task, const struct attention *op, const struct unit *u)
{
    struct workspace *work = (struct workspace *)task->own;
    int32_t n_queries = range_size(u->queries);
    load_queries(task, op, u);
    for (int32_t index = 0; index < count_segments(work->n_keys[n_queries - 1]); index++)
        attend_segment(work->sums, index > 0, task, op, u, index);
    for (int32_t r = 0; r < n_queries; r++)
        store_query(task, op, u, u->queries.begin + r, &work->sums[r]);
}

/* All the queries of pair number `pair` of (sequence, KV head). */
static struct unit whole_unit(const struct task *task, const struct attention *op, int32_t pair)
{
    struct unit u = {.seq = &step_seqs(task->step)[pair / op->keys.n_heads],
                     .kv_head = pair % op->keys.n_heads};
    u.readers = attention_readers(op, u.kv_head);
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

/* The shared scratch holds the sums as [pair][segment][query]. */
static void attend_by_segments(const struct task *task, const struct attention *op, int32_t n_pairs)
{
    struct attention_sum *sums = (struct attention_sum *)task->shared;
    int32_t n_passed = 0, ticket = pool_ticket(task->pool);
    for (int32_t pair = 0; pair < n_pairs; pair++) {
        struct unit u = whole_unit(task, op, pair);
        load_queries(task, op, &u);
        for (int32_t index = 0; index < count_segments(u.seq->first_position + 1); index++) {
            if (n_passed++ == ticket) {
                attend_segment(sums, false, task, op, &u, index);
                ticket = pool_ticket(task->pool);
            }
            sums += u.queries.end;
        }
    }
    pool_barrier(task->pool);

    sums = (struct attention_sum *)task->shared;
    n_passed = 0;
    for (int32_t pair = 0; pair < n_pairs; pair++) {
        struct unit u = whole_unit(task, op, pair);
        int32_t n_segments = count_segments(u.seq->first_position + 1), n = u.queries.end;
        for (int32_t r = 0; r < n; r++) {
            if (n_passed++ % task->n_threads != task->thread)
                continue;
            for (int32_t index = 1; index < n_segments; index++)
                task->isa->merge(&sums[r], &sums[index * n + r], head_factor(op, u.kv_head),
                                 op->values.head_dim);
            store_query(task, op, &u, r, &sums[r]);
        }
        sums += n_segments * n;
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
