#include "shard/checkpoint/scales.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/range.h"
#include "shard/checkpoint/names.h"

enum { KEYS = 1, VALUES = 2 };

/* What follows "model.layers.N.self_attn.", as each producer names it. */
static const struct {
    const char *name;
    unsigned sides;
} spellings[] = {
    {"k_scale", KEYS},        {"v_scale", VALUES},           {"kv_scale", KEYS | VALUES},
    {"k_proj.k_scale", KEYS}, {"v_proj.v_scale", VALUES},    {"attn.k_scale", KEYS},
    {"attn.v_scale", VALUES}, {"k_proj.output_scale", KEYS}, {"v_proj.output_scale", VALUES},
};

/* The sides that a tensor scales, or 0 if it is no KV scale. */
static unsigned parse_name(long *layer, const char *name)
{
    const char *rest = name_after(name_in_layer(layer, name), "self_attn.");
    for (int32_t i = 0; rest && i < COUNT_OF(spellings); i++)
        if (strcmp(rest, spellings[i].name) == 0)
            return spellings[i].sides;
    return 0;
}

bool checkpoint_is_kv_scale(const char *tensor_name)
{
    long layer = 0;
    return parse_name(&layer, tensor_name) != 0;
}

/* One scale for the layer, or one for each KV head; `out` gets one for each head either way. */
static bool read_tensor(float *out, const struct stored_tensor *stored,
                        const struct file_view *view, int32_t n_heads, struct error *err)
{
    int64_t n = stored->is_float ? stored_count(stored) : 0;
    if (n != 1 && n != n_heads)
        return error_input(err, "it must hold 1 float, or one for each of %d KV heads", n_heads);
    char bytes[MAX_HEADS * sizeof(float)];
    int64_t size = dtype_bytes(stored->type);
    struct range rows = {0, (int32_t)(n / stored_columns(stored))};
    if (!stored_read_rows(bytes, stored, view, rows, err))
        return false;
    for (int32_t head = 0; head < n_heads; head++) {
        out[head] = number_load(stored->type, bytes + head % n * size);
        if (!(out[head] >= FLT_MIN && out[head] <= FLT_MAX))
            return error_input(err, "it holds %g, but a scale must be positive and finite",
                               out[head]);
    }
    return true;
}

/* The table is [layer][head][keys, values], with 0 where there is no scale yet. A layer with fewer
 * heads than the most repeats each. */
static bool add_tensor(float *table, struct placed_tensor place, const struct model_files *files,
                       const struct model_config *config, struct error *err)
{
    long layer = 0;
    unsigned sides = parse_name(&layer, place.stored->name);
    float scales[MAX_HEADS] = {0};
    struct file_view view;
    if (!file_view_open(&view, files, place.file->name, err))
        return false;
    int32_t n_heads =
        layer < config->n_layers ? config_layer(config, (int32_t)layer)->n_kv_heads : 0;
    bool ok = n_heads > 0 ? read_tensor(scales, place.stored, &view, n_heads, err)
                          : error_input(err, "the model has only %d layers", config->n_layers);
    for (int32_t i = 0; ok && i < 2 * config->n_kv_heads; i++) {
        float *scale = &table[layer * 2 * config->n_kv_heads + i];
        float given = scales[i / 2 * n_heads / config->n_kv_heads];
        if (sides & (i % 2 ? VALUES : KEYS) && given > *scale)
            *scale = given;
    }
    if (!ok) {
        error_prefix(err, "%s: %s", view.path, place.stored->name);
        error_advise(err, "remove the tensor, or run the checkpoint with --kv-scales FILE");
    }
    file_view_close(&view);
    return ok;
}

static void set_numbered(json_t *object, int32_t number, json_t *value)
{
    char key[12];
    snprintf(key, sizeof key, "%d", number);
    json_object_set_new(object, key, value);
}

/* Writes the table as a scale file, in which each head poses as a rank. A layer with a scale for
 * one side uses it for both, as vLLM does, and a layer with none is left out, for the reader to
 * refuse. */
static void format_table(struct buffer *out, const float *table, const struct model_config *config)
{
    json_t *ranks = json_object();
    for (int32_t head = 0; head < config->n_kv_heads; head++) {
        json_t *layers = json_object();
        for (int32_t layer = 0; layer < config->n_layers; layer++) {
            const float *pair = table + ((int64_t)layer * config->n_kv_heads + head) * 2;
            if (pair[0] > 0 || pair[1] > 0)
                set_numbered(layers, layer,
                             json_pack("[f, f]", pair[pair[0] == 0], pair[pair[1] > 0]));
        }
        set_numbered(ranks, head, layers);
    }
    json_t *root = json_pack("{s:{s:o}}", "kv_cache", "scaling_factor", ranks);
    json_format(out, root, JSON_REAL_PRECISION(9));
    json_decref(root);
}

bool checkpoint_scales_read(struct buffer *out, const struct checkpoint_index *index,
                            const struct model_files *files, const struct model_config *config,
                            struct error *err)
{
    float *table =
        memory_zeroed((size_t)config->n_layers * 2, (size_t)config->n_kv_heads * sizeof *table);
    bool ok = true;
    for (int32_t i = 0; ok && i < index->n_kv_scales; i++)
        ok = add_tensor(table, index->kv_scales[i], files, config, err);
    if (ok && index->n_kv_scales > 0)
        format_table(out, table, config);
    free(table);
    return ok;
}
