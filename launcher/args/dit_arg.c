#include "launcher/args/dit_arg.h"

#include <stdlib.h>

#include "base/output.h"

bool dit_arg_open(struct dit_source **out, const struct options *o, bool plan_only,
                  struct error *err)
{
    struct dit_options options = {o->n_heads, o->byte_layout, o->job.model.quantization,
                                  o->job.model.dummy_weights, plan_only};
    return dit_source_open(out, o->job.model.name, options, err);
}

struct dit_shape dit_arg_shape(const struct dit_source *source, struct dit_layout layout,
                               int32_t ordered_rank, int32_t n_cond)
{
    const struct dit_config *config = &source->config;
    return (struct dit_shape){*config, dit_plan_make(config, layout, ordered_rank), n_cond,
                              dit_kv_type(source)};
}

json_t *dit_setup_json(const struct dit_source *source, struct dit_layout layout)
{
    return json_pack("{s:i, s:i, s:i, s:i, s:s, s:s}", "pass_split", layout.pass_split,
                     "token_split", layout.token_split, "tp", layout.tp, "pp", layout.pp, "weights",
                     dtype_name(source->block_type), "kv_cache_dtype",
                     dtype_name(dit_kv_type(source)));
}

void dit_setup_describe(struct buffer *line, const struct dit_source *source,
                        struct dit_layout layout)
{
    const struct dit_config *c = &source->config;
    buffer_format(line,
                  "DiT of %d blocks, %d heads and %d tokens, %s weights, %s keys and values; ",
                  c->n_blocks, c->n_heads, c->n_tokens, dtype_name(source->block_type),
                  dtype_name(dit_kv_type(source)));
    if (layout.tp * layout.pp > 1)
        buffer_format(line, "TP %d x PP %d", layout.tp, layout.pp);
    else
        buffer_format(line, "pass split %d x token split %d", layout.pass_split,
                      layout.token_split);
}

json_t *dit_rank_entry(const struct dit_source *source, const struct dit_shape *shape,
                       int32_t world_rank)
{
    const struct dit_plan *plan = &shape->plan;
    struct dit_share share = dit_plan_share(plan, &shape->config);
    json_t *shards = json_array(), *passes = json_array();
    dit_source_share_files(shards, source, share);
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
                     "shards", shards, "weight_bytes", (json_int_t)dit_weight_bytes(source, plan),
                     "kv_bytes_per_token", (json_int_t)dit_kv_bytes_per_token(shape));
}
