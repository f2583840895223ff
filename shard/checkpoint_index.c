#include "shard/checkpoint_index.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/json.h"
#include "shard/checkpoint_scales.h"
#include "shard/tensors.h"

static const char SINGLE_FILE[] = "model.safetensors";
static const char INDEX_FILE[] = "model.safetensors.index.json";
static const char HEAD_NAME[] = "lm_head.weight";

struct listing {
    json_t *names;      /* an object whose keys are the weight files */
    json_t *weight_map; /* tensor name to file name; NULL without an index */
};

static bool ends_with(const char *text, const char *suffix)
{
    size_t n = strlen(text), n_suffix = strlen(suffix);
    return n >= n_suffix && strcmp(text + n - n_suffix, suffix) == 0;
}

bool checkpoint_is_present(const struct model_files *files)
{
    return model_files_have(files, SINGLE_FILE) || model_files_have(files, INDEX_FILE);
}

static bool refuse_other_format(const struct model_files *files, struct error *err)
{
    static const struct {
        const char *suffix, *verdict;
    } formats[] = {
        {".safetensors", "no model.safetensors.index.json lists it; download the index too"},
        {".bin", "PyTorch .bin files are not supported; save the model as safetensors"},
        {".pth", "PyTorch .pth files are not supported; use the model's safetensors release"},
        {".gguf", "GGUF is not supported; use the model's safetensors release"},
    };
    error_input(err, "%s has no weights: neither %s nor %s is there; download them", files->name,
                SINGLE_FILE, INDEX_FILE);
    DIR *folder = files->memory ? NULL : opendir(files->name);
    if (!folder)
        return false;
    int32_t best = COUNT_OF(formats);
    for (const struct dirent *entry; (entry = readdir(folder));)
        for (int32_t i = 0; i < best; i++)
            if (ends_with(entry->d_name, formats[i].suffix)) {
                error_input(err, "%s has no %s; it has %s, but %s", files->name, SINGLE_FILE,
                            entry->d_name, formats[i].verdict);
                best = i;
            }
    closedir(folder);
    return false;
}

static bool list_mapped_files(struct listing *listing, const char *path, struct error *err)
{
    if (json_object_size(listing->weight_map) == 0)
        return error_input(err, "%s lists no tensors under \"weight_map\"; download it again",
                           path);
    const char *tensor;
    json_t *value;
    json_object_foreach (listing->weight_map, tensor, value) {
        const char *name = json_string_value(value);
        if (!name || strlen(name) != json_string_length(value) || !path_stays_inside(name))
            return error_input(err,
                               "%s puts %s in %s, which is not a file inside the model's folder; "
                               "correct it, or download it again",
                               path, tensor, json_brief(value).text);
        json_object_set_new(listing->names, name, json_true());
    }
    return true;
}

/* The single file wins over an index, as it does in transformers. */
static bool listing_open(struct listing *listing, const struct model_files *files,
                         struct error *err)
{
    *listing = (struct listing){.names = json_object()};
    if (!checkpoint_is_present(files))
        return refuse_other_format(files, err);
    if (model_files_have(files, SINGLE_FILE)) {
        json_object_set_new(listing->names, SINGLE_FILE, json_true());
        return true;
    }
    char *path = string_format("%s/%s", files->name, INDEX_FILE);
    struct buffer text = {0};
    json_t *root = NULL;
    bool ok = model_files_read(&text, files, INDEX_FILE, err) &&
              json_parse(&root, text.data, text.size, path, err);
    listing->weight_map = json_incref(json_member(root, "weight_map"));
    ok = ok && list_mapped_files(listing, path, err);
    json_decref(root);
    buffer_close(&text);
    free(path);
    return ok;
}

static void listing_close(struct listing *listing)
{
    json_decref(listing->names);
    json_decref(listing->weight_map);
}

bool checkpoint_is_downloaded(const struct model_files *files)
{
    struct listing listing;
    struct error ignored;
    bool downloaded = checkpoint_is_present(files);
    if (listing_open(&listing, files, &ignored)) {
        const char *name;
        json_t *value;
        json_object_foreach (listing.names, name, value)
            downloaded =
                downloaded && model_files_have(files, name) && !model_files_is_pointer(files, name);
    }
    listing_close(&listing);
    return downloaded;
}

/* Tables that we compute ourselves. */
static bool is_harmless(const char *name)
{
    static const char *const suffixes[] = {".rotary_emb.inv_freq", ".rotary_emb.cos_cached",
                                           ".rotary_emb.sin_cached"};
    for (int32_t i = 0; i < COUNT_OF(suffixes); i++)
        if (ends_with(name, suffixes[i]))
            return true;
    return false;
}

static bool check_form(const struct stored_tensor *stored, const struct tensor_spec *wanted,
                       struct error *err)
{
    if (!stored->is_float)
        return error_input(err,
                           "%s has type %s, which is not supported; use a model with BF16, F16 or "
                           "F32 weights",
                           stored->name, stored->type_name);
    if (stored->n_dims == (wanted->n_columns > 0 ? 2 : 1) && stored->shape[0] == wanted->n_rows &&
        stored->shape[1] == wanted->n_columns)
        return true;
    struct buffer text = {0};
    buffer_format(&text, "%s has shape [", stored->name);
    for (int32_t i = 0; i < stored->n_dims; i++)
        buffer_format(&text, "%s%" PRId64, i > 0 ? ", " : "", stored->shape[i]);
    buffer_format(&text, "], but config.json implies [%d", wanted->n_rows);
    if (wanted->n_columns > 0)
        buffer_format(&text, ", %d", wanted->n_columns);
    error_input(err, "%s]; use the config that came with these weights", text.data);
    buffer_close(&text);
    return false;
}

struct search {
    struct checkpoint_index *index;
    const struct model_config *config;
    struct listing listing;
    json_t *positions; /* tensor name to tensor_index() */
    struct sha256 headers;
};

static bool place_tensor(struct search *search, struct placed_tensor found, struct error *err)
{
    const char *name = found.stored->name;
    const char *mapped = json_string_value(json_object_get(search->listing.weight_map, name));
    if (is_harmless(name) || (mapped && strcmp(mapped, found.file->name) != 0))
        return true;
    if (checkpoint_is_kv_scale(name)) {
        struct checkpoint_index *index = search->index;
        index->kv_scales =
            memory_resize(index->kv_scales, (size_t)index->n_kv_scales + 1, sizeof found);
        index->kv_scales[index->n_kv_scales++] = found;
        return true;
    }
    const json_t *position = json_object_get(search->positions, name);
    if (!position && strcmp(name, HEAD_NAME) != 0)
        return error_input(err,
                           "%s has no place in the model that config.json describes, and leaving "
                           "it out would change the answers; use the config that came with these "
                           "weights, or a plain Llama model",
                           name);
    int32_t at = position ? (int32_t)json_integer_value(position) : 0;
    struct placed_tensor *place =
        position ? &search->index->tensors[at] : &search->index->spare_head;
    if (place->stored)
        return error_input(err, "%s is in %s too; name one of the two files in %s", name,
                           place->file->name, INDEX_FILE);
    *place = found;
    struct tensor_spec wanted = tensor_at(search->config, at);
    return check_form(found.stored, &wanted, err);
}

static bool search_file(struct search *search, const struct model_files *files, const char *name,
                        struct error *err)
{
    struct arena *arena = &search->index->arena;
    struct file_view view;
    struct stored_list list = {0};
    bool ok = file_view_open(&view, files, name, err) && safetensors_list(&list, arena, &view, err);
    struct checkpoint_file *file = arena_take(arena, 1, sizeof *file);
    *file = (struct checkpoint_file){arena_copy(arena, name, strlen(name)), view.size};
    sha256_add(&search->headers, &list.digest, sizeof list.digest);
    for (int32_t i = 0; ok && i < list.n_tensors; i++) {
        ok = place_tensor(search, (struct placed_tensor){file, &list.tensors[i]}, err);
        if (!ok)
            error_prefix(err, "%s", view.path);
    }
    file_view_close(&view);
    return ok;
}

static bool check_complete(const struct search *search, const struct model_files *files,
                           struct error *err)
{
    for (int32_t i = 0; i < tensor_count(search->config); i++) {
        if (search->index->tensors[i].stored)
            continue;
        struct tensor_spec tensor = tensor_at(search->config, i);
        const json_t *map = search->listing.weight_map;
        const char *file = map ? json_string_value(json_object_get(map, tensor.name)) : SINGLE_FILE;
        return error_input(err, "%s/%s lacks %s; %s", files->name, file ? file : INDEX_FILE,
                           tensor.name,
                           tensor.role == ROLE_HEAD
                               ? "if the head is the embedding, set \"tie_word_embeddings\" to "
                                 "true in config.json"
                               : "download it again, or use the config that came with it");
    }
    return true;
}

bool checkpoint_index_open(struct checkpoint_index *index, const struct model_files *files,
                           const struct model_config *config, struct error *err)
{
    *index = (struct checkpoint_index){0};
    int32_t n_tensors = tensor_count(config);
    index->tensors = arena_take(&index->arena, (size_t)n_tensors, sizeof *index->tensors);
    struct search search = {.index = index, .config = config, .positions = json_object()};
    for (int32_t i = 0; i < n_tensors; i++)
        json_object_set_new(search.positions, tensor_at(config, i).name, json_integer(i));

    bool ok = listing_open(&search.listing, files, err);
    const char *name;
    json_t *value;
    json_object_foreach (search.listing.names, name, value)
        ok = ok && search_file(&search, files, name, err);

    /* A tied model may keep the shared matrix under either name. */
    if (!index->tensors[0].stored) {
        index->tensors[0] = index->spare_head;
        index->spare_head = (struct placed_tensor){0};
    }
    ok = ok && check_complete(&search, files, err);
    index->digest = sha256_finish(&search.headers);
    listing_close(&search.listing);
    json_decref(search.positions);
    return ok;
}

void checkpoint_index_close(struct checkpoint_index *index)
{
    free(index->kv_scales);
    arena_close(&index->arena);
    *index = (struct checkpoint_index){0};
}
