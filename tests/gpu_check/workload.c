#include "tests/gpu_check/workload.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/random.h"

enum { DIM = 4096, FFN_DIM = 14336, N_HEADS = 32, N_KV_HEADS = 8, HEAD_DIM = 128 };
enum { QKV_ROWS = (N_HEADS + 2 * N_KV_HEADS) * HEAD_DIM, DEPTH = 4096, NOISE_BYTES = 4 << 20 };

static const struct part {
    const char *name;
    enum op_kind kind;
    int32_t n_rows, n_columns;
    bool has_norm;
    enum then then;
} parts[] = {
    {"qkv", OP_LINEAR, QKV_ROWS, DIM, true, THEN_STORE},
    {"append", OP_APPEND},
    {"attend", OP_ATTEND},
    {"out", OP_LINEAR, DIM, DIM, false, THEN_ADD},
    {"gate_up", OP_LINEAR, 2 * FFN_DIM, DIM, true, THEN_SWIGLU},
    {"down", OP_LINEAR, DIM, FFN_DIM, false, THEN_ADD},
};

bool workload_at(struct workload *w, int32_t index, int32_t n_prefill_tokens)
{
    const struct part *part = &parts[index % COUNT_OF(parts)];
    index /= COUNT_OF(parts);
    int32_t phase = index % 3, tp = index / 6 == 0 ? 1 : 8;
    enum dtype narrow = part->kind == OP_LINEAR ? DTYPE_INT8 : DTYPE_FP8;
    bool decodes = phase < 2;
    *w = (struct workload){.kind = part->kind,
                           .type = index / 3 % 2 == 0 ? narrow : DTYPE_BF16,
                           .tp = tp,
                           .n_seqs = phase == 1 ? 16 : 1,
                           .n_keys = decodes ? DEPTH : n_prefill_tokens,
                           .n_rows = part->n_rows / tp,
                           .n_columns = part->n_columns,
                           .has_norm = part->has_norm,
                           .then = part->then};
    w->n_tokens = decodes ? w->n_seqs : n_prefill_tokens;
    snprintf(w->name, sizeof w->name, "tp%d/%s/%s%d/%s", tp, dtype_name(w->type),
             decodes ? "decode" : "prefill", w->n_tokens, part->name);
    return index < 12;
}

int64_t workload_bytes(const struct workload *w)
{
    if (w->kind == OP_LINEAR)
        return w->n_rows / TILE_ROWS *
               (tile_data_bytes(w->type, w->n_columns) + tile_scale_bytes(w->type, w->n_columns));
    int64_t n_positions = w->kind == OP_APPEND ? w->n_tokens : (int64_t)w->n_seqs * w->n_keys;
    return 2 * n_positions * (N_KV_HEADS / w->tp) * HEAD_DIM * dtype_bytes(w->type);
}

double workload_operations(const struct workload *w)
{
    if (w->kind == OP_LINEAR)
        return 2.0 * w->n_rows * w->n_columns * w->n_tokens;
    double mean_keys = workload_decodes(w) ? w->n_keys : (w->n_keys + 1) / 2.0;
    return w->kind == OP_ATTEND ? 4.0 * N_HEADS / w->tp * HEAD_DIM * mean_keys * w->n_tokens : 0;
}

/* Zeros would flatter the GPU, which draws less power for them and so clocks higher. */
static const uint16_t *noise(void)
{
    static uint16_t values[NOISE_BYTES / 2];
    for (int32_t i = values[0] ? COUNT_OF(values) : 0; i < COUNT_OF(values); i++)
        values[i] = bf16_from_f32((float)(2 * random_unit(1, (uint64_t)i) - 1));
    return values;
}

static void fill_with_noise(void *out, int64_t bytes)
{
    for (int64_t at = 0; at < bytes; at += NOISE_BYTES)
        memcpy((char *)out + at, noise(), (size_t)min_i64(NOISE_BYTES, bytes - at));
}

bool alloc_noise(struct backend *b, struct dev_ptr *out, int64_t bytes, struct error *err)
{
    bool ok = b->alloc(b, out, bytes, err);
    for (int64_t at = 0; ok && at < bytes; at += NOISE_BYTES)
        ok = b->write(b, dev_ptr_at(*out, at), noise(), (size_t)min_i64(NOISE_BYTES, bytes - at),
                      err);
    return ok;
}

static bool noisy_tensor(struct tensor *t, struct backend *b, int32_t n_rows, int32_t n_columns,
                         struct error *err)
{
    t->stride = (int32_t)(backend_tensor_bytes(1, n_columns) / (int64_t)sizeof(float));
    return alloc_noise(b, &t->data, backend_tensor_bytes(n_rows, n_columns), err);
}

static bool read_noise(void *data, void *scales, struct range tiles, void *context,
                       struct error *err)
{
    (void)err;
    const struct weight *w = context;
    fill_with_noise(data, range_size(tiles) * tile_data_bytes(w->type, w->n_columns));
    fill_with_noise(scales, range_size(tiles) * tile_scale_bytes(w->type, w->n_columns));
    return true;
}

static bool record_linears(struct program *p, struct backend *b, const struct workload *w,
                           int32_t n_copies, struct error *err)
{
    struct linear op = {.norm = {.eps = 1e-5F}, .then = w->then};
    struct range tiles = {0, w->n_rows / TILE_ROWS};
    bool ok = noisy_tensor(&op.in, b, w->n_tokens, w->n_columns, err) &&
              noisy_tensor(&op.out, b, w->n_tokens, w->n_rows, err) &&
              (!w->has_norm || alloc_noise(b, &op.norm.gain, 4L * w->n_columns, err));
    for (int32_t i = 0; ok && i < n_copies; i++) {
        ok = backend_alloc_weight(b, &op.w, w->type, tiles.end, w->n_columns, err) &&
             b->load(b, &op.w, tiles, (struct tile_reader){read_noise, &op.w}, err);
        op_linear(p, op);
    }
    return ok;
}

static bool record_attention(struct program *p, struct backend *b, const struct workload *w,
                             int32_t n_copies, struct error *err)
{
    static const float ones[N_KV_HEADS] = {1, 1, 1, 1, 1, 1, 1, 1};
    int32_t n_heads = N_HEADS / w->tp, n_kv_heads = N_KV_HEADS / w->tp;
    struct attention op = {.q_heads = {0, n_heads},
                           .heads_per_kv = N_HEADS / N_KV_HEADS,
                           .keys = {w->type, n_kv_heads, HEAD_DIM, p->largest.n_pages}};
    bool ok = noisy_tensor(&op.q, b, w->n_tokens, QKV_ROWS / w->tp, err) &&
              noisy_tensor(&op.out, b, w->n_tokens, n_heads * HEAD_DIM, err) &&
              alloc_noise(b, &op.rope, 4L * w->n_keys * HEAD_DIM, err) &&
              backend_upload(b, &op.keys.scales, ones, sizeof ones, err);
    op.k = tensor_from_column(op.q, n_heads * HEAD_DIM);
    op.v = tensor_from_column(op.k, n_kv_heads * HEAD_DIM);
    op.values = op.keys;
    int64_t bytes =
        kv_block_bytes(w->type, HEAD_DIM) * n_kv_heads * op.keys.n_pages + KV_SLACK_BYTES;
    for (int32_t i = 0; ok && i < n_copies; i++) {
        /* Appending reads no cache, so its copies can share one. */
        if (i == 0 || w->kind == OP_ATTEND)
            ok = alloc_noise(b, &op.keys.blocks, bytes, err) &&
                 alloc_noise(b, &op.values.blocks, bytes, err);
        (w->kind == OP_ATTEND ? op_attend : op_append)(p, op);
    }
    return ok;
}

static struct step *make_step(const struct workload *w)
{
    int32_t n_pages = (int32_t)ceil_div(w->n_keys, PAGE_TOKENS), n_tokens = w->n_tokens / w->n_seqs;
    struct step counts = {w->n_seqs, w->n_tokens, 0, w->n_seqs * n_pages};
    struct step *step = memory_zeroed(1, step_bytes(&counts));
    *step = counts;
    for (int32_t s = 0; s < w->n_seqs; s++)
        step_seqs(step)[s] =
            (struct step_seq){s * n_tokens, n_tokens, w->n_keys - n_tokens, s * n_pages};
    for (int32_t page = 0; page < step->n_pages; page++)
        step_pages(step)[page] = page;
    return step;
}

bool trial_open(struct trial *trial, struct backend *b, const struct workload *w, int32_t n_copies,
                struct error *err)
{
    *trial = (struct trial){.step = make_step(w)};
    trial->program = (struct program){.largest = *trial->step, .max_positions = w->n_keys};
    return (w->kind == OP_LINEAR ? record_linears : record_attention)(&trial->program, b, w,
                                                                      n_copies, err) &&
           b->compile(b, &trial->executable, &trial->program, err);
}

void trial_close(struct trial *trial)
{
    program_close(&trial->program);
    free(trial->step);
    *trial = (struct trial){0};
}
