#include "tests/gpu_check/workload.h"

#include <stdio.h>

#include "base/random.h"

enum { DIM = 4096, FFN_DIM = 14336, N_HEADS = 32, N_KV_HEADS = 8, HEAD_DIM = 128 };
enum { QKV_ROWS = (N_HEADS + 2 * N_KV_HEADS) * HEAD_DIM, DEPTH = 4096 };
enum { DIT_HEADS = 16, DIT_HEAD_DIM = 72, DIT_DIM = 1152, DIT_CONDITION = 1374, DIT_PREFILLS = 4 };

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

static const enum dtype expert_types[] = {DTYPE_INT8, DTYPE_BF16, DTYPE_INT4};

static const struct mixture {
    const char *family;
    int32_t tp, n_experts, n_chosen, dim, ffn_dim;
} mixtures[] = {
    {"tp1-qwen3moe", 1, 128, 8, 2048, 768},
    {"tp1-mixtral", 1, 8, 2, DIM, FFN_DIM},
    {"tp8-mixtral", 8, 8, 2, DIM, FFN_DIM},
};

/* Routing, mixing, and both matrices in each type. */
enum { N_MIXTURE_PARTS = 2 + 2 * COUNT_OF(expert_types) };

/* Each runs in all three phases, with half of each key kept unless it has a window. */
static const struct variant {
    const char *family, *name;
    struct workload w;
} cache_variants[] = {
    {"window", "attend", {.kind = OP_ATTEND, .type = DTYPE_BF16, .window = DEPTH / 4}},
    {"k64",
     "project",
     {.kind = OP_PROJECT, .n_rows = 64, .n_columns = HEAD_DIM, .n_runs = N_KV_HEADS}},
    {"k64", "attend", {.kind = OP_ATTEND, .type = DTYPE_BF16}},
    {"k64", "attend", {.kind = OP_ATTEND, .type = DTYPE_FP8}},
    {"k64v64",
     "append",
     {.kind = OP_APPEND, .type = DTYPE_MIXED, .value_width = 64, .heads_per_unit = 1}},
    {"k64v64",
     "attend",
     {.kind = OP_ATTEND, .type = DTYPE_MIXED, .value_width = 64, .heads_per_unit = 1}},
    {"k64v256",
     "attend",
     {.kind = OP_ATTEND, .type = DTYPE_FP8, .value_width = 256, .heads_per_unit = 4}},
};

static const struct variant dit_parts[] = {
    {"dit",
     "qkv",
     {.kind = OP_LINEAR,
      .type = DTYPE_INT8,
      .n_rows = 3 * DIT_DIM,
      .n_columns = DIT_DIM,
      .has_norm = true}},
    {"dit", "head_norm", {.kind = OP_NORM, .n_columns = DIT_HEAD_DIM, .n_runs = DIT_HEADS}},
    {"dit", "squares", {.kind = OP_SQUARES, .n_columns = DIT_HEAD_DIM, .n_runs = DIT_HEADS}},
    {"dit", "row_norm", {.kind = OP_NORM, .n_columns = DIT_DIM, .n_runs = 1}},
    {"dit", "self", {.kind = OP_ATTEND, .type = DTYPE_BF16}},
    {"dit", "cross", {.kind = OP_ATTEND, .type = DTYPE_BF16, .n_keys = DIT_CONDITION}},
    {"dit",
     "out",
     {.kind = OP_LINEAR,
      .type = DTYPE_INT8,
      .n_rows = DIT_DIM,
      .n_columns = DIT_DIM,
      .then = THEN_ADD}},
};

static void set_name(struct workload *w, const char *family, const char *part)
{
    snprintf(w->name, sizeof w->name, "%s/%s/%s%d/%s", family, dtype_name(w->type),
             workload_decodes(w) ? "decode" : "prefill", w->n_tokens, part);
}

/* The phases are one sequence decoding, 16 decoding, and a prefill. */
static void set_llama_phase(struct workload *w, int32_t phase, int32_t tp, int32_t n_prefill_tokens)
{
    w->n_seqs = phase == 1 ? 16 : 1;
    w->n_tokens = phase < 2 ? w->n_seqs : n_prefill_tokens;
    w->n_keys = phase < 2 ? DEPTH : n_prefill_tokens;
    w->n_heads = N_HEADS / tp;
    w->n_kv_heads = N_KV_HEADS / tp;
    w->head_dim = HEAD_DIM;
}

static void llama_workload(struct workload *w, int32_t index, int32_t n_prefill_tokens)
{
    const struct part *part = &parts[index % COUNT_OF(parts)];
    index /= COUNT_OF(parts);
    int32_t phase = index % 3, tp = index / 6 == 0 ? 1 : 8;
    enum dtype narrow = part->kind == OP_LINEAR ? DTYPE_INT8 : DTYPE_FP8;
    *w = (struct workload){.kind = part->kind,
                           .type = index / 3 % 2 == 0 ? narrow : DTYPE_BF16,
                           .n_rows = part->n_rows / tp,
                           .n_columns = part->n_columns,
                           .has_norm = part->has_norm,
                           .then = part->then};
    set_llama_phase(w, phase, tp, n_prefill_tokens);
    set_name(w, tp == 1 ? "tp1" : "tp8", part->name);
}

/* The int8 linears again. */
static void int4_workload(struct workload *w, int32_t index, int32_t n_prefill_tokens)
{
    static const int32_t linears[] = {0, 3, 4, 5}; /* among the parts */
    int32_t part = linears[index % 4], phase = index / 4 % 3, tp8 = index / 12;
    llama_workload(w, (tp8 * 6 + phase) * COUNT_OF(parts) + part, n_prefill_tokens);
    w->type = DTYPE_INT4;
    set_name(w, tp8 ? "tp8" : "tp1", parts[part].name);
}

static void mixture_workload(struct workload *w, int32_t index, int32_t n_prefill_tokens)
{
    const struct mixture *m = &mixtures[index / N_MIXTURE_PARTS / 3];
    int32_t part = index % N_MIXTURE_PARTS, type = part / 2 - 1;
    bool is_first = part % 2 == 0;
    if (type < 0)
        *w = (struct workload){.kind = is_first ? OP_ROUTE : OP_MIX,
                               .n_columns = is_first ? m->n_experts : m->dim / m->tp};
    else
        *w = (struct workload){.kind = OP_EXPERTS,
                               .type = expert_types[type],
                               .n_rows = (is_first ? 2 * m->ffn_dim : m->dim) / m->tp,
                               .n_columns = is_first ? m->dim : m->ffn_dim,
                               .has_norm = is_first,
                               .then = is_first ? THEN_SWIGLU : THEN_STORE};
    w->n_experts = m->n_experts;
    w->n_chosen = m->n_chosen;
    set_llama_phase(w, index / N_MIXTURE_PARTS % 3, m->tp, n_prefill_tokens);
    static const char *const names[2][2] = {{"down", "gate_up"}, {"mix", "route"}};
    set_name(w, m->family, names[type < 0][is_first]);
}

static void cache_workload(struct workload *w, int32_t index, int32_t n_prefill_tokens)
{
    const struct variant *variant = &cache_variants[index / 3];
    *w = variant->w;
    w->key_width = w->window ? 0 : HEAD_DIM / 2;
    set_llama_phase(w, index % 3, 1, n_prefill_tokens);
    set_name(w, variant->family, variant->name);
}

static void dit_workload(struct workload *w, int32_t index, int32_t n_prefill_tokens)
{
    *w = dit_parts[index].w;
    w->n_seqs = 1;
    w->n_tokens = DIT_PREFILLS * n_prefill_tokens;
    w->n_keys = w->n_keys ? w->n_keys : w->n_tokens;
    w->n_heads = w->n_kv_heads = DIT_HEADS;
    w->head_dim = DIT_HEAD_DIM;
    w->is_full = w->is_modulated = true;
    set_name(w, dit_parts[index].family, dit_parts[index].name);
}

bool workload_at(struct workload *w, int32_t index, int32_t n_prefill_tokens)
{
    static const struct {
        void (*make)(struct workload *w, int32_t index, int32_t n_prefill_tokens);
        int32_t n;
    } groups[] = {{llama_workload, 12 * COUNT_OF(parts)},
                  {int4_workload, 6 * 4},
                  {mixture_workload, 3 * N_MIXTURE_PARTS * COUNT_OF(mixtures)},
                  {cache_workload, 3 * COUNT_OF(cache_variants)},
                  {dit_workload, COUNT_OF(dit_parts)}};
    for (int32_t i = 0; i < COUNT_OF(groups); index -= groups[i++].n) {
        if (index < groups[i].n) {
            groups[i].make(w, index, n_prefill_tokens);
            return true;
        }
    }
    return false;
}

bool workload_chooses(const struct workload *w, int32_t token, int32_t expert)
{
    int32_t shift = token ? (int32_t)(random_unit(2, (uint64_t)token) * w->n_experts) : 0;
    return (expert + shift) % w->n_experts < w->n_chosen;
}

static int32_t count_used_experts(const struct workload *w)
{
    int32_t n = 0;
    for (int32_t e = 0; e < w->n_experts; e++) {
        bool is_used = false;
        for (int32_t token = 0; token < w->n_tokens && !is_used; token++)
            is_used = workload_chooses(w, token, e);
        n += is_used;
    }
    return n;
}

struct kv_stream workload_stream(const struct workload *w, bool is_values)
{
    int32_t width = is_values ? w->value_width : w->key_width;
    int32_t heads_per_unit = is_values ? w->heads_per_unit : 1;
    struct kv_stream s = {w->type, w->n_kv_heads, w->head_dim,
                          w->n_seqs * (int32_t)ceil_div(w->n_keys, PAGE_TOKENS)};
    if (width)
        s.latents =
            (struct kv_latents){{0}, w->n_kv_heads / heads_per_unit, width, heads_per_unit, 4, 3};
    return s;
}

struct kv_unit workload_unit(const struct workload *w, bool is_values)
{
    struct kv_stream s = workload_stream(w, is_values);
    int32_t width = kv_is_latent(&s) ? s.latents.widest : s.head_dim;
    return (struct kv_unit){
        width, width / 4, 0,
        kv_latent_block_bytes(s.type, width, width / 4, s.latents.top_bits, s.latents.bottom_bits)};
}

static int64_t position_bytes(const struct workload *w, bool is_values)
{
    struct kv_stream s = workload_stream(w, is_values);
    return kv_count_units(&s) * workload_unit(w, is_values).block_bytes / PAGE_TOKENS;
}

int64_t workload_bytes(const struct workload *w)
{
    if (w->kind == OP_ROUTE || w->kind == OP_MIX)
        return 4L * w->n_tokens * w->n_columns * (w->kind == OP_MIX ? w->n_chosen + 1 : 1);
    if (w->kind == OP_LINEAR || w->kind == OP_EXPERTS)
        return max_i32(count_used_experts(w), 1) * (w->n_rows / TILE_ROWS) *
               (tile_data_bytes(w->type, w->n_columns) + tile_scale_bytes(w->type, w->n_columns));
    if (w->kind == OP_PROJECT)
        return w->n_runs * projection_lines(w->n_columns, w->n_rows) * LINE_BYTES;
    if (w->kind == OP_NORM || w->kind == OP_SQUARES)
        return 4L * w->n_tokens * w->n_runs * w->n_columns;
    int64_t n_read = w->window && workload_decodes(w) ? w->window : w->n_keys;
    int64_t n_positions = w->kind == OP_APPEND ? w->n_tokens : w->n_seqs * n_read;
    return n_positions * (position_bytes(w, false) + position_bytes(w, true));
}

double workload_operations(const struct workload *w)
{
    if (w->kind == OP_LINEAR || w->kind == OP_PROJECT)
        return 2.0 * w->n_rows * w->n_columns * max_i32(w->n_runs, 1) * w->n_tokens;
    if (w->kind == OP_EXPERTS)
        return 2.0 * w->n_rows * w->n_columns * w->n_chosen * w->n_tokens;
    if (w->kind != OP_ATTEND)
        return 0;
    double n_seen = w->window ? min_i32(w->window, w->n_keys) : w->n_keys;
    if (!workload_decodes(w) && !w->is_full)
        n_seen -= n_seen * (n_seen - 1) / 2 / w->n_keys;
    return 2.0 * w->n_heads * (w->head_dim + workload_unit(w, true).width) * n_seen * w->n_tokens;
}
