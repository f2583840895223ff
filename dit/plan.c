#include "dit/plan.h"

#include "base/kv_stream.h"
#include "base/memory.h"
#include "base/tile.h"
#include "shard/share.h"

bool dit_layout_resolve(struct dit_layout *out, struct layout asked, int32_t n_ranks,
                        bool is_guided, struct error *err)
{
    *out = (struct dit_layout){is_guided ? N_DIT_PASSES : 1, 1, 1, 1, 1};
    if (asked.dp > 1)
        return error_input(err,
                           "--dp is %d, but a DiT makes one sample, which needs no replicas; drop "
                           "it, or start a job for each sample",
                           asked.dp);
    if (asked.tp == 0 && asked.pp == 0) {
        out->pass_split = common_divisor(n_ranks, out->n_passes);
        out->token_split = n_ranks / out->pass_split;
        return true;
    }
    if (!layout_resolve(&asked, n_ranks, 1, err))
        return error_advise(err, "with neither flag, any rank count works");
    out->tp = asked.tp;
    out->pp = asked.pp;
    return true;
}

/* Later stages take the extra blocks, so rank 0 always has one. */
static struct range share_blocks(int32_t n_blocks, int32_t stage, int32_t pp)
{
    struct range from_end = range_share(n_blocks, pp - 1 - stage, pp);
    return (struct range){n_blocks - from_end.end, n_blocks - from_end.begin};
}

struct dit_plan dit_plan_make(const struct dit_config *config, struct dit_layout layout,
                              int32_t ordered_rank)
{
    int32_t group = ordered_rank / dit_group_size(layout), tp_rank = ordered_rank % layout.tp;
    int32_t stage = (group + layout.pp - 1) % layout.pp;
    return (struct dit_plan){
        .layout = layout,
        .ordered_rank = ordered_rank,
        .stage = stage,
        .tp_rank = tp_rank,
        .passes = range_share(layout.n_passes, group % layout.pass_split, layout.pass_split),
        .blocks = share_blocks(config->n_blocks, stage, layout.pp),
        .tokens = share_in_units(config->n_tokens, PAGE_TOKENS, ordered_rank % layout.token_split,
                                 layout.token_split),
        .heads = range_share(config->n_heads, tp_rank, layout.tp),
        .dim_rows = share_in_units(config->dim, TILE_ROWS, tp_rank, layout.tp),
        .ffn_rows = share_in_groups_or_tiles(config->ffn_dim, tp_rank, layout.tp),
    };
}

static bool stage_holds(const struct dit_plan *plan, const struct dit_tensor *tensor)
{
    if (tensor->block >= 0)
        return range_has(plan->blocks, tensor->block);
    if (tensor->role >= DIT_BLOCK_END)
        return dit_plan_is_last(plan);
    bool embeds_latent = tensor->role >= DIT_LATENT_IN;
    return !embeds_latent || plan->stage == 0;
}

static struct range rows_of(const struct dit_plan *plan, const struct dit_config *config,
                            const struct dit_tensor *part)
{
    switch (part->role) {
    case DIT_POSITIONS:
        return plan->tokens;
    case DIT_QKV:
    case DIT_QKV_BIAS:
    case DIT_Q_NORM:
    case DIT_K_NORM:
    case DIT_CROSS_Q:
    case DIT_CROSS_Q_BIAS:
    case DIT_CROSS_KV:
    case DIT_CROSS_KV_BIAS:
    case DIT_CROSS_Q_NORM:
    case DIT_CROSS_K_NORM:
        return rows_of_heads(plan->heads, config->head_dim);
    case DIT_OUT:
    case DIT_OUT_BIAS:
    case DIT_CROSS_OUT:
    case DIT_CROSS_OUT_BIAS:
    case DIT_DOWN:
    case DIT_DOWN_BIAS:
        return plan->dim_rows;
    case DIT_GATE:
    case DIT_UP:
        return plan->ffn_rows;
    default:
        return (struct range){0, part->n_rows};
    }
}

struct dit_tensor dit_plan_slice(const struct dit_plan *plan, const struct dit_config *config,
                                 struct dit_tensor whole, int32_t part)
{
    struct dit_tensor rows = dit_tensor_part(whole, part);
    return dit_tensor_slice(rows, stage_holds(plan, &whole) ? rows_of(plan, config, &rows)
                                                            : (struct range){0, 0});
}

struct dit_share dit_plan_share(const struct dit_plan *plan, const struct dit_config *config)
{
    int32_t n_parts = 0, n = 0;
    for (int32_t i = 0; i < dit_tensor_count(config); i++)
        n_parts += dit_tensor_at(config, i).n_parts;
    struct dit_tensor *slices = memory_zeroed((size_t)n_parts, sizeof *slices);
    for (int32_t i = 0; i < dit_tensor_count(config); i++) {
        struct dit_tensor whole = dit_tensor_at(config, i);
        for (int32_t part = 0; part < whole.n_parts; part++) {
            slices[n] = dit_plan_slice(plan, config, whole, part);
            n += slices[n].n_rows > 0;
        }
    }
    return (struct dit_share){slices, n};
}
