#include "kernels/cpu/segment.h"

#include "kernels/exp2.h"
#include "kernels/overflow.h"

/* Room for a segment's blocks as bf16, and for the line that widening may write past them. */
static int64_t wide_bytes(int32_t width)
{
    return SEGMENT_PAGES * 2 * kv_block_bytes(DTYPE_FP8, width) + 2 * LINE_BYTES;
}

int64_t segment_scratch_bytes(const struct attention *op)
{
    int64_t n_rows = kv_is_latent(&op->keys) ? op->keys.head_dim : 0;
    return wide_bytes(op->keys.head_dim) + wide_bytes(attention_out_width(op)) +
           n_rows * (QUERY_BYTES + (int64_t)sizeof(struct score_row));
}

struct segment_reader segment_reader_of(const struct task *task, const struct attention *op,
                                        int32_t kv_head, uint8_t *scratch)
{
    int32_t head_dim = op->keys.head_dim, value_unit = attention_value_unit(op, kv_head);
    bool rebuilds = kv_is_latent(&op->keys);
    struct segment_reader r = {
        .task = task,
        .op = op,
        .kv_head = kv_head,
        .keys = kv_unit_of(&op->keys, kv_head),
        .values = kv_unit_of(&op->values, value_unit),
        .factor = softmax_factor(rebuilds ? 1 : kv_unit_scale(&op->keys, kv_head), head_dim),
        .value_scale = kv_unit_scale(&op->values, value_unit),
    };
    r.wide_keys = scratch;
    r.wide_values = r.wide_keys + wide_bytes(head_dim);
    r.lift = r.wide_values + wide_bytes(attention_out_width(op));
    r.rebuilt = rebuilds ? (struct score_row *)(r.lift + head_dim * QUERY_BYTES) : NULL;
    return r;
}

/* A tuned isa->widen() reads fp8's NaN as a number. */
static void widen_fp8_keys(uint8_t *wide, const uint8_t *block, const struct isa *isa,
                           const struct kv_unit *unit)
{
    isa->widen(wide, block, unit->block_bytes / LINE_BYTES, PAGE_TOKENS);
    for (int32_t i = 0; i < PAGE_TOKENS; i++)
        if (block[i * WORD_BYTES] == OVERFLOW_MARK_FP8)
            ((uint16_t *)wide)[2 * i] = OVERFLOW_MARK_16_BIT;
}

/* bf16 holds the values of fp8 and of mixed blocks exactly. */
static void widen_blocks(const uint8_t **blocks, const struct segment_reader *r, bool are_keys,
                         int32_t n_pages)
{
    const struct isa *isa = r->task->isa;
    const struct kv_stream *stream = are_keys ? &r->op->keys : &r->op->values;
    const struct kv_unit *unit = are_keys ? &r->keys : &r->values;
    uint8_t *wide = are_keys ? r->wide_keys : r->wide_values;
    for (int32_t i = 0; i < n_pages; i++, wide += 2 * kv_block_bytes(DTYPE_FP8, unit->width)) {
        if (stream->type == DTYPE_MIXED)
            (are_keys ? isa->unpack_keys : isa->unpack_values)(wide, blocks[i],
                                                               mixed_shape_of(stream, unit));
        else if (are_keys)
            widen_fp8_keys(wide, blocks[i], isa, unit);
        else
            isa->widen(wide, blocks[i], PAGE_TOKENS / WORD_BYTES, unit->width);
        blocks[i] = wide;
    }
}

void segment_reader_load(const struct segment_reader *r)
{
    if (!kv_is_latent(&r->op->keys))
        return;
    enum dtype type = r->op->keys.type == DTYPE_F16 ? DTYPE_F16 : DTYPE_BF16;
    int32_t head_dim = r->op->keys.head_dim, n = (int32_t)round_up(r->keys.width, LATENT_ALIGN);
    const uint16_t *codes =
        (const uint16_t *)host_pointer(r->op->key_lifts) + (int64_t)r->keys.column * head_dim;
    for (int32_t i = 0; i < head_dim; i++) {
        float row[LATENT_HEAD_DIM_LIMIT];
        r->task->isa->decode(row, type, codes + i * n, n);
        r->task->isa->operands(r->lift + i * QUERY_BYTES, type, row, n);
    }
}

/* Each dimension of the keys is the score of one row of the lift against the latents. */
static void rebuild_keys(struct segment *s, const struct segment_reader *r, int32_t n_pages)
{
    const struct isa *isa = r->task->isa;
    int32_t head_dim = r->op->keys.head_dim, n_blocks = (int32_t)ceil_div(head_dim, BLOCK_ROWS);
    for (int32_t block = 0; block < n_blocks; block++) {
        struct range rows = range_share(head_dim, block, n_blocks);
        isa->score(r->rebuilt + rows.begin, s, r->lift + rows.begin * QUERY_BYTES, n_pages,
                   range_size(rows));
    }
    const float *mean = (const float *)host_pointer(r->op->key_means) + r->kv_head * head_dim;
    isa->place_keys(r->rebuilt, r->task->turns, mean, kv_unit_scale(&r->op->keys, r->kv_head),
                    head_dim, n_pages);
    s->key_type = DTYPE_F32;
    s->key_dim = head_dim;
    for (int32_t i = 0; i < n_pages; i++)
        s->keys[i] = (const uint8_t *)(r->rebuilt->scores + i * PAGE_TOKENS);
}

/* Many passes would each convert the same fp8 blocks. */
static bool widens(enum dtype type, bool is_read_often)
{
    return type == DTYPE_MIXED || (type == DTYPE_FP8 && is_read_often);
}

/* Exponents are first needed after a run of pages has been scored, by when they have arrived. */
static void find_exponents(const uint8_t **exponents, const struct kv_stream *stream,
                           int32_t kv_head, const int32_t *pages, int32_t n_pages)
{
    for (int32_t i = 0; stream->has_exponents && i < n_pages; i++) {
        exponents[i] = host_pointer(kv_exponents(stream, kv_head, pages[i]));
        __builtin_prefetch(exponents[i]);
    }
}

void segment_read(struct segment *s, const struct segment_reader *r, const int32_t *pages,
                  int32_t n_pages, int32_t n_queries)
{
    const struct attention *op = r->op;
    bool rebuilds = kv_is_latent(&op->keys), has_many_queries = n_queries > 2 * BLOCK_ROWS;
    *s = (struct segment){op->keys.type,   op->values.type, r->keys.width,
                          r->values.width, r->factor,       n_queries <= BLOCK_ROWS && !rebuilds};
    for (int32_t i = 0; i < n_pages; i++) {
        s->keys[i] = host_pointer(kv_unit_block(&op->keys, &r->keys, pages[i]));
        s->values[i] = host_pointer(kv_unit_block(&op->values, &r->values, pages[i]));
    }
    find_exponents(s->key_exponents, &op->keys, r->kv_head, pages, n_pages);
    find_exponents(s->value_exponents, &op->values, r->kv_head, pages, n_pages);
    if (widens(s->key_type, has_many_queries || rebuilds)) {
        widen_blocks(s->keys, r, true, n_pages);
        s->key_type = DTYPE_BF16;
    }
    if (widens(s->value_type, has_many_queries)) {
        widen_blocks(s->values, r, false, n_pages);
        s->value_type = DTYPE_BF16;
    }
    if (rebuilds)
        rebuild_keys(s, r, n_pages);
}

void segment_fill_turns(struct score_row *turns, const struct attention *op, int32_t max_positions)
{
    for (int32_t position = 0; position < min_i32(max_positions, SEGMENT_TOKENS); position++)
        for (int32_t i = 0; i < op->keys.head_dim; i++)
            turns[i].scores[position] = rope_row(op, position)[i];
}
