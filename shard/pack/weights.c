#include "shard/pack/weights.h"

#include <stdlib.h>

#include "shard/pack/share.h"
#include "shard/quant/underflow.h"

struct pack_weights {
    struct weights weights;
    struct pack *pack;
    const struct model_config *config;
    struct pack_share share;
    struct underflow_guard guard;
};

static const struct pack_tensor *entry_of(const struct pack_weights *w,
                                          const struct tensor_spec *tensor)
{
    return w->pack->tensors[tensor->index];
}

static bool convert_tiles(struct tile_run out, struct magnitudes *sizes, struct weights *weights,
                          const struct tensor_spec *tensor, struct range tiles, struct error *err)
{
    struct pack_weights *w = (struct pack_weights *)weights;
    struct share_run run = {entry_of(w, tensor), tiles};
    return pack_share_read(out, sizes, &w->share, w->pack, run, err);
}

static bool read_tiles(struct tile_run out, struct weights *weights,
                       const struct tensor_spec *tensor, struct range tiles, struct error *err)
{
    return underflow_read_tiles(out, &((struct pack_weights *)weights)->guard, tensor, tiles, err);
}

static bool read_vector(void *out, enum dtype *type, struct weights *weights,
                        const struct tensor_spec *tensor, struct error *err)
{
    struct pack_weights *w = (struct pack_weights *)weights;
    struct share_run run = {entry_of(w, tensor), tensor_tiles(tensor)};
    *type = run.tensor->type;
    return pack_share_read((struct tile_run){out, .type = *type}, NULL, &w->share, w->pack, run,
                           err);
}

static const char *file_of(const struct weights *weights, const struct tensor_spec *tensor)
{
    const struct pack_weights *w = (const struct pack_weights *)weights;
    return w->pack->manifest.shards[entry_of(w, tensor)->data.shard].name;
}

static bool begin_share(struct weights *weights, const struct plan *plan, struct error *err)
{
    struct pack_weights *w = (struct pack_weights *)weights;
    int32_t n_tensors = tensor_count(w->config);
    struct share_run *runs = memory_zeroed((size_t)n_tensors, sizeof *runs);
    for (int32_t i = 0; i < n_tensors; i++) {
        struct tensor_spec tensor = tensor_at(w->config, i);
        runs[i] = (struct share_run){w->pack->tensors[i], plan_tiles(plan, w->config, &tensor)};
    }
    bool ok = pack_share_begin(&w->share, w->pack, runs, n_tensors, err);
    free(runs);
    return ok;
}

static void end_share(struct weights *weights)
{
    pack_share_end(&((struct pack_weights *)weights)->share);
}

struct weights *pack_weights_open(struct pack *pack, const struct model_config *config,
                                  enum dtype type)
{
    static const struct weights_ops ops = {.read_tiles = read_tiles,
                                           .read_vector = read_vector,
                                           .file_of = file_of,
                                           .begin_share = begin_share,
                                           .end_share = end_share,
                                           .release = end_share};
    struct pack_weights *w = memory_zeroed(1, sizeof *w);
    *w = (struct pack_weights){.pack = pack, .config = config};
    w->weights = (struct weights){.ops = &ops,
                                  .matrix_type = type,
                                  .half_type = pack->manifest.half_type,
                                  .identity = pack->manifest.digest};
    w->guard = (struct underflow_guard){&w->weights, config, pack->files.name, convert_tiles};
    return &w->weights;
}
