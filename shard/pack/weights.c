#include "shard/pack/weights.h"

#include <stdlib.h>

#include "shard/pack/share.h"

struct pack_weights {
    struct weights weights;
    struct pack *pack;
    struct pack_share share;
    bool is_as_stored;
};

static const struct pack_tensor *entry_of(const struct pack_weights *w,
                                          const struct tensor_spec *tensor)
{
    return w->pack->tensors[tensor->index];
}

static bool read_tiles(struct tile_run out, struct magnitudes *sizes, struct weights *weights,
                       const struct tensor_spec *tensor, struct range tiles, struct error *err)
{
    struct pack_weights *w = (struct pack_weights *)weights;
    struct share_run run = {entry_of(w, tensor), tiles};
    return pack_share_read(out, sizes, &w->share, w->pack, run, err);
}

static struct weight_format type_of(const struct weights *weights, const struct tensor_spec *tensor)
{
    const struct pack_weights *w = (const struct pack_weights *)weights;
    return w->is_as_stored ? entry_of(w, tensor)->format
                           : weight_format_of(
                                 role_type(tensor->role, weights->matrix_type, weights->half_type));
}

static bool read_column_order(int32_t *out, struct weights *weights,
                              const struct tensor_spec *tensor, struct error *err)
{
    struct pack_weights *w = (struct pack_weights *)weights;
    return pack_read_column_order(out, w->pack, entry_of(w, tensor), err);
}

static bool read_vector(void *out, enum dtype *type, struct weights *weights,
                        const struct tensor_spec *tensor, struct error *err)
{
    struct pack_weights *w = (struct pack_weights *)weights;
    struct share_run run = {entry_of(w, tensor), tensor_tiles(tensor)};
    *type = run.tensor->format.type;
    return pack_share_read((struct tile_run){out, .format = {*type}}, NULL, &w->share, w->pack, run,
                           err);
}

static const char *file_of(const struct weights *weights, const struct tensor_spec *tensor,
                           int32_t part)
{
    const struct pack_weights *w = (const struct pack_weights *)weights;
    return part == 0 ? w->pack->manifest.shards[entry_of(w, tensor)->data.shard].name : NULL;
}

static bool begin_share(struct weights *weights, const struct plan *plan, struct error *err)
{
    struct pack_weights *w = (struct pack_weights *)weights;
    int32_t n_tensors = tensor_count(weights->config);
    struct share_run *runs = memory_zeroed((size_t)n_tensors, sizeof *runs);
    for (int32_t i = 0; i < n_tensors; i++) {
        struct tensor_spec tensor = tensor_at(weights->config, i);
        runs[i] =
            (struct share_run){w->pack->tensors[i], plan_tiles(plan, weights->config, &tensor)};
    }
    bool ok = pack_share_begin(&w->share, w->pack, runs, n_tensors, err);
    free(runs);
    return ok;
}

static void end_share(struct weights *weights)
{
    pack_share_end(&((struct pack_weights *)weights)->share);
}

bool pack_weights_open(struct weights **out, struct pack *pack, const struct model_config *config,
                       enum dtype quantization, struct error *err)
{
    static const struct weights_ops ops = {.read_tiles = read_tiles,
                                           .type_of = type_of,
                                           .read_column_order = read_column_order,
                                           .read_vector = read_vector,
                                           .file_of = file_of,
                                           .begin_share = begin_share,
                                           .end_share = end_share,
                                           .release = end_share};
    struct pack_weights *w = memory_zeroed(1, sizeof *w);
    *w = (struct pack_weights){{&ops, config, pack->files.name,
                                quantized_type(quantization, pack->matrix_type),
                                pack->manifest.half_type, pack->manifest.digest},
                               pack,
                               .is_as_stored = quantization == QUANTIZE_NONE};
    *out = &w->weights;
    for (int32_t i = 0; !w->is_as_stored && i < tensor_count(config); i++) {
        struct tensor_spec tensor = tensor_at(config, i);
        struct weight_format stored = pack->tensors[i]->format;
        bool changes = tensor.n_columns > 0 && !weight_format_equal(stored, type_of(*out, &tensor));
        if (changes && dtype_is_quantized(stored.type))
            return error_input(
                err,
                "%s is %s already, and cannot be quantised again to %s; use it as it "
                "is, or start from its checkpoint or a 16-bit pack",
                pack->files.name, weight_format_name(stored).text, dtype_name(quantization));
        /* The model keeps the name of its format, so its identity must show that it has changed. */
        if (changes && quantization == pack->matrix_type)
            w->weights.identity = sha256_of(&pack->manifest.digest, sizeof pack->manifest.digest);
    }
    return true;
}
