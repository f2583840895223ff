/* What follows from a workload's description. */
#include "tests/gpu_check/workload.h"

#include "base/random.h"

struct range workload_positions(const struct workload *w, int32_t seq)
{
    int32_t n_tokens = seq < w->n_seqs - 1 ? 1 : w->n_tokens - seq;
    int32_t first = n_tokens > 1 && w->n_seqs > 1 ? 0 : max_i32(w->n_keys - n_tokens, 0);
    return (struct range){first, first + n_tokens};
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
    struct kv_stream s = {w->type, w->n_kv_heads,
                          is_values && w->value_dim ? w->value_dim : w->head_dim,
                          w->n_seqs * (int32_t)ceil_div(w->n_keys, PAGE_TOKENS)};
    s.has_exponents = w->type == DTYPE_FP8 && !width;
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
    return kv_count_units(&s) * workload_unit(w, is_values).block_bytes / PAGE_TOKENS +
           (s.has_exponents ? s.n_heads : 0);
}

int64_t workload_bytes(const struct workload *w)
{
    if (w->kind == OP_REORDER)
        return 4L * w->n_columns * (w->n_tokens + max_i32(count_used_experts(w), 1));
    if (w->kind == OP_ROUTE || w->kind == OP_CAP || w->kind == OP_MIX || w->kind == OP_SAMPLE)
        return 4L * w->n_tokens * w->n_columns * (w->kind == OP_MIX ? w->n_chosen + 1 : 1);
    if (w->kind == OP_LINEAR || w->kind == OP_EXPERTS)
        return max_i32(count_used_experts(w), 1) * (w->n_rows / TILE_ROWS) *
               tile_bytes(workload_format(w), w->n_columns);
    if (w->kind == OP_PROJECT)
        return w->n_runs * projection_lines(w->n_columns, w->n_rows) * LINE_BYTES;
    if (w->kind == OP_NORM || w->kind == OP_SQUARES)
        return 4L * w->n_tokens * w->n_runs * w->n_columns;
    int64_t n_positions = 0;
    for (int32_t s = 0; s < w->n_seqs; s++) {
        struct range fed = workload_positions(w, s);
        n_positions += w->kind == OP_APPEND ? range_size(fed)
                       : w->is_full
                           ? w->n_keys
                           : fed.end - (w->window ? max_i32(fed.begin + 1 - w->window, 0) : 0);
    }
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
    double n_pairs = 0;
    for (int32_t s = 0; s < w->n_seqs; s++)
        for (struct range fed = workload_positions(w, s); fed.begin < fed.end; fed.begin++)
            n_pairs +=
                w->is_full ? w->n_keys : min_i32(fed.begin + 1, w->window ? w->window : INT32_MAX);
    return 2.0 * w->n_heads * (w->head_dim + workload_unit(w, true).width) * n_pairs;
}
