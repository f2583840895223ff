/* The workloads: the ops of a model's layer as one rank sees them. */
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "kernels/cuda/tuning.h"
#include "kernels/exp2.h"
#include "tests/gpu_check/workload.h"

enum { HEAD_DIM = 128, N_KV_HEADS = 8, DEPTH = 4096, VOCAB_SIZE = 128256, MOST_HEAD_ROWS = 256 };
enum { DIT_HEADS = 16, DIT_HEAD_DIM = 72, DIT_DIM = 1152, DIT_CONDITION = 1374, DIT_PREFILLS = 4 };

/* The first model is Llama-8B, whose families go by their cut alone. */
static const struct model {
    const char *family;
    int32_t tp, dim, ffn_dim, n_heads, n_experts, n_chosen;
} dense_models[] =
    {
        {"tp1", 1, 4096, 14336, 32},      {"tp8", 8, 4096, 14336, 32},
        {"tp2-70b", 2, 8192, 28672, 64},  {"tp8-70b", 8, 8192, 28672, 64},
        {"tp1-small", 1, 1024, 3072, 16},
},
  gpt_oss = {"tp1-gptoss", 1, 2880, 2880, 64, 32, 4},
  mixtures[] = {
      {"tp1-qwen3moe", 1, 2048, 768, 32, 128, 8},
      {"tp1-mixtral", 1, 4096, 14336, 32, 8, 2},
      {"tp8-mixtral", 8, 4096, 14336, 32, 8, 2},
};

static const char *const own_labels[] = {"bf16", "int8", "int4"};

/* Labels of format_samples[], for weights that run as stored. The first two are those that a tuning
 * table has rows for. */
enum { N_TUNED_LABELS = 2 };
static const char *const stored_labels[] = {
    "fp8-block", "mxfp4", "fp8-channel", "int8-channel", "nvfp4", "int4-g32", "int4-g128-zeros"};
static const enum dtype cache_types[] = {DTYPE_BF16, DTYPE_FP8};

/* Workloads with names of their own. Each keeps half of each key unless it has a window. */
static const struct named {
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

/* The kinds of attention layer in other families, each whole. */
static const struct layer_kind {
    const char *family, *name;
    int32_t n_heads, n_kv_heads, head_dim, value_dim, rope_dim, window;
    bool has_sinks;
} layer_kinds[] = {
    {"gpt-oss", "local", 64, 8, 64, .window = 128, .has_sinks = true},
    {"gpt-oss", "global", 64, 8, 64, .has_sinks = true},
    {"glm4", "global", 96, 8, 128, .rope_dim = 64},
    {"mimo", "local", 64, 8, 192, 128, 64, .window = 128, .has_sinks = true},
    {"mimo", "global", 64, 4, 192, 128, 64},
    {"gemma4", "local", 32, 16, 256, .window = 1024},
    {"gemma4", "global", 32, 4, 512},
};

/* An f32 router with groups; act-order in Llama-8B and in Qwen3's experts; Gemma 4's logits. */
static const struct named small_ops[] = {
    {"biased",
     "route",
     {.kind = OP_ROUTE, .n_columns = 3 * 256, .n_experts = 256, .n_chosen = 8, .n_groups = 8}},
    {"act-order", "dense", {.kind = OP_REORDER, .n_columns = 14336}},
    {"act-order",
     "experts",
     {.kind = OP_REORDER, .n_columns = 2048, .n_experts = 128, .n_chosen = 8}},
    {"capped", "logits", {.kind = OP_CAP, .n_columns = 262144}},
};

static const struct named dit_parts[] = {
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

/* Logits of noise are flat, which is the worst case for top-p. A cold draw has about 20 choices. */
static const struct sampling {
    const char *name;
    float temperature, top_p;
    int32_t top_k, n_top;
} samplings[] = {
    {"greedy", 0, 1, 0, NO_SCORES},         {"temperature", 1, 1, 0, NO_SCORES},
    {"flat_top_p", 1, 0.9F, 0, NO_SCORES},  {"cold_top_p", 3e-4F, 0.9F, 0, NO_SCORES},
    {"top_k_50_p", 1, 0.9F, 50, NO_SCORES}, {"top_k_5000_p", 1, 0.9F, 5000, NO_SCORES},
    {"logprobs", 0, 1, 0, MAX_TOP_SCORES},
};

struct list {
    struct workload *all;
    int32_t n, n_prefill_tokens;
};

struct phase {
    int32_t n_seqs, n_tokens, n_keys;
};

static struct phase decoding(int32_t n_seqs)
{
    return (struct phase){n_seqs, n_seqs, DEPTH};
}

static struct phase prefilling(int32_t n_tokens)
{
    return (struct phase){1, n_tokens, n_tokens};
}

/* One sequence decoding, 16 decoding, and a prefill. */
enum { N_USUAL_PHASES = 3 };
static struct phase usual_phase(const struct list *l, int32_t index)
{
    return index < 2 ? decoding(index ? 16 : 1) : prefilling(l->n_prefill_tokens);
}

/* One decoding sequence, and a quarter of a prefill. */
static struct phase beside_prompt(const struct list *l, int32_t n_keys)
{
    return (struct phase){2, 1 + (int32_t)ceil_div(l->n_prefill_tokens, 4), n_keys};
}

static void add(struct list *l, const char *family, const char *part, struct phase phase,
                struct workload w)
{
    w.n_seqs = phase.n_seqs;
    w.n_tokens = phase.n_tokens;
    w.n_keys = w.n_keys ? w.n_keys : phase.n_keys;
    const char *kind = workload_decodes(&w) ? "decode" : w.n_seqs > 1 ? "mixed" : "prefill";
    snprintf(w.name, sizeof w.name, "%s/%s/%s%d/%s", family,
             w.stored ? w.stored->label : dtype_name(w.type), kind, w.n_tokens, part);
    l->all = memory_resize(l->all, (size_t)l->n + 1, sizeof *l->all);
    l->all[l->n++] = w;
}

static struct workload with_heads(struct workload w, const struct model *m)
{
    w.n_heads = m->n_heads / m->tp;
    w.n_kv_heads = N_KV_HEADS / m->tp;
    w.head_dim = HEAD_DIM;
    return w;
}

static const struct format_sample *sample_of(const char *label)
{
    const struct format_sample *sample = format_samples;
    while (strcmp(sample->label, label) != 0)
        sample++;
    return sample;
}

static struct workload matrix(const struct model *m, const char *label, int32_t n_rows,
                              int32_t n_columns, enum then then, bool has_norm)
{
    const struct format_sample *sample = sample_of(label);
    return (struct workload){.kind = m->n_experts ? OP_EXPERTS : OP_LINEAR,
                             .type = sample->format.type,
                             .stored = weight_format_is_own(sample->format) ? NULL : sample,
                             .n_rows = n_rows / m->tp,
                             .n_columns = n_columns,
                             .has_norm = has_norm,
                             .then = then,
                             .n_experts = m->n_experts,
                             .n_chosen = m->n_chosen};
}

static void add_mlp(struct list *l, const struct model *m, const char *label, struct phase phase)
{
    add(l, m->family, "gate_up", phase,
        matrix(m, label, 2 * m->ffn_dim, m->dim, THEN_SWIGLU, true));
    add(l, m->family, "down", phase,
        matrix(m, label, m->dim, m->ffn_dim, m->n_experts ? THEN_STORE : THEN_ADD, false));
}

/* At the tokens of each of a table's buckets, or else at 1 and 64 and in a prefill. */
static void add_linears(struct list *l, const struct model *m, const char *label, bool is_tuned)
{
    int32_t n_query = m->n_heads * HEAD_DIM, n_qkv = n_query + 2 * N_KV_HEADS * HEAD_DIM;
    for (int32_t i = 0; i < N_TOKEN_BUCKETS; i++) {
        struct phase phase =
            i < N_TOKEN_BUCKETS - 1 ? decoding(bucket_tokens[i]) : prefilling(l->n_prefill_tokens);
        phase.n_keys = 1;
        if (!is_tuned && i < N_TOKEN_BUCKETS - 1 && phase.n_tokens != 1 && phase.n_tokens != 64)
            continue;
        add(l, m->family, "qkv", phase, matrix(m, label, n_qkv, m->dim, THEN_STORE, true));
        add(l, m->family, "out", phase, matrix(m, label, m->dim, n_query, THEN_ADD, false));
        add_mlp(l, m, label, phase);
        if (m == dense_models && bucket_tokens[i] <= MOST_HEAD_ROWS &&
            weight_format_is_own(sample_of(label)->format))
            add(l, "tp1-head", "head", phase,
                matrix(m, label, VOCAB_SIZE, m->dim, THEN_STORE, true));
    }
}

static void add_attention(struct list *l, const struct model *m, enum dtype type)
{
    struct workload attend = with_heads((struct workload){.kind = OP_ATTEND, .type = type}, m);
    struct workload append = attend;
    append.kind = OP_APPEND;
    for (int32_t i = 0; i < N_USUAL_PHASES; i++) {
        add(l, m->family, "append", usual_phase(l, i), append);
        add(l, m->family, "attend", usual_phase(l, i), attend);
    }
    int32_t n = l->n_prefill_tokens, n_chunk = (int32_t)ceil_div(n, 4);
    add(l, m->family, "attend1k", (struct phase){256, 256, 1024}, attend);
    add(l, m->family, "attend", (struct phase){33, 32 + n, max_i32(DEPTH, n)}, attend);

    char family[24];
    snprintf(family, sizeof family, "%s-short", m->family);
    add(l, family, "attend1k", (struct phase){1, 1, 1024}, attend);
    snprintf(family, sizeof family, "%s-long", m->family);
    add(l, family, "attend32k", (struct phase){1, 1, 32768}, attend);
    add(l, family, "attend128k", (struct phase){1, 1, 131072}, attend);
    add(l, family, "attend32k", (struct phase){1, n_chunk, 32768}, attend);
    add(l, family, "attend32k", beside_prompt(l, 32768), attend);
}

static void add_mixture(struct list *l, const struct model *m, struct phase phase)
{
    struct workload w = {.n_experts = m->n_experts, .n_chosen = m->n_chosen};
    w.kind = OP_ROUTE, w.n_columns = m->n_experts;
    add(l, m->family, "route", phase, w);
    w.kind = OP_MIX, w.n_columns = m->dim / m->tp;
    add(l, m->family, "mix", phase, w);
    for (int32_t i = 0; i < COUNT_OF(own_labels); i++)
        add_mlp(l, m, own_labels[i], phase);
}

/* A rank of 8 has every format. The whole layer, which takes longer, has those that are tuned. */
static void add_stored(struct list *l)
{
    for (int32_t i = 0; i < COUNT_OF(stored_labels); i++) {
        if (i < N_TUNED_LABELS)
            add_linears(l, &dense_models[0], stored_labels[i], true);
        add_linears(l, &dense_models[1], stored_labels[i], i < N_TUNED_LABELS);
    }
    for (int32_t i = 0; i < N_USUAL_PHASES; i++) {
        add_mlp(l, &gpt_oss, "mxfp4", usual_phase(l, i));
        add_mlp(l, &mixtures[0], "fp8-block", usual_phase(l, i));
        add_mlp(l, &mixtures[0], "nvfp4", usual_phase(l, i));
    }
}

static void add_cache_variant(struct list *l, const struct named *v, struct phase phase)
{
    struct workload w = with_heads(v->w, dense_models);
    w.key_width = w.window ? 0 : HEAD_DIM / 2;
    add(l, v->family, v->name, phase, w);
}

static void add_layer_kind(struct list *l, const struct layer_kind *k, enum dtype type)
{
    struct workload w = {.kind = OP_ATTEND,
                         .type = type,
                         .n_heads = k->n_heads,
                         .n_kv_heads = k->n_kv_heads,
                         .head_dim = k->head_dim,
                         .value_dim = k->value_dim,
                         .rope_dim = k->rope_dim,
                         .window = k->window,
                         .has_sinks = k->has_sinks};
    for (int32_t i = 0; i < N_USUAL_PHASES; i++)
        add(l, k->family, k->name, usual_phase(l, i), w);
    w.kind = OP_APPEND;
    if (!k->window)
        add(l, k->family, "append", prefilling(l->n_prefill_tokens), w);
}

static void add_dit_part(struct list *l, const struct named *part)
{
    struct workload w = part->w;
    w.n_heads = w.n_kv_heads = DIT_HEADS;
    w.head_dim = DIT_HEAD_DIM;
    w.is_full = w.is_modulated = true;
    add(l, part->family, part->name, prefilling(DIT_PREFILLS * l->n_prefill_tokens), w);
}

static void add_sampling(struct list *l, const struct sampling *s, int32_t n_rows)
{
    struct sample_row row = {.sharpness = s->temperature > 0 ? LOG2_E / s->temperature : 0,
                             .top_k = s->top_k,
                             .top_p = s->top_p,
                             .first_mask = -1,
                             .n_top = s->n_top,
                             .scored_id = -1};
    add(l, "tp1-sample", s->name, (struct phase){n_rows, n_rows, 1},
        (struct workload){.kind = OP_SAMPLE, .n_columns = VOCAB_SIZE, .sampling = row});
}

struct workload *workload_list(int32_t *n, int32_t n_prefill_tokens)
{
    struct list l = {.n_prefill_tokens = n_prefill_tokens};
    for (const struct model *m = dense_models; m < dense_models + COUNT_OF(dense_models); m++) {
        for (int32_t i = 0; i < COUNT_OF(own_labels); i++)
            add_linears(&l, m, own_labels[i], true);
        for (int32_t i = 0; i < COUNT_OF(cache_types) && (m == dense_models || m->tp == 8); i++)
            add_attention(&l, m, cache_types[i]);
    }
    for (int32_t i = 0; i < COUNT_OF(mixtures) * N_USUAL_PHASES; i++)
        add_mixture(&l, &mixtures[i / N_USUAL_PHASES], usual_phase(&l, i % N_USUAL_PHASES));
    for (const struct named *s = small_ops; s < small_ops + COUNT_OF(small_ops); s++)
        for (int32_t i = 0; i < N_USUAL_PHASES - (s->w.kind == OP_CAP); i++)
            add(&l, s->family, s->name, usual_phase(&l, i), s->w);
    add_stored(&l);
    for (int32_t i = 0; i < COUNT_OF(cache_variants) * N_USUAL_PHASES; i++)
        add_cache_variant(&l, &cache_variants[i / N_USUAL_PHASES],
                          usual_phase(&l, i % N_USUAL_PHASES));
    for (const struct named *v = cache_variants; v < cache_variants + COUNT_OF(cache_variants); v++)
        if (v->w.kind == OP_ATTEND)
            add_cache_variant(&l, v, beside_prompt(&l, 2 * DEPTH));
    for (const struct layer_kind *k = layer_kinds; k < layer_kinds + COUNT_OF(layer_kinds); k++)
        for (int32_t i = 0; i < COUNT_OF(cache_types); i++)
            add_layer_kind(&l, k, cache_types[i]);
    for (int32_t i = 0; i < COUNT_OF(dit_parts); i++)
        add_dit_part(&l, &dit_parts[i]);
    for (int32_t i = 0; i < 2 * COUNT_OF(samplings); i++)
        add_sampling(&l, &samplings[i / 2], i % 2 ? MOST_HEAD_ROWS : 1);
    *n = l.n;
    return l.all;
}
