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

static bool read_part(void *data, void *scales, struct range tiles, void *context,
                      struct error *err)
{
    const struct part *part = context;
    tiles = (struct range){part->tiles.begin + tiles.begin, part->tiles.begin + tiles.end};
    return source_read_tiles(data, scales, part->source, &part->tensor, tiles, err);
}

/* Loads the matrices from role `first` to role `last` end to end, as one weight, and those of any
 * further experts after them. */
static bool load_matrix(struct weight *w, struct loader *l, enum tensor_role first,
                        enum tensor_role last, int32_t layer)
{
    int32_t n_copies =
        first >= ROLE_GATE && first <= ROLE_DOWN ? max_i32(l->config->experts.n, 1) : 1;
    struct tensor_spec leader = tensor_of(l->config, first, layer);
    int32_t n_tiles = 0, n_columns = leader.n_columns;
    for (enum tensor_role role = first; role <= last; role++)
        n_tiles += range_size(part_of(l, role, layer, 0).tiles);
    if (!backend_alloc_weight(l->backend, w, source_tensor_type(l->source, &leader),
                              n_copies * n_tiles, n_columns, l->err))
        return false;
    struct range filled = {0, 0};
    for (int32_t expert = 0; !l->backend->is_dry_run && expert < n_copies; expert++) {
        for (enum tensor_role role = first; role <= last; role++) {
            struct part part = part_of(l, role, layer, expert);
            filled = (struct range){filled.end, filled.end + range_size(part.tiles)};
            if (range_size(filled) > 0 &&
                !l->backend->load(l->backend, w, filled, (struct tile_reader){read_part, &part},
                                  l->err))
                return false;
        }
        progress_update(&l->progress,
                        l->progress.done + n_tiles * tile_data_bytes(w->type, n_columns));
    }
    w->n_tiles = n_tiles;
    return true;
}

/* Zero-padded to whole groups. The caller frees it. */
static float *room_for_vector(int32_t n)
{
    return memory_zeroed((size_t)round_up(n, GROUP_COLUMNS), sizeof(float));
}

static bool read_vector(float *out, struct loader *l, const struct tensor_spec *tensor)
{
    return l->backend->is_dry_run || source_read_vector(out, l->source, tensor, l->err);
}

/* The biases of the matrices in a weight, whose own roles run from `first_bias`. */
static bool load_bias(struct weight *w, struct loader *l, enum tensor_role first,
                      enum tensor_role last, enum tensor_role first_bias, int32_t layer)
{
    struct buffer bias = {0};
    bool ok = true;
    for (enum tensor_role role = first; ok && role <= last; role++) {
        struct tensor_spec tensor = tensor_of(l->config, first_bias + (role - first), layer);
        struct range tiles = part_of(l, role, layer, 0).tiles;
        float *whole = room_for_vector(tensor.n_rows);
        ok = read_vector(whole, l, &tensor);
        buffer_append(&bias, whole + tiles.begin * TILE_ROWS,
                      (size_t)range_size(tiles) * LINE_BYTES);
        free(whole);
    }
    ok = ok && backend_upload(l->backend, &w->bias, bias.data, bias.size, l->err);
    buffer_close(&bias);
    return ok;
}

/* A norm that the model lacks only multiplies by the factor. */
static bool load_scaled_norm(struct norm *norm, struct loader *l, enum tensor_role role,
                             int32_t layer, bool exists, float factor)
{
    struct tensor_spec tensor = tensor_of(l->config, role, layer);
    float *gain = room_for_vector(tensor.n_rows);
    *norm = (struct norm){.eps = l->config->norm_eps, .kind = exists ? NORM_RMS : NORM_AFFINE};
    bool ok = !exists || read_vector(gain, l, &tensor);
    for (int32_t i = 0; i < tensor.n_rows; i++)
        gain[i] = exists ? gain[i] * factor : factor;
    ok =
        ok && backend_upload(l->backend, &norm->gain, gain,
                             (size_t)round_up(tensor.n_rows, GROUP_COLUMNS) * sizeof *gain, l->err);
    free(gain);
    return ok;
}

static bool load_norm(struct norm *norm, struct loader *l, enum tensor_role role, int32_t layer)
{
    return load_scaled_norm(norm, l, role, layer, true, 1);
}

static bool load_head_norms(struct layer_weights *w, struct loader *l, int32_t layer)
{
    const struct model_config *c = l->config;
    double factor = c->rope.kind == ROPE_YARN ? c->rope.attention_factor : 1;
    return (!c->qk_norm && factor == 1) ||
           (load_scaled_norm(&w->q_norm, l, ROLE_Q_NORM, layer, c->qk_norm,
                             (float)(factor * factor)) &&
            (!c->qk_norm || load_norm(&w->k_norm, l, ROLE_K_NORM, layer)));
}

static bool load_layer(struct layer_weights *w, struct loader *l, int32_t layer)
{
    const struct model_config *c = l->config;
    return load_norm(&w->attn_norm, l, ROLE_ATTN_NORM, layer) &&
           load_matrix(&w->qkv, l, ROLE_Q, ROLE_V, layer) &&
           (!c->qkv_bias || load_bias(&w->qkv, l, ROLE_Q, ROLE_V, ROLE_Q_BIAS, layer)) &&
           load_head_norms(w, l, layer) && load_matrix(&w->out, l, ROLE_OUT, ROLE_OUT, layer) &&
           (!c->out_bias || load_bias(&w->out, l, ROLE_OUT, ROLE_OUT, ROLE_OUT_BIAS, layer)) &&
           load_norm(&w->ffn_norm, l, ROLE_FFN_NORM, layer) &&
           (c->experts.n == 0 || load_matrix(&w->router, l, ROLE_ROUTER, ROLE_ROUTER, layer)) &&
           load_matrix(&w->gate_up, l, ROLE_GATE, ROLE_UP, layer) &&
           load_matrix(&w->down, l, ROLE_DOWN, ROLE_DOWN, layer);
}

static bool load_tensors(struct decoder_weights *w, struct loader *l)
{
    const struct plan *plan = l->plan;
    bool first = plan->stage == 0, last = plan->stage == plan->layout.pp - 1;
    if (first && !load_matrix(&w->embedding, l, ROLE_EMBEDDING, ROLE_EMBEDDING, -1))
        return false;
    for (int32_t layer = plan->layers.begin; layer < plan->layers.end; layer++)
        if (!load_layer(&w->layers[layer - plan->layers.begin], l, layer))
            return false;
    if (!last)
        return true;
    w->head = w->embedding;
    return load_norm(&w->final_norm, l, ROLE_FINAL_NORM, -1) &&
           ((first && l->config->tied_head) || load_matrix(&w->head, l, ROLE_HEAD, ROLE_HEAD, -1));
}

static bool load_rope(struct dev_ptr *table, const struct loader *l, int32_t n_positions)
{
    int64_t row_bytes = l->config->head_dim * (int64_t)sizeof(float);
    bool ok = l->backend->alloc(l->backend, table, n_positions * row_bytes, l->err);
    if (l->backend->is_dry_run)
        return ok;
    float *rows = memory_zeroed(ROPE_POSITIONS_AT_ONCE, (size_t)row_bytes);
    for (int32_t first = 0; ok && first < n_positions; first += ROPE_POSITIONS_AT_ONCE) {
        struct range positions = {first, min_i32(first + ROPE_POSITIONS_AT_ONCE, n_positions)};
        rope_table(rows, &l->config->rope, l->config->head_dim, positions);
        ok = l->backend->write(l->backend, dev_ptr_at(*table, first * row_bytes), rows,
                               (size_t)(range_size(positions) * row_bytes), l->err);
    }
    free(rows);
    return ok;
}

bool decoder_weights_load(struct decoder_weights *weights, struct backend *backend,
                          struct source *source, const struct model_config *config,
                          const struct plan *plan, int32_t max_positions, struct error *err)
{
    struct loader l = {backend, source, config, plan, .err = err};
    *weights = (struct decoder_weights){
        .layers = memory_zeroed((size_t)range_size(plan->layers), sizeof *weights->layers)};
    if (backend->is_dry_run)
        return load_tensors(weights, &l) && load_rope(&weights->rope, &l, max_positions);
    int64_t bytes = source_share_bytes(source, plan);
    l.progress = progress_start("loading", PROGRESS_BYTES, 0, bytes);
    bool ok = source_begin_share(source, plan, err) && load_tensors(weights, &l);
    if (ok) {
        source_end_share(source);
        progress_update(&l.progress, bytes);
    }
    progress_finish(&l.progress);
    return ok && load_rope(&weights->rope, &l, max_positions);
}

void decoder_weights_close(struct decoder_weights *weights)
{
    free(weights->layers);
    *weights = (struct decoder_weights){0};
}
