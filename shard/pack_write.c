#include "shard/pack_write.h"

#include <stdio.h>

struct language_model {
    struct source *source;
    const struct model_config *config;
};

static struct pack_item describe(void *model, int32_t index)
{
    const struct language_model *m = model;
    struct tensor_spec tensor = tensor_at(m->config, index);
    struct pack_item item = {.matrix_type = source_tensor_type(m->source, &tensor),
                             .n_rows = tensor.n_rows,
                             .n_columns = tensor.n_columns};
    snprintf(item.name, sizeof item.name, "%s", tensor.name);
    return item;
}

static bool read_tiles(void *data, void *scales, void *model, int32_t index, struct range tiles,
                       struct error *err)
{
    const struct language_model *m = model;
    struct tensor_spec tensor = tensor_at(m->config, index);
    return source_read_tiles(data, scales, m->source, &tensor, tiles, err);
}

static bool read_vector(void *out, enum dtype *type, void *model, int32_t index, struct error *err)
{
    const struct language_model *m = model;
    struct tensor_spec tensor = tensor_at(m->config, index);
    return source_read_stored_vector(out, type, m->source, &tensor, err);
}

static bool read_file(struct buffer *out, void *model, const char *name, struct error *err)
{
    return source_read_file(out, ((struct language_model *)model)->source, name, err);
}

bool pack_write(struct pack_summary *summary, const char *folder, struct source *source,
                const struct model_config *config, int64_t shard_bytes, bool overwrite,
                struct error *err)
{
    struct pack_content content = {.model = &(struct language_model){source, config},
                                   .folder = source_folder(source),
                                   .n_tensors = tensor_count(config),
                                   .half_type = source_half_type(source),
                                   .describe = describe,
                                   .read_tiles = read_tiles,
                                   .read_vector = read_vector,
                                   .read_file = read_file};
    return pack_writer_run(summary, folder, &content, shard_bytes, overwrite, err);
}
