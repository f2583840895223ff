#include "model/weights.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/progress.h"
#include "model/rope.h"

enum { ROPE_POSITIONS_AT_ONCE = 1024 };

struct loader {
    struct backend *backend;
    struct source *source;
    const struct model_config *config;
    const struct plan *plan;
    struct progress progress;
    struct error *err;
};

/* The tiles of one tensor that this rank holds. */
struct part {
    struct source *source;
    struct tensor_spec tensor;
    struct range tiles;
};

static struct part part_of(const struct loader *l, enum tensor_role role, int32_t layer,
                           int32_t expert)
{
    struct tensor_spec tensor = tensor_of_expert(l->config, role, layer, expert);
    return (struct part){l->source, tensor, plan_tiles(l->plan, l->config, &tensor)};
}

static bool read_part(struct tile_run out, struct range tiles, void *context, struct error *err)
{
    const struct part *part = context;
    tiles = (struct range){part->tiles.begin + tiles.begin, part->tiles.begin + tiles.end};
    return source_read_tiles(out, part->source, &part->tensor, tiles, err);
}

/* Loads a product's matrices end to end, as one weight, and any further experts' after them. */
static bool load_matrices(struct weight *w, struct loader *l, const struct part *parts, int32_t n)
{
    struct tensor_spec leader = parts[0].tensor;
    int32_t n_tiles = 0, n_columns = leader.n_columns;
    for (int32_t i = 0; i < n; i++)
        n_tiles += range_size(parts[i].tiles);
    if (!backend_alloc_weight(l->backend, w, source_tensor_type(l->source, &leader),
                              leader.n_copies * n_tiles, n_columns, l->err))
        return false;
    struct range filled = {0, 0};
    for (int32_t expert = 0; !l->backend->is_dry_run && expert < leader.n_copies; expert++) {
        for (int32_t i = 0; i < n; i++) {
            struct part part = part_of(l, parts[i].tensor.role, leader.layer, expert);
            filled = (struct range){filled.end, filled.end + range_size(part.tiles)};
            if (range_size(filled) > 0 &&
                !l->backend->load(l->backend, w, filled, (struct tile_reader){read_part, &part},
                                  l->err))
                return false;
        }
        progress_update(&l->progress,
                        l->progress.done + n_tiles * tile_data_bytes(w->format, n_columns));
    }
    w->n_tiles = n_tiles;
    return true;
}

/* Zero-padded to whole groups. The caller frees it. */
static float *room_for_vector(int32_t n)
{
    return memory_zeroed((size_t)round_up(n, GROUP_COLUMNS), sizeof(float));
}

/* Gives a product one bias for all its tiles, if any of its matrices has one. */
static bool load_biases(struct weight *w, struct loader *l, const struct part *parts, int32_t n)
{
    const struct layer_spec *layer = config_layer(l->config, parts->tensor.layer);
    bool ok = true, has_any = false;
    for (int32_t i = 0; i < n; i++)
        has_any |= layer_has(layer, role_bias(parts[i].tensor.role));
    struct buffer bias = {0};
    for (const struct part *matrix = parts; ok && has_any && matrix < parts + n; matrix++) {
        enum tensor_role role = role_bias(matrix->tensor.role);
        float *whole = room_for_vector(matrix->tensor.n_rows);
        if (layer_has(layer, role)) {
            struct tensor_spec tensor = tensor_of(l->config, role, matrix->tensor.layer);
            ok = l->backend->is_dry_run || source_read_vector(whole, l->source, &tensor, l->err);
        }
        buffer_append(&bias, whole + matrix->tiles.begin * TILE_ROWS,
                      (size_t)range_size(matrix->tiles) * LINE_BYTES);
        free(whole);
    }
    ok = ok && (!has_any || backend_upload(l->backend, &w->bias, bias.data, bias.size, l->err));
    buffer_close(&bias);
    return ok;
}

/* Loads the matrices that run as one product. Their tiles lie in the order of their roles. */
static bool load_product(struct weight *w, struct loader *l, enum tensor_role leader, int32_t layer)
{
    struct part parts[N_ROLES] = {part_of(l, leader, layer, 0)};
    int32_t n = 1;
    for (enum tensor_role role = leader + 1; layer >= 0 && role < N_ROLES; role++)
        if (role_product(role) == leader && layer_has(config_layer(l->config, layer), role))
            parts[n++] = part_of(l, role, layer, 0);
    return load_matrices(w, l, parts, n) && (layer < 0 || load_biases(w, l, parts, n));
}

/* Makes a norm of n columns whose gain is the tensor's times the factor. Without a tensor, the norm
 * only multiplies by the factor. */
static bool load_gain(struct norm *norm, struct loader *l, const struct tensor_spec *tensor,
                      int32_t n, float factor)
{
    float *gain = room_for_vector(n);
    *norm = (struct norm){.eps = l->config->norm_eps, .kind = tensor ? NORM_RMS : NORM_AFFINE};
    bool ok =
        !tensor || l->backend->is_dry_run || source_read_gain(gain, l->source, tensor, l->err);
    for (int32_t i = 0; !l->backend->is_dry_run && i < n; i++)
        gain[i] = tensor ? gain[i] * factor : factor;
    ok = ok && backend_upload(l->backend, &norm->gain, gain,
                              (size_t)round_up(n, GROUP_COLUMNS) * sizeof *gain, l->err);
    free(gain);
    return ok;
}

static bool load_norm(struct norm *norm, struct loader *l, enum tensor_role role, int32_t layer,
                      float factor)
{
    struct tensor_spec tensor = tensor_of(l->config, role, layer);
    return load_gain(norm, l, &tensor, tensor.n_rows, factor);
}

/* The kernels divide scores by sqrt(head_dim). Any other factor on them goes onto the queries. */
static float query_factor(const struct layer_spec *spec)
{
    double yarn = spec->rope.kind == ROPE_YARN ? spec->rope.attention_factor : 1;
    return (float)(yarn * yarn * spec->score_scale);
}

static bool load_layer(struct layer_weights *w, struct loader *l, int32_t layer)
{
    /* Where each role goes. Biases, and the later matrices of a product, go with its first. */
    struct weight *const products[N_ROLES] = {[ROLE_Q] = &w->qkv,
                                              [ROLE_OUT] = &w->out,
                                              [ROLE_GATE] = &w->gate_up,
                                              [ROLE_DOWN] = &w->down,
                                              [ROLE_ROUTER] = &w->router};
    struct norm *const norms[N_ROLES] = {[ROLE_ATTN_NORM] = &w->attn_norm,
                                         [ROLE_FFN_NORM] = &w->ffn_norm,
                                         [ROLE_ATTN_POST_NORM] = &w->attn_post_norm,
                                         [ROLE_FFN_POST_NORM] = &w->ffn_post_norm,
                                         [ROLE_Q_NORM] = &w->q_norm,
                                         [ROLE_K_NORM] = &w->k_norm};
    const struct layer_spec *spec = config_layer(l->config, layer);
    float factor = query_factor(spec);
    bool ok = true;
    for (enum tensor_role role = 0; ok && role < N_ROLES; role++) {
        if (layer_has(spec, role) && products[role])
            ok = load_product(products[role], l, role, layer);
        else if (layer_has(spec, role) && norms[role])
            ok = load_norm(norms[role], l, role, layer, role == ROLE_Q_NORM ? factor : 1);
    }
    return ok && (layer_has(spec, ROLE_Q_NORM) || factor == 1 ||
                  load_gain(&w->q_norm, l, NULL, l->config->head_dim, factor));
}

static bool load_tensors(struct decoder_weights *w, struct loader *l)
{
    const struct plan *plan = l->plan;
    bool first = plan->stage == 0, last = plan->stage == plan->layout.pp - 1;
    float scale = l->config->embedding_scale;
    if (first && (!load_product(&w->embedding, l, ROLE_EMBEDDING, -1) ||
                  (scale != 1 && !load_gain(&w->embedding_scale, l, NULL, l->config->dim, scale))))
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

static bool load_rope(struct dev_ptr *table, const struct loader *l, const struct rope_config *rope,
                      int32_t n_positions)
{
    int64_t row_bytes = l->config->head_dim * (int64_t)sizeof(float);
    bool ok = l->backend->alloc(l->backend, table, n_positions * row_bytes, l->err);
    if (l->backend->is_dry_run)
        return ok;
    float *rows = memory_zeroed(ROPE_POSITIONS_AT_ONCE, (size_t)row_bytes);
    for (int32_t first = 0; ok && first < n_positions; first += ROPE_POSITIONS_AT_ONCE) {
        struct range positions = {first, min_i32(first + ROPE_POSITIONS_AT_ONCE, n_positions)};
        rope_table(rows, rope, l->config->head_dim, positions);
        ok = l->backend->write(l->backend, dev_ptr_at(*table, first * row_bytes), rows,
                               (size_t)(range_size(positions) * row_bytes), l->err);
    }
    free(rows);
    return ok;
}

static bool load_ropes(struct decoder_weights *w, const struct loader *l, int32_t n_positions)
{
    const struct model_config *c = l->config;
    struct dev_ptr tables[MAX_LAYER_KINDS] = {0}; /* by the first kind of layer with each RoPE */
    for (int32_t layer = l->plan->layers.begin; layer < l->plan->layers.end; layer++) {
        const struct rope_config *rope = &config_layer(c, layer)->rope;
        int32_t kind = 0;
        while (!rope_equal(&c->kinds[kind].rope, rope))
            kind++;
        if (!tables[kind].addr && !load_rope(&tables[kind], l, rope, n_positions))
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
    if (backend->is_dry_run)
        return load_tensors(weights, &l) && load_ropes(weights, &l, max_positions);
    int64_t bytes = source_share_bytes(source, plan);
    l.progress = progress_start("loading", PROGRESS_BYTES, 0, bytes);
    bool ok = source_begin_share(source, plan, err) && load_tensors(weights, &l);
    if (ok) {
        source_end_share(source);
        progress_update(&l.progress, bytes);
    }
    progress_finish(&l.progress);
    return ok && load_ropes(weights, &l, max_positions);
}

void decoder_weights_close(struct decoder_weights *weights)
{
    free(weights->layers);
    *weights = (struct decoder_weights){0};
}
