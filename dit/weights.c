#include "dit/weights.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/progress.h"
#include "model/rows.h"

enum { POSITIONS_AT_ONCE = 256 };

static const float RMS_EPS = 1e-8F, CROSS_EPS = 1e-5F, LATENT_EPS = 1e-6F;

struct loader {
    struct backend *backend;
    struct dit_source *source;
    const struct dit_config *config;
    const struct dit_plan *plan;
    int32_t block; /* being loaded */
    struct progress progress;
    struct error *err;
};

struct slice {
    struct dit_source *source;
    struct dit_tensor tensor;
};

static struct dit_tensor whole(const struct loader *l, enum dit_role role)
{
    return dit_tensor_of(l->config, role, l->block);
}

static struct dit_tensor own_part(const struct loader *l, enum dit_role role, int32_t part)
{
    return dit_plan_slice(l->plan, l->config, whole(l, role), part);
}

static bool read_slice(struct tile_run out, struct range tiles, void *context, struct error *err)
{
    const struct slice *slice = context;
    return dit_source_read_tiles(out, slice->source, &slice->tensor, tiles, err);
}

static bool read_f32(float *out, struct loader *l, const struct dit_tensor *rows)
{
    return l->backend->is_dry_run || dit_source_read_f32(out, l->source, rows, l->err);
}

/* Each part of a vector starts on a tile, and the whole is padded to a group. */
static bool load_vector(struct dev_ptr *out, struct loader *l, enum dit_role role)
{
    int32_t n_parts = whole(l, role).n_parts;
    int64_t stride = round_up(own_part(l, role, 0).n_rows, TILE_ROWS);
    if (stride == 0)
        return true;
    size_t n_padded = (size_t)round_up(n_parts * stride, GROUP_COLUMNS);
    float *values = memory_zeroed(n_padded, sizeof *values);
    bool ok = true;
    for (int32_t part = 0; ok && part < n_parts; part++) {
        struct dit_tensor rows = own_part(l, role, part);
        ok = read_f32(values + part * stride, l, &rows);
    }
    ok = ok && backend_upload(l->backend, out, values, n_padded * sizeof *values, l->err);
    free(values);
    return ok;
}

static bool load_on_host(float **out, struct loader *l, enum dit_role role)
{
    struct dit_tensor vector = whole(l, role);
    *out = memory_zeroed((size_t)vector.n_rows, sizeof **out);
    bool ok = true;
    for (int32_t part = 0; ok && part < vector.n_parts; part++) {
        struct dit_tensor rows = dit_tensor_part(vector, part);
        ok = read_f32(*out + rows.first_row, l, &rows);
    }
    return ok;
}

/* Loads n_roles matrices of one shape, from `first` on, as one weight. */
static bool load_matrices(struct weight *w, struct loader *l, enum dit_role first, int32_t n_roles)
{
    struct dit_tensor shape = own_part(l, first, 0);
    int32_t n_parts = whole(l, first).n_parts, n_tiles = range_size(dit_tensor_tiles(&shape));
    if (!backend_alloc_weight(l->backend, w,
                              weight_format_of(dit_source_matrix_type(l->source, &shape)),
                              n_roles * n_parts * n_tiles, shape.n_columns, l->err))
        return false;
    if (l->backend->is_dry_run)
        return true;
    for (int32_t i = 0; n_tiles > 0 && i < n_roles * n_parts; i++) {
        struct slice slice = {l->source, own_part(l, first + i / n_parts, i % n_parts)};
        if (!l->backend->load(l->backend, w, (struct range){i * n_tiles, (i + 1) * n_tiles},
                              (struct tile_reader){read_slice, &slice}, l->err))
            return false;
    }
    progress_update(&l->progress,
                    l->progress.done + w->n_tiles * tile_data_bytes(w->format, w->n_columns));
    return true;
}

static bool load_linear(struct weight *w, struct loader *l, enum dit_role role)
{
    return load_matrices(w, l, role, 1) && load_vector(&w->bias, l, role + 1);
}

static bool load_rms_norm(struct norm *norm, struct loader *l, enum dit_role role)
{
    *norm = (struct norm){.eps = RMS_EPS, .kind = NORM_RMS};
    return load_vector(&norm->gain, l, role);
}

static bool load_layer_norm(struct norm *norm, struct loader *l, enum dit_role role, float eps)
{
    *norm = (struct norm){.eps = eps, .kind = NORM_LAYER};
    return load_vector(&norm->gain, l, role) && load_vector(&norm->bias, l, role + 1);
}

static bool load_positions(struct tensor positions, struct loader *l)
{
    if (l->backend->is_dry_run)
        return true;
    struct dit_tensor own = own_part(l, DIT_POSITIONS, 0);
    float *values = memory_zeroed(POSITIONS_AT_ONCE, (size_t)own.n_columns * sizeof *values);
    bool ok = true;
    for (int32_t first = 0; ok && first < own.n_rows; first += POSITIONS_AT_ONCE) {
        struct dit_tensor run = dit_tensor_slice(
            own, (struct range){first, min_i32(first + POSITIONS_AT_ONCE, own.n_rows)});
        ok = dit_source_read_f32(values, l->source, &run, l->err) &&
             rows_write(l->backend,
                        (struct tensor){tensor_at_row(positions, first), positions.stride},
                        (struct f32_matrix){run.n_rows, run.n_columns, values}, l->err);
    }
    free(values);
    return ok;
}

static bool load_embedders(struct dit_weights *w, struct tensor positions, struct loader *l)
{
    return load_on_host(&w->freqs, l, DIT_FREQS) && load_linear(&w->time1, l, DIT_TIME1) &&
           load_linear(&w->time2, l, DIT_TIME2) && load_linear(&w->time_mod, l, DIT_TIME_MOD) &&
           load_vector(&w->null_cond, l, DIT_NULL_COND) && load_linear(&w->cond1, l, DIT_COND1) &&
           load_linear(&w->cond2, l, DIT_COND2) && load_linear(&w->latent_in, l, DIT_LATENT_IN) &&
           load_layer_norm(&w->latent_norm, l, DIT_LATENT_NORM, LATENT_EPS) &&
           load_positions(positions, l) && load_linear(&w->position_proj, l, DIT_POSITION_PROJ);
}

static bool load_block(struct dit_block_weights *w, struct loader *l)
{
    return load_on_host(&w->table, l, DIT_MOD_TABLE) && load_linear(&w->qkv, l, DIT_QKV) &&
           load_rms_norm(&w->q_norm, l, DIT_Q_NORM) && load_rms_norm(&w->k_norm, l, DIT_K_NORM) &&
           load_linear(&w->out, l, DIT_OUT) &&
           load_layer_norm(&w->cross_x_norm, l, DIT_CROSS_X_NORM, CROSS_EPS) &&
           load_linear(&w->cross_q, l, DIT_CROSS_Q) &&
           load_layer_norm(&w->cross_cond_norm, l, DIT_CROSS_COND_NORM, CROSS_EPS) &&
           load_linear(&w->cross_kv, l, DIT_CROSS_KV) &&
           load_rms_norm(&w->cross_q_norm, l, DIT_CROSS_Q_NORM) &&
           load_rms_norm(&w->cross_k_norm, l, DIT_CROSS_K_NORM) &&
           load_linear(&w->cross_out, l, DIT_CROSS_OUT) &&
           load_matrices(&w->gate_up, l, DIT_GATE, 2) && load_linear(&w->down, l, DIT_DOWN);
}

static bool load_final_layer(struct dit_weights *w, struct loader *l)
{
    return load_linear(&w->final_mod1, l, DIT_FINAL_MOD1) &&
           load_linear(&w->final_mod2, l, DIT_FINAL_MOD2) &&
           load_linear(&w->latent_out, l, DIT_LATENT_OUT);
}

bool dit_weights_load(struct dit_weights *w, struct tensor positions, struct backend *backend,
                      struct dit_source *source, const struct dit_plan *plan, struct error *err)
{
    struct dit_share share = dit_plan_share(plan, &source->config);
    int64_t bytes = dit_source_share_bytes(source, share);
    free(share.tensors);
    struct loader l = {.backend = backend,
                       .source = source,
                       .config = &source->config,
                       .plan = plan,
                       .progress = progress_start("loading", PROGRESS_BYTES, 0, bytes),
                       .err = err};
    *w = (struct dit_weights){.n_blocks = range_size(plan->blocks)};
    w->blocks = memory_zeroed((size_t)w->n_blocks, sizeof *w->blocks);
    bool ok = load_embedders(w, positions, &l);
    for (l.block = plan->blocks.begin; ok && l.block < plan->blocks.end; l.block++)
        ok = load_block(&w->blocks[l.block - plan->blocks.begin], &l);
    ok = ok && load_final_layer(w, &l);
    if (ok)
        progress_update(&l.progress, bytes);
    progress_finish(&l.progress);
    return ok;
}

void dit_weights_close(struct dit_weights *weights)
{
    for (int32_t i = 0; i < weights->n_blocks; i++)
        free(weights->blocks[i].table);
    free(weights->blocks);
    free(weights->freqs);
    *weights = (struct dit_weights){0};
}
