/* OP_APPEND: RoPE, and the writing of keys and values into blocks (see struct segment).
 *
 * A thread takes some KV heads of one page at a time, so no two write the same block. */
#include <stdatomic.h>
#include <string.h>

#include "kernels/cpu/task.h"
#include "kernels/fp8_exponent.h"
#include "kernels/mixed.h"
#include "kernels/overflow.h"

/* Where one position of one unit goes. */
struct slot {
    const struct kv_stream *stream;
    struct kv_unit unit;
    float scale;
    uint8_t *block;
    uint8_t *exponent; /* or NULL */
    int32_t index;     /* in the page */
};

/* Other threads may hold other pages of the same unit. */
static void raise_peak(const struct kv_stream *stream, int32_t unit, uint32_t bits)
{
    if (!stream->peaks.addr)
        return;
    atomic_uint *peak = (atomic_uint *)host_pointer(stream->peaks) + unit;
    unsigned seen = atomic_load(peak);
    while (bits > seen && !atomic_compare_exchange_weak(peak, &seen, bits))
        continue;
}

static void store_mixed(const struct isa *isa, const struct slot *slot, const float *x)
{
    struct mixed_shape shape = mixed_shape_of(slot->stream, &slot->unit);
    const int32_t counts[] = {shape.n_top, shape.width - shape.n_top};
    const int32_t bits[] = {shape.top_bits, shape.bottom_bits};
    uint8_t *byte = slot->block + LINE_BYTES + slot->index;
    uint32_t pending = 0;
    int32_t n_pending = 0;
    for (int32_t part = 0; part < 2; x += counts[part++]) {
        uint16_t step = mixed_step(f32_from_bits(isa->peak_bits(x, counts[part])), bits[part]);
        ((uint16_t *)slot->block)[part * PAGE_TOKENS + slot->index] = step;
        for (int32_t i = 0; i < counts[part]; i++) {
            pending |= mixed_code(x[i], bf16_to_f32(step), bits[part]) << n_pending;
            n_pending += bits[part];
            for (; n_pending >= 8; n_pending -= 8, pending >>= 8, byte += PAGE_TOKENS)
                *byte = (uint8_t)pending;
        }
    }
    if (n_pending > 0)
        *byte = (uint8_t)pending;
}

static void store_key(const struct isa *isa, const struct slot *slot, const float *k)
{
    uint32_t words[HEAD_DIM_LIMIT / 2];
    int32_t n_words = slot->unit.block_bytes / LINE_BYTES;
    words[n_words - 1] = 0;
    isa->encode(words, slot->stream->type, k, slot->scale, slot->unit.width);
    for (int32_t i = 0; i < n_words; i++)
        ((uint32_t *)slot->block)[i * PAGE_TOKENS + slot->index] = words[i];
}

static void store_value(const struct isa *isa, const struct slot *slot, const float *v)
{
    uint16_t codes[HEAD_DIM_LIMIT];
    int32_t width = slot->unit.width, size = dtype_bytes(slot->stream->type);
    int32_t byte = slot->index * size;
    for (int32_t first = 0; first < width; first += COUNT_OF(codes)) {
        int32_t n = min_i32(width - first, COUNT_OF(codes));
        uint8_t *out =
            slot->block + (byte / WORD_BYTES * width + first) * WORD_BYTES + byte % WORD_BYTES;
        isa->encode(codes, slot->stream->type, v + first, slot->scale, n);
        if (size == 1)
            for (int32_t i = 0; i < n; i++)
                out[i * WORD_BYTES] = ((const uint8_t *)codes)[i];
        else
            for (int32_t i = 0; i < n; i++)
                ((uint16_t *)out)[i * 2] = codes[i];
    }
}

static void mark_key(const struct slot *slot)
{
    uint16_t *halves = (uint16_t *)slot->block;
    if (slot->stream->type == DTYPE_MIXED)
        halves[slot->index] = halves[PAGE_TOKENS + slot->index] = OVERFLOW_MARK_16_BIT;
    else if (slot->stream->type == DTYPE_FP8)
        slot->block[slot->index * WORD_BYTES] = OVERFLOW_MARK_FP8;
    else
        halves[slot->index * 2] = OVERFLOW_MARK_16_BIT;
}

static struct slot slot_of(const struct kv_stream *stream, int32_t unit, int32_t page,
                           int32_t position)
{
    struct slot slot = {stream, kv_unit_of(stream, unit), kv_unit_scale(stream, unit),
                        .index = position % PAGE_TOKENS};
    slot.block = host_pointer(kv_unit_block(stream, &slot.unit, page));
    if (stream->has_exponents)
        slot.exponent = (uint8_t *)host_pointer(kv_exponents(stream, unit, page)) + slot.index;
    return slot;
}

/* `row` has a token's numbers for all the stream's units. False if they overflow, and the slot
 * then keeps what it had. */
static bool store(const struct isa *isa, struct slot *slot, bool is_key, int32_t unit,
                  const float *row)
{
    const float *x = row + slot->unit.column;
    uint32_t peak = isa->peak_bits(x, slot->unit.width);
    raise_peak(slot->stream, unit, peak);
    /* Attention multiplies the rest of the page by zero, and should meet no earlier owner's. */
    if (!is_key && slot->index == 0)
        memset(slot->block, 0, (size_t)slot->unit.block_bytes);
    if (kv_overflows(slot->stream->type, peak))
        return false;
    if (slot->exponent) {
        *slot->exponent = fp8_exponent(f32_from_bits(peak), slot->scale);
        slot->scale *= fp8_power(*slot->exponent);
    }
    if (slot->stream->type == DTYPE_MIXED)
        store_mixed(isa, slot, x);
    else if (is_key)
        store_key(isa, slot, x);
    else
        store_value(isa, slot, x);
    return true;
}

/* Whether a unit's numbers in the row could be stored. */
static bool can_store(const struct isa *isa, const struct slot *slot, const float *row)
{
    return !kv_overflows(slot->stream->type,
                         isa->peak_bits(row + slot->unit.column, slot->unit.width));
}

static void rotate_heads(const struct task *task, const struct attention *op, float *row,
                         struct range heads, int32_t position)
{
    int32_t half = attention_rope_dim(op) / 2;
    for (int32_t h = heads.begin; op->rope.addr && h < heads.end; h++) {
        float *x = row + h * op->keys.head_dim;
        task->isa->rotate(x, x + half, rope_row(op, position), half);
    }
}

static void scale_queries(const struct attention *op, float *row, struct range heads,
                          int32_t position)
{
    if (!op->query_factors.addr)
        return;
    float factor = ((const float *)host_pointer(op->query_factors))[position];
    for (int32_t i = heads.begin * op->keys.head_dim; i < heads.end * op->keys.head_dim; i++)
        row[i] *= factor;
}

/* The first head of a unit of values stores it, and that may be another thread's. */
static void append_token(const struct task *task, const struct attention *op, int32_t token,
                         int32_t page, int32_t position, struct range heads)
{
    float *q = tensor_row(op->q, token), *k = tensor_row(op->k, token),
          *v = tensor_row(op->v, token);
    bool has_value = true;
    for (int32_t head = heads.begin; head < heads.end; head++) {
        rotate_heads(task, op, q, attention_readers(op, head), position);
        scale_queries(op, q, attention_readers(op, head), position);
        if (!kv_is_latent(&op->keys))
            rotate_heads(task, op, k, (struct range){head, head + 1}, position);
        int32_t unit = attention_value_unit(op, head);
        struct slot key = slot_of(&op->keys, head, page, position);
        struct slot value = slot_of(&op->values, unit, page, position);
        if (head == 0 || attention_value_unit(op, head - 1) != unit)
            has_value = store(task->isa, &value, false, unit, v);
        else if (head == heads.begin)
            has_value = can_store(task->isa, &value, v);
        if (!store(task->isa, &key, true, head, k) || !has_value)
            mark_key(&key);
    }
}

static void append_run(const struct task *task, const struct attention *op,
                       const struct step_seq *seq, struct range positions, struct range heads)
{
    int32_t page =
        step_page_table(task->step, seq, op->keys.is_windowed)[positions.begin / PAGE_TOKENS];
    for (int32_t position = positions.begin; position < positions.end; position++)
        append_token(task, op, seq->first_token + position - seq->first_position, page, position,
                     heads);
}

/* Whole rows are read fastest, so the threads divide the heads only when the pages are few. */
void run_append(const struct task *task, const struct attention *op)
{
    struct range all = {0, op->keys.n_heads}, tokens = task_share(task, task->n_rows);
    bool by_pages = task->n_rows >= 2 * PAGE_TOKENS * task->n_threads;
    int32_t n_runs = 0;
    for (int32_t s = 0; s < task->step->n_seqs; s++) {
        const struct step_seq *seq = &step_seqs(task->step)[s];
        int32_t end = seq->first_position + seq->n_tokens;
        for (int32_t begin = seq->first_position; begin < end; n_runs++) {
            struct range run = {begin, min_i32((begin / PAGE_TOKENS + 1) * PAGE_TOKENS, end)};
            int32_t turn = (task->thread + n_runs * all.end) % task->n_threads;
            if (!by_pages)
                append_run(task, op, seq, run, range_share(all.end, turn, task->n_threads));
            else if (range_has(tokens, seq->first_token + begin - seq->first_position))
                append_run(task, op, seq, run, all);
            begin = run.end;
        }
    }
}
