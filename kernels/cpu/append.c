/* OP_APPEND: RoPE, and the writing of keys and values into blocks (see struct segment).
 *
 * A thread takes one KV head of one page at a time, so no two write the same block. */
#include <stdatomic.h>
#include <string.h>

#include "kernels/cpu/task.h"

/* Other threads may hold other pages of the same head. */
static void raise_peak(const struct isa *isa, const struct kv_stream *stream, int32_t head,
                       const float *x)
{
    if (!stream->peaks.addr)
        return;
    atomic_uint *peak = (atomic_uint *)host_pointer(stream->peaks) + head;
    unsigned bits = isa->peak_bits(x, stream->head_dim), seen = atomic_load(peak);
    while (bits > seen && !atomic_compare_exchange_weak(peak, &seen, bits))
        continue;
}

static void store_key(const struct isa *isa, const struct kv_stream *keys, int32_t head,
                      int32_t page, int32_t slot, const float *k)
{
    uint32_t words[HEAD_DIM_LIMIT / 2];
    int32_t n_words = (int32_t)(kv_block_bytes(keys->type, keys->head_dim) / LINE_BYTES);
    words[n_words - 1] = 0;
    raise_peak(isa, keys, head, k);
    isa->encode(words, keys->type, k, kv_head_scale(keys, head), keys->head_dim);
    uint32_t *block = host_pointer(kv_block(keys, head, page));
    for (int32_t i = 0; i < n_words; i++)
        block[i * PAGE_TOKENS + slot] = words[i];
}

static void store_value(const struct isa *isa, const struct kv_stream *values, int32_t head,
                        int32_t page, int32_t slot, const float *v)
{
    uint16_t codes[HEAD_DIM_LIMIT];
    int32_t n = values->head_dim;
    raise_peak(isa, values, head, v);
    isa->encode(codes, values->type, v, kv_head_scale(values, head), n);
    void *block = host_pointer(kv_block(values, head, page));
    /* The page's last owner may have left a NaN where this one has yet to write. */
    if (slot == 0)
        memset(block, 0, (size_t)kv_block_bytes(values->type, n));
    if (values->type == DTYPE_FP8)
        for (int32_t i = 0; i < n; i++)
            ((uint8_t *)block)[(slot / 4 * n + i) * 4 + slot % 4] = ((const uint8_t *)codes)[i];
    else
        for (int32_t i = 0; i < n; i++)
            ((uint16_t *)block)[(slot / 2 * n + i) * 2 + slot % 2] = codes[i];
}

static void append_run(const struct task *task, const struct attention *op,
                       const struct step_seq *seq, struct range positions, int32_t head)
{
    int32_t head_dim = op->keys.head_dim;
    int32_t page = step_pages(task->step)[seq->first_page + positions.begin / PAGE_TOKENS];
    struct range readers = attention_readers(op, head);
    for (int32_t position = positions.begin; position < positions.end; position++) {
        int32_t token = seq->first_token + position - seq->first_position;
        const float *cos_sin = (const float *)host_pointer(op->rope) + (int64_t)position * head_dim;
        for (int32_t h = readers.begin; h < readers.end; h++)
            task->isa->rotate(tensor_row(op->q, token) + h * head_dim, cos_sin, head_dim);
        float *k = tensor_row(op->k, token) + head * head_dim;
        task->isa->rotate(k, cos_sin, head_dim);
        store_key(task->isa, &op->keys, head, page, position % PAGE_TOKENS, k);
        store_value(task->isa, &op->values, head, page, position % PAGE_TOKENS,
                    tensor_row(op->v, token) + head * head_dim);
    }
}

void run_append(const struct task *task, const struct attention *op)
{
    int32_t n_units = 0;
    for (int32_t s = 0; s < task->step->n_seqs; s++) {
        const struct step_seq *seq = &step_seqs(task->step)[s];
        int32_t end = seq->first_position + seq->n_tokens;
        for (int32_t begin = seq->first_position; begin < end;) {
            struct range run = {begin, min_i32((begin / PAGE_TOKENS + 1) * PAGE_TOKENS, end)};
            for (int32_t head = 0; head < op->keys.n_heads; head++)
                if (n_units++ % task->n_threads == task->thread)
                    append_run(task, op, seq, run, head);
            begin = run.end;
        }
    }
}
