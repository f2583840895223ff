#include "dit/describe.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/output.h"

json_t *dit_setup_json(const struct dit_source *source, struct dit_layout layout)
{
    return json_pack("{s:i, s:i, s:i, s:i, s:s, s:s}", "pass_split", layout.pass_split,
                     "token_split", layout.token_split, "tp", layout.tp, "pp", layout.pp, "weights",
                     dtype_name(source->block_type), "kv_cache_dtype",
                     dtype_name(dit_kv_type(source)));
}

struct dit_setup_text dit_setup_text(const struct dit_source *source, struct dit_layout layout)
{
    const struct dit_config *c = &source->config;
    bool cuts_weights = layout.tp * layout.pp > 1;
    struct dit_setup_text out;
    snprintf(
        out.text, sizeof out.text,
        "DiT of %d blocks, %d heads and %d tokens, %s weights, %s keys and values; %s %d x %s %d",
        c->n_blocks, c->n_heads, c->n_tokens, dtype_name(source->block_type),
        dtype_name(dit_kv_type(source)), cuts_weights ? "TP" : "pass split",
        cuts_weights ? layout.tp : layout.pass_split, cuts_weights ? "PP" : "token split",
        cuts_weights ? layout.pp : layout.token_split);
    return out;
}

json_t *dit_rank_entry(const struct dit_source *source, const struct dit_shape *shape,
                       int32_t world_rank)
{
    const struct dit_plan *plan = &shape->plan;
    struct dit_share share = dit_plan_share(plan, &shape->config);
    json_t *shards = json_array(), *passes = json_array();
    dit_source_share_files(shards, source, share);
    json_int_t weight_bytes = dit_source_share_bytes(source, share);
    free(share.tensors);
    for (int32_t pass = plan->passes.begin; pass < plan->passes.end; pass++)
        json_array_append_new(
            passes, json_string(pass == PASS_CONDITIONAL ? "conditional" : "unconditional"));
    return json_pack("{s:i, s:i, s:i, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:I, s:I}", "rank",
                     world_rank, "stage", plan->stage, "tp_rank", plan->tp_rank, "passes", passes,
                     "tokens", json_from_range(plan->tokens), "layers",
                     json_from_range(plan->blocks), "q_heads", json_from_range(plan->heads),
                     "kv_heads", json_from_range(plan->heads), "hidden_rows",
                     json_from_range(plan->dim_rows), "mlp_rows", json_from_range(plan->ffn_rows),
                     "shards", shards, "weight_bytes", weight_bytes, "kv_bytes_per_token",
                     (json_int_t)dit_kv_bytes_per_token(shape));
}
