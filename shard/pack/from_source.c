#include "shard/pack/from_source.h"

#include <stdio.h>
#include <string.h>

#include "base/json.h"

struct language_model {
    struct source *source;
    const struct model_config *config;
};

static struct pack_item describe(void *model, int32_t index)
{
    const struct language_model *m = model;
    struct tensor_spec tensor = tensor_at(m->config, index);
    struct pack_item item = {.format = source_tensor_type(m->source, &tensor),
                             .n_rows = tensor.n_rows,
                             .n_columns = tensor.n_columns};
    snprintf(item.name, sizeof item.name, "%s", tensor.name);
    return item;
}

static bool read_tiles(struct tile_run out, void *model, int32_t index, struct range tiles,
                       struct error *err)
{
    const struct language_model *m = model;
    struct tensor_spec tensor = tensor_at(m->config, index);
    return source_read_tiles(out, m->source, &tensor, tiles, err);
}

static bool read_column_order(int32_t *out, void *model, int32_t index, struct error *err)
{
    const struct language_model *m = model;
    struct tensor_spec tensor = tensor_at(m->config, index);
    return source_read_column_order(out, m->source, &tensor, err);
}

static bool read_vector(void *out, enum dtype *type, void *model, int32_t index, struct error *err)
{
    const struct language_model *m = model;
    struct tensor_spec tensor = tensor_at(m->config, index);
    return source_read_stored_vector(out, type, m->source, &tensor, err);
}

/* For a checkpoint whose stored head overrules its config. The pack's config says what it holds. */
static bool untie_config(struct buffer *text, struct error *err)
{
    json_t *json = NULL;
    bool ok = json_parse(&json, text->data, text->size, "config.json", err);
    struct model_config stated;
    scheme_remove(json);
    ok = ok && config_parse(&stated, json, err);
    if (ok && stated.tied_head) {
        json_decref(json);
        json = NULL;
        ok = json_parse_typed(&json, text->data, text->size, "config.json", err);
        if (ok) {
            json_object_set_new(json, "tie_word_embeddings", json_false());
            buffer_close(text);
            json_format(text, json, JSON_INDENT(2));
        }
    }
    json_decref(json);
    return ok;
}

static bool read_file(struct buffer *out, void *model, const char *name, struct error *err)
{
    const struct language_model *m = model;
    return source_read_file(out, m->source, name, err) &&
           (m->config->tied_head || !out->data || strcmp(name, "config.json") != 0 ||
            untie_config(out, err));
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
                                   .read_column_order = read_column_order,
                                   .read_vector = read_vector,
                                   .read_file = read_file};
    return pack_writer_run(summary, folder, &content, shard_bytes, overwrite, err);
}
