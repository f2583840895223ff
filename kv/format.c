#include "kv/format.h"

#include "kernels/op.h"
#include "kv/window_pages.h"

int32_t kv_useful_window(const struct model_config *config, int32_t max_positions)
{
    int32_t longest = 0;
    for (int32_t layer = 0; layer < config->n_layers; layer++) {
        int32_t window = config_layer(config, layer)->window;
        if (window > longest && window_span(window) < pages_for(max_positions))
            longest = window;
    }
    return longest;
}

enum state_kind kv_state_kind(const struct kv_format *f, int32_t layer)
{
    int32_t window = config_layer(f->config, layer)->window;
    return window > 0 && window <= f->window ? STATE_WINDOW : STATE_FULL;
}

int32_t kv_count_layers(const struct kv_format *f, enum state_kind kind)
{
    int32_t n = 0;
    for (int32_t layer = 0; layer < f->config->n_layers; layer++)
        n += kv_state_kind(f, layer) == kind;
    return n;
}

/* The widths of a stream's latents, or NULL for a dense stream. */
static const struct latent_spec *spec_of(const struct kv_format *f, int32_t layer,
                                         enum kv_side side)
{
    return f->profile && f->profile->layers[layer][side].n_units > 0
               ? &f->profile->layers[layer][side]
               : NULL;
}

static enum dtype asked_type(const struct kv_format *f, int32_t layer, enum kv_side side)
{
    const struct latent_spec *spec = spec_of(f, layer, side);
    return !spec || (spec->type == DTYPE_BF16 && f->type == DTYPE_F16) ? f->type : spec->type;
}

enum dtype kv_stream_type(const struct kv_format *f, int32_t layer, enum kv_side side)
{
    enum dtype type = asked_type(f, layer, side);
    enum dtype other = asked_type(f, layer, side == KV_KEYS ? KV_VALUES : KV_KEYS);
    return type == DTYPE_F16 && other != DTYPE_F16 ? DTYPE_BF16 : type;
}

bool kv_has_fp8(const struct kv_format *f, enum kv_kinds kinds)
{
    for (int32_t layer = 0; layer < f->config->n_layers; layer++)
        for (enum kv_side side = KV_KEYS; side <= KV_VALUES; side++)
            if (kv_stream_type(f, layer, side) == DTYPE_FP8 &&
                (kinds & (spec_of(f, layer, side) ? KV_LATENT : KV_DENSE)))
                return true;
    return false;
}

bool kv_can_clip(const struct kv_format *f)
{
    return kv_has_fp8(f, KV_LATENT) || (kv_has_fp8(f, KV_DENSE) && f->scales->are_fixed);
}

void kv_share_of(struct kv_share *share, const struct kv_format *f, const struct plan *plan,
                 int32_t layer, enum kv_side side, int32_t n_pages)
{
    const struct latent_spec *spec = spec_of(f, layer, side);
    struct kv_stream *s = &share->stream;
    const struct layer_spec *shape = config_layer(f->config, layer);
    struct range kv_heads = plan_kv_heads(plan, f->config, shape);
    *s = (struct kv_stream){kv_stream_type(f, layer, side), range_size(kv_heads),
                            side == KV_KEYS ? shape->head_dim : shape->value_dim, n_pages};
    struct range heads =
        spec && side == KV_VALUES ? plan_value_heads(plan, f->config, shape) : kv_heads;
    share->heads_per_unit = spec ? kv_profile_unit_heads(f->profile, side) : 1;
    share->first_unit = heads.begin / share->heads_per_unit;
    share->n_columns = 0;
    s->is_windowed = kv_state_kind(f, layer) == STATE_WINDOW;
    s->has_exponents = !spec && s->type == DTYPE_FP8 && !f->scales->are_fixed;
    share->page_bytes = spec ? 0 : kv_page_bytes(s);
    share->bytes = share->page_bytes * n_pages;
    if (!spec)
        return;
    s->latents = (struct kv_latents){.n_units = range_size(heads) / share->heads_per_unit,
                                     .heads_per_unit = share->heads_per_unit,
                                     .top_bits = spec->top_bits,
                                     .bottom_bits = spec->bottom_bits};
    for (int32_t i = 0; i < s->latents.n_units; i++) {
        int32_t width = spec->widths[share->first_unit + i];
        int32_t n_top = latent_top_channels(spec, share->first_unit + i);
        int32_t block_bytes =
            kv_latent_block_bytes(s->type, width, n_top, spec->top_bits, spec->bottom_bits);
        share->units[i] =
            (struct kv_unit){width, n_top, share->n_columns, block_bytes, share->bytes};
        share->n_columns += (int32_t)round_up(width, LATENT_ALIGN);
        share->page_bytes += block_bytes;
        share->bytes += round_up((int64_t)block_bytes * n_pages, LINE_BYTES);
        s->latents.widest = max_i32(s->latents.widest, width);
    }
}

/* Bounds on a stream's scales, peaks, units and lists of projections, with their alignment. */
enum { STREAM_TABLE_BYTES = 1024, HEAD_TABLE_BYTES = 128 };

/* f32 on the way down, and at most that on the way up, each with a bias and in whole tiles. */
static int64_t most_factor_bytes(const struct kv_share *share)
{
    int64_t n_dense = share->heads_per_unit * round_up(share->stream.head_dim, TILE_ROWS);
    return 2 * (int64_t)sizeof(float) * (share->n_columns + share->stream.latents.n_units) *
           (n_dense + 1);
}

struct kv_totals kv_totals_of(const struct kv_format *f, const struct plan *plan)
{
    struct kv_totals totals = {0};
    struct kv_share share;
    int64_t n_heads = range_size(plan->q_heads);
    for (int32_t layer = plan->layers.begin; layer < plan->layers.end; layer++) {
        for (enum kv_side side = KV_KEYS; side <= KV_VALUES; side++) {
            kv_share_of(&share, f, plan, layer, side, 0);
            totals.bytes_per_token[kv_state_kind(f, layer)] += share.page_bytes / PAGE_TOKENS;
            totals.latent_columns[side] = max_i32(totals.latent_columns[side], share.n_columns);
            totals.factor_bytes += most_factor_bytes(&share);
            totals.table_bytes += STREAM_TABLE_BYTES + HEAD_TABLE_BYTES * n_heads;
        }
        int32_t width = (int32_t)round_up(share.stream.latents.widest, LATENT_ALIGN);
        totals.sum_columns = max_i32(totals.sum_columns, width * range_size(plan->q_heads));
    }
    return totals;
}
