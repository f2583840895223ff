#include "engine/dry_run.h"

#include <assert.h>
#include <string.h>

static struct projection *add_projections(struct project *op, struct arena *tables, int32_t n)
{
    struct projection *table = arena_take(tables, (size_t)n, sizeof *table);
    *op = (struct project){.projections = {(uintptr_t)table}, .n_projections = n};
    return table;
}

static void dry_run_stream(struct kv_layer *kv, struct arena *tables, const struct worker_setup *s,
                           int32_t layer, enum kv_side side)
{
    struct kv_share share;
    kv_share_of(&share, &s->kv, &s->plan, layer, side, 0);
    kv->streams[side] = share.stream;
    if (!kv_is_latent(&share.stream))
        return;
    int32_t n_units = share.stream.latents.n_units, head_dim = s->config->head_dim;
    struct kv_unit *units = arena_take(tables, (size_t)n_units, sizeof *units);
    memcpy(units, share.units, (size_t)n_units * sizeof *units);
    kv->streams[side].latents.units.addr = (uintptr_t)units;

    struct projection *down = add_projections(&kv->down[side], tables, n_units);
    for (int32_t i = 0; i < n_units; i++)
        down[i] =
            (struct projection){.n_in = share.heads_per_unit * head_dim, .n_out = units[i].width};
    if (side == KV_KEYS)
        return;
    struct range heads = s->plan.q_heads;
    int32_t readers_per_unit = s->config->n_heads / s->config->n_kv_heads * share.heads_per_unit;
    struct projection *lift = add_projections(&kv->value_lift, tables, range_size(heads));
    for (int32_t head = heads.begin; head < heads.end; head++)
        *lift++ = (struct projection){
            .n_in = units[head / readers_per_unit - share.first_unit].width, .n_out = head_dim};
}

void dry_run_open(struct dry_run *out, const struct worker_setup *s)
{
    *out = (struct dry_run){0};
    int32_t n_layers = range_size(s->plan.layers);
    struct kv_cache cache = {arena_take(&out->tables, (size_t)n_layers, sizeof *cache.layers),
                             kv_totals_of(&s->kv, &s->plan)};
    for (int32_t i = 0; i < n_layers; i++)
        for (enum kv_side side = KV_KEYS; side <= KV_VALUES; side++)
            dry_run_stream(&cache.layers[i], &out->tables, s, s->plan.layers.begin + i, side);
    struct dry_run_backend of_weights = backend_dry_run(), of_activations = backend_dry_run();
    struct decoder_weights weights;
    struct decoder_limits limits = limits_of_decoder(&s->limits);
    struct error err;
    bool ok = decoder_weights_load(&weights, &of_weights.backend, s->source, s->config, &s->plan,
                                   s->limits.max_positions, &err) &&
              decoder_pass_record(&out->decoder_pass, &of_activations.backend, s->config, &s->plan,
                                  &weights, &cache, &limits, &err);
    assert(ok);
    (void)ok;
    out->weight_bytes = of_weights.bytes;
    out->activation_bytes = of_activations.bytes;
    decoder_weights_close(&weights);
}

void dry_run_close(struct dry_run *dry_run)
{
    decoder_pass_close(&dry_run->decoder_pass);
    arena_close(&dry_run->tables);
}

/* A low-rank cache has a width for each head. */
bool dry_run_is_alike(const struct worker_setup *s, const struct plan *other)
{
    const struct plan *own = &s->plan;
    const struct model_config *c = s->config;
    for (const struct layer_spec *layer = c->kinds; layer < c->kinds + c->n_kinds; layer++)
        for (enum tensor_axis axis = 0; axis < N_TENSOR_AXES; axis++)
            if (range_size(plan_share(own, c, layer, axis)) !=
                range_size(plan_share(other, c, layer, axis)))
                return false;
    return own->stage == other->stage &&
           (!s->kv.profile || own->kv_heads.begin == other->kv_heads.begin);
}
