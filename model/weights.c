#include "model/weights.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "model/loader.h"
#include "model/rope.h"

enum { ROPE_POSITIONS_AT_ONCE = 1024 };

/* The kernels divide scores by sqrt(head_dim). Any other factor on them goes onto the queries. */
static float query_factor(const struct layer_spec *spec)
{
    return (float)(rope_score_factor(&spec->rope) * spec->score_scale);
}

static float gain_factor(const struct loader *l, const struct layer_spec *spec,
                         enum tensor_role role)
{
    return role == ROLE_Q_NORM        ? query_factor(spec)
           : role == ROLE_ROUTER_NORM ? 1 / sqrtf((float)l->config->dim)
                                      : 1;
}

static bool load_layer_factor(struct norm *norm, struct loader *l, int32_t layer)
{
    struct tensor_spec tensor = tensor_of(l->config, ROLE_LAYER_FACTOR, layer);
    float factor = 1;
    return (l->backend->is_dry_run || source_read_vector(&factor, l->source, &tensor, l->err)) &&
           load_even_norm(norm, l, NORM_AFFINE, l->config->dim, factor);
}

/* Biases, and the later matrices of a product, go with its first. */
static bool load_role(struct layer_weights *w, struct loader *l, enum tensor_role role,
                      int32_t layer)
{
    struct weight *const products[N_ROLES] = {[ROLE_Q] = &w->qkv,
                                              [ROLE_OUT] = &w->out,
                                              [ROLE_GATE] = &w->mlp.gate_up,
                                              [ROLE_DOWN] = &w->mlp.down,
                                              [ROLE_SHARED_GATE] = &w->shared.gate_up,
                                              [ROLE_SHARED_DOWN] = &w->shared.down,
                                              [ROLE_ROUTER] = &w->router.matrix};
    struct norm *const norms[N_ROLES] = {
        [ROLE_ATTN_NORM] = &w->attn_norm,     [ROLE_ATTN_POST_NORM] = &w->attn_post_norm,
        [ROLE_Q_NORM] = &w->q_norm,           [ROLE_K_NORM] = &w->k_norm,
        [ROLE_FFN_NORM] = &w->mlp.norm,       [ROLE_FFN_POST_NORM] = &w->mlp.post_norm,
        [ROLE_SHARED_NORM] = &w->shared.norm, [ROLE_SHARED_POST_NORM] = &w->shared.post_norm,
        [ROLE_ROUTER_NORM] = &w->router.norm, [ROLE_EXPERTS_POST_NORM] = &w->experts_post_norm};
    struct dev_ptr *const vectors[N_ROLES] = {[ROLE_SINKS] = &w->sinks,
                                              [ROLE_CHOICE_BIAS] = &w->router.choice_bias,
                                              [ROLE_EXPERT_FACTORS] = &w->router.expert_factors};
    if (products[role])
        return load_product(products[role], l, role, layer);
    if (norms[role])
        return load_norm(norms[role], l, role, layer,
                         gain_factor(l, config_layer(l->config, layer), role));
    if (vectors[role])
        return load_vector(vectors[role], l, role, layer);
    if (role == ROLE_EXACT_ROUTER)
        return load_exact_router(&w->router.matrix, &w->router.n_parts, l, layer);
    return role != ROLE_LAYER_FACTOR || load_layer_factor(&w->factor, l, layer);
}

static bool load_layer(struct layer_weights *w, struct loader *l, int32_t layer)
{
    const struct layer_spec *spec = config_layer(l->config, layer);
    for (enum tensor_role role = 0; role < N_ROLES; role++)
        if (layer_has(spec, role) && !load_role(w, l, role, layer))
            return false;
    if (!layer_has(spec, ROLE_Q_NORM) && query_factor(spec) != 1 &&
        !load_even_norm(&w->q_norm, l, NORM_AFFINE, spec->head_dim, query_factor(spec)))
        return false;
    return (!spec->norms_values && spec->value_factor == 0) ||
           load_even_norm(&w->v_norm, l, spec->norms_values ? NORM_RMS : NORM_AFFINE,
                          spec->value_dim, spec->value_factor != 0 ? spec->value_factor : 1);
}

static bool load_tensors(struct decoder_weights *w, struct loader *l)
{
    const struct plan *plan = l->plan;
    bool first = plan->stage == 0, last = plan->stage == plan->layout.pp - 1;
    float scale = l->config->embedding_scale;
    if (first && (!load_product(&w->embedding, l, ROLE_EMBEDDING, -1) ||
                  (scale != 1 &&
                   !load_even_norm(&w->embedding_scale, l, NORM_AFFINE, l->config->dim, scale))))
        return false;
    for (int32_t layer = plan->layers.begin; layer < plan->layers.end; layer++)
        if (!load_layer(&w->layers[layer - plan->layers.begin], l, layer))
            return false;
    if (!last)
        return true;
    w->head = w->embedding;
    return load_norm(&w->final_norm, l, ROLE_FINAL_NORM, -1, 1) &&
           ((first && l->config->tied_head) || load_product(&w->head, l, ROLE_HEAD, -1));
}

static bool read_share(struct decoder_weights *w, struct loader *l)
{
    int64_t bytes = source_share_bytes(l->source, l->plan);
    l->progress = progress_start("loading", PROGRESS_BYTES, 0, bytes);
    bool ok = source_begin_share(l->source, l->plan, l->err) && load_tensors(w, l);
    if (ok) {
        source_end_share(l->source);
        progress_update(&l->progress, bytes);
    }
    progress_finish(&l->progress);
    return ok;
}

typedef void table_filler(float *out, const struct rope_config *rope, int32_t width,
                          struct range positions);

static bool load_table(struct dev_ptr *table, const struct loader *l, table_filler *fill,
                       const struct rope_config *rope, int32_t width, int32_t n_positions)
{
    int64_t row_bytes = width * (int64_t)sizeof(float);
    bool ok = l->backend->alloc(l->backend, table, n_positions * row_bytes, l->err);
    if (l->backend->is_dry_run)
        return ok;
    float *rows = memory_zeroed(ROPE_POSITIONS_AT_ONCE, (size_t)row_bytes);
    for (int32_t first = 0; ok && first < n_positions; first += ROPE_POSITIONS_AT_ONCE) {
        struct range positions = {first, min_i32(first + ROPE_POSITIONS_AT_ONCE, n_positions)};
        fill(rows, rope, width, positions);
        ok = l->backend->write(l->backend, dev_ptr_at(*table, first * row_bytes), rows,
                               (size_t)(range_size(positions) * row_bytes), l->err);
    }
    free(rows);
    return ok;
}

static bool load_rope(struct rope_tables *tables, const struct loader *l,
                      const struct layer_spec *spec, int32_t n_positions)
{
    const struct rope_config *rope = &spec->rope;
    return load_table(&tables->turns, l, rope_table, rope, rope_width(rope, spec->head_dim),
                      n_positions) &&
           (rope->query_growth == 0 ||
            load_table(&tables->query_factors, l, rope_query_factors, rope, 1, n_positions));
}

static bool load_ropes(struct decoder_weights *w, const struct loader *l, int32_t n_positions)
{
    const struct model_config *c = l->config;
    struct rope_tables tables[MAX_LAYER_KINDS] = {0}; /* by the first kind of layer to have each */
    for (int32_t layer = l->plan->layers.begin; layer < l->plan->layers.end; layer++) {
        const struct layer_spec *spec = config_layer(c, layer);
        int32_t kind = 0;
        while (!rope_equal(&c->kinds[kind].rope, &spec->rope) ||
               c->kinds[kind].head_dim != spec->head_dim)
            kind++;
        if (!tables[kind].turns.addr && !load_rope(&tables[kind], l, spec, n_positions))
            return false;
        w->layers[layer - l->plan->layers.begin].rope = tables[kind];
    }
    return true;
}

bool decoder_weights_load(struct decoder_weights *weights, struct backend *backend,
                          struct source *source, const struct model_config *config,
                          const struct plan *plan, int32_t max_positions, struct error *err)
{
    struct loader l = {backend, source, config, plan, .err = err};
    *weights = (struct decoder_weights){
        .layers = memory_zeroed((size_t)range_size(plan->layers), sizeof *weights->layers)};
    bool ok = backend->is_dry_run ? load_tensors(weights, &l) : read_share(weights, &l);
    weights->has_column_orders = l.met_column_order;
    return ok && load_ropes(weights, &l, max_positions);
}

void decoder_weights_close(struct decoder_weights *weights)
{
    free(weights->layers);
    *weights = (struct decoder_weights){0};
}
