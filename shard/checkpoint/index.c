#include "shard/checkpoint/index.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "arch/family.h"
#include "arch/tensors.h"
#include "base/json.h"
#include "shard/checkpoint/fused.h"
#include "shard/checkpoint/names.h"
#include "shard/checkpoint/scales.h"

struct search {
    struct checkpoint_index *index;
    struct model_config config; /* untied, so that a stored head has a place */
    struct checkpoint_files listing;
    json_t *positions; /* tensor name to its index in the table */
    int64_t n_draft_layers;
    const struct file_view *view; /* of the file that is being searched */
    struct sha256 headers;
};

static bool refuse_shape(const struct stored_tensor *stored, const struct tensor_spec *wanted,
                         const struct model_config *config, struct error *err)
{
    error_fill(err, ERROR_INPUT,
               "%s has shape %s, but config.json implies %s; use the config that came with these "
               "weights",
               stored->name, stored_shape(stored).text,
               stored_shape_of(wanted->n_rows, wanted->n_columns).text);
    bool is_kv = wanted->axis == AXIS_K || wanted->axis == AXIS_V;
    int64_t unit = is_kv ? wanted->n_rows / config_layer(config, wanted->layer)->n_kv_heads : 1;
    int64_t n_rows = stored->shape[0];
    if ((is_kv || wanted->axis == AXIS_VOCAB) && n_rows % unit == 0 &&
        stored->shape[1] == wanted->n_columns)
        error_advise(err, "if this is the one, set \"%s\" to %" PRId64,
                     is_kv ? "num_key_value_heads" : "vocab_size", n_rows / unit);
    return false;
}

/* The shape in which a checkpoint holds a tensor of the table. */
static struct tensor_spec stored_spec(const struct model_config *config, int32_t index)
{
    struct tensor_spec tensor = tensor_at(config, index);
    if (tensor.axis == AXIS_FLAT_ROUTER) {
        tensor.n_columns = config->dim;
        tensor.n_rows /= config->dim;
    }
    return tensor;
}

/* Packed codes are left to layout_match(). */
static bool check_form(const struct stored_tensor *stored, const struct tensor_spec *wanted,
                       const struct model_config *config, struct error *err)
{
    bool has_codes = stored_has_type(stored, "F8_E4M3") || stored_has_type(stored, "I8");
    if (!stored->is_float && wanted->n_columns == 0)
        return error_input(err,
                           "%s has type %s, which is not supported; use a model whose vectors are "
                           "BF16, F16 or F32",
                           stored->name, stored->type_name);
    if (!(stored->is_float || has_codes) || (wanted->axis == AXIS_ONE && stored->n_dims == 0))
        return true;
    return (stored->n_dims == (wanted->n_columns > 0 ? 2 : 1) &&
            stored->shape[0] == wanted->n_rows && stored->shape[1] == wanted->n_columns) ||
           refuse_shape(stored, wanted, config, err);
}

/* The length of an unknown prefix before the name of one of the model's tensors, or 0. */
static int32_t measure_prefix(const struct search *search, const char *stored_name)
{
    static const char *const starts[] = {".model.", ".lm_head.", ".layers.", ".embed_tokens."};
    for (int32_t i = 0; i < COUNT_OF(starts); i++) {
        const char *dot = strstr(stored_name, starts[i]);
        char *name = dot ? checkpoint_plain_name(dot + 1, &search->config) : NULL;
        bool known = name && json_object_get(search->positions, name);
        free(name);
        if (known)
            return (int32_t)(dot + 1 - stored_name);
    }
    return 0;
}

static bool refuse_stray(const struct search *search, const char *stored_name, const char *name,
                         struct error *err)
{
    if (checkpoint_stray_cause(name))
        return error_input(err, "%s %s", stored_name, checkpoint_stray_cause(name));
    int32_t n_prefix = measure_prefix(search, stored_name);
    if (n_prefix > 0)
        return error_input(err,
                           "%s was saved inside another module, named \"%.*s\"; save the language "
                           "model alone, or take that prefix off the names",
                           stored_name, n_prefix, stored_name);
    return error_input(err,
                       "%s has no place in the model that config.json describes, and leaving it "
                       "out may change the answers; use the config that came with these weights, "
                       "or, to drop the tensor, load and save the model with transformers",
                       stored_name);
}

static bool place_at(struct search *search, int32_t at, const struct part_name *name,
                     struct placed_tensor found, struct error *err)
{
    struct placed_weight *weight = &search->index->tensors[at];
    struct placed_tensor *place = &weight->parts[name->part];
    if (place->stored)
        return error_input(err, "%s repeats %s of %s; keep one of the two", found.stored->name,
                           place->stored->name, place->file->name);
    *place = found;
    weight->names[name->part] = name;
    struct tensor_spec wanted = stored_spec(&search->config, at);
    return name != layout_find_part("weight") ||
           check_form(found.stored, &wanted, &search->config, err);
}

static bool place_fused(struct search *search, struct fused_tensor fused,
                        struct placed_tensor found, struct error *err)
{
    const struct model_config *config = &search->config;
    bool ok = checkpoint_fused_check(fused, found.stored, config, err);
    for (int32_t e = 0; ok && e < config_layer(config, fused.layer)->experts.n; e++) {
        struct placed_tensor parts[2];
        checkpoint_fused_cut(parts, &search->index->arena, fused, found, e);
        for (int32_t i = 0; ok && i < fused.n_roles; i++)
            ok = place_at(search, tensor_of_expert(config, fused.roles[i], fused.layer, e).index,
                          layout_find_part(fused.suffix), parts[i], err);
    }
    return ok;
}

static void add_kv_scale(struct checkpoint_index *index, const char *name,
                         struct placed_tensor found)
{
    struct stored_tensor *renamed = arena_take(&index->arena, 1, sizeof *renamed);
    *renamed = *found.stored;
    renamed->name = arena_copy(&index->arena, name, strlen(name));
    index->kv_scales =
        memory_resize(index->kv_scales, (size_t)index->n_kv_scales + 1, sizeof found);
    index->kv_scales[index->n_kv_scales++] = (struct placed_tensor){found.file, renamed};
}

/* The index of the matrix of the module that a plain name lies in, or -1. */
static int32_t find_matrix(const struct search *search, const char *name, const char *suffix)
{
    char *own = string_format("%.*sweight", (int)(suffix - name), name);
    const json_t *position = json_object_get(search->positions, own);
    free(own);
    int32_t at = (int32_t)json_integer_value(position);
    return position && stored_spec(&search->config, at).n_columns > 0 ? at : -1;
}

/* AutoGPTQ has saved a bias of zeros for each layer that has none. */
static bool is_blank_bias(const struct search *search, const struct stored_tensor *stored,
                          int32_t matrix)
{
    int32_t n = stored_spec(&search->config, matrix).n_rows;
    if (search->config.scheme.method != METHOD_GPTQ || !stored->is_float || stored->n_dims != 1 ||
        stored->shape[0] != n)
        return false;
    if (search->view->n_unfetched > 0)
        return true; /* until the download, after which it is judged again */
    struct error ignored;
    char *values = memory_zeroed((size_t)n, (size_t)stored->item_bytes);
    bool is_blank = stored_read_rows(values, stored, search->view, (struct range){0, 1}, &ignored);
    for (int64_t i = 0; is_blank && i < n; i++)
        is_blank = number_load(stored->type, values + i * stored->item_bytes) == 0;
    free(values);
    return is_blank;
}

static bool is_passed_over(const struct search *search, const char *name)
{
    const struct model_config *config = &search->config;
    long layer = 0;
    return checkpoint_is_harmless(name, config) ||
           (name_in_layer(&layer, name) && layer >= config->n_layers &&
            layer - config->n_layers < search->n_draft_layers);
}

static bool place_named(struct search *search, const char *name, struct placed_tensor found,
                        struct error *err)
{
    const json_t *position = json_object_get(search->positions, name);
    if (position)
        return place_at(search, (int32_t)json_integer_value(position), layout_find_part("weight"),
                        found, err);
    if (is_passed_over(search, name))
        return true;
    if (checkpoint_is_kv_scale(name)) {
        add_kv_scale(search->index, name, found);
        return true;
    }
    struct fused_tensor fused;
    if (checkpoint_fused_parse(&fused, name, &search->config))
        return place_fused(search, fused, found, err);
    const char *suffix = strrchr(name, '.') + 1;
    const struct part_name *part = layout_find_part(suffix);
    int32_t matrix = find_matrix(search, name, suffix);
    if (matrix >= 0 && part)
        return place_at(search, matrix, part, found, err);
    return (matrix >= 0 && strcmp(suffix, "bias") == 0 &&
            is_blank_bias(search, found.stored, matrix)) ||
           refuse_stray(search, found.stored->name, name, err);
}

static bool place_tensor(struct search *search, struct placed_tensor found, struct error *err)
{
    const json_t *home = json_object_get(search->listing.weight_map, found.stored->name);
    if (home && !json_is_text(home, found.file->name))
        return true;
    char *name = checkpoint_plain_name(found.stored->name, &search->config);
    bool ok = place_named(search, name, found, err);
    free(name);
    return ok;
}

static bool search_file(struct search *search, const struct model_files *files, const char *name,
                        struct error *err)
{
    struct arena *arena = &search->index->arena;
    struct file_view view;
    struct stored_list list = {0};
    bool ok = file_view_open(&view, files, name, err) &&
              search->listing.format->list(&list, arena, &view, err);
    struct checkpoint_file *file = arena_take(arena, 1, sizeof *file);
    *file = (struct checkpoint_file){arena_copy(arena, name, strlen(name)), view.size};
    sha256_add(&search->headers, &list.digest, sizeof list.digest);
    search->view = &view;
    for (int32_t i = 0; ok && i < list.n_tensors; i++) {
        ok = place_tensor(search, (struct placed_tensor){file, &list.tensors[i]}, err);
        if (!ok)
            error_prefix(err, "%s", view.path);
    }
    search->view = NULL;
    file_view_close(&view);
    return ok;
}

static bool check_complete(const struct search *search, const struct model_files *files,
                           const struct model_config *config, struct error *err)
{
    for (int32_t i = 0; i < tensor_count(config); i++) {
        if (weight_part(&search->index->tensors[i], PART_VALUES))
            continue;
        struct tensor_spec tensor = tensor_at(config, i);
        const char *file =
            json_string_value(json_object_get(search->listing.weight_map, tensor.name));
        return error_input(err, "%s/%s lacks %s; %s", files->name,
                           file ? file : search->listing.entry_file, tensor.name,
                           tensor.role == ROLE_HEAD
                               ? "a model saved without its language-model head, as embedding "
                                 "models are, cannot generate; if the head is the embedding, set "
                                 "\"tie_word_embeddings\" to true in config.json"
                               : "download it again, or use the config that came with it");
    }
    return true;
}

static const struct placed_tensor *first_part(const struct placed_weight *weight)
{
    for (enum weight_part part = 0; part < N_PARTS; part++)
        if (weight_part(weight, part))
            return &weight->parts[part];
    return NULL;
}

static bool check_layouts(const struct search *search, const struct model_files *files,
                          struct error *err)
{
    const struct model_config *config = &search->config;
    for (int32_t i = 0, n = tensor_count(config); i < n; i++) {
        struct placed_weight *weight = &search->index->tensors[i];
        const struct placed_tensor *first = first_part(weight);
        struct tensor_spec wanted = stored_spec(config, i);
        if (wanted.role == ROLE_K && family_find(config->model_type)->has_blocks_by_head)
            layout_find_head_blocks(
                weight, &search->index->tensors[tensor_of(config, ROLE_V, wanted.layer).index],
                config, config_layer(config, wanted.layer));
        if (first && !weight_part(weight, PART_VALUES))
            return error_input(err, "%s/%s has %s, but not its matrix; download it again",
                               files->name, first->file->name, first->stored->name);
        if (first && !layout_match(weight, &search->index->arena, &wanted, &config->scheme, err))
            return error_prefix(err, "%s/%s", files->name, first->file->name);
    }
    return true;
}

bool checkpoint_index_open(struct checkpoint_index *index, const struct model_files *files,
                           const struct model_config *config, struct error *err)
{
    struct search search = {.index = index, .config = *config, .positions = json_object()};
    search.config.tied_head = false;
    int32_t n_tensors = tensor_count(&search.config);
    *index = (struct checkpoint_index){0};
    index->tensors = arena_take(&index->arena, (size_t)n_tensors, sizeof *index->tensors);
    index->head = &index->tensors[n_tensors - 1];
    for (int32_t i = 0; i < n_tensors; i++)
        json_object_set_new(search.positions, tensor_at(&search.config, i).name, json_integer(i));

    bool ok = checkpoint_files_open(&search.listing, files, err) &&
              checkpoint_count_draft_layers(&search.n_draft_layers, files, err);
    const char *name;
    json_t *value;
    json_object_foreach (search.listing.names, name, value)
        ok = ok && search_file(&search, files, name, err);

    /* A tied model may keep the shared matrix under either name. */
    if (config->tied_head && !first_part(&index->tensors[0])) {
        index->tensors[0] = *index->head;
        *index->head = (struct placed_weight){0};
    }
    ok = ok && check_complete(&search, files, config, err) && check_layouts(&search, files, err);
    index->digest = sha256_finish(&search.headers);
    checkpoint_files_close(&search.listing);
    json_decref(search.positions);
    return ok;
}

void checkpoint_index_close(struct checkpoint_index *index)
{
    free(index->kv_scales);
    arena_close(&index->arena);
    *index = (struct checkpoint_index){0};
}
