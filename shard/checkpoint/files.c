#include "shard/checkpoint/files.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/json.h"
#include "shard/checkpoint/safetensors.h"
#include "shard/torch/file.h"

const struct weight_format weight_formats[N_WEIGHT_FORMATS] = {
    {"safetensors", ".safetensors", "model.safetensors", "model.safetensors.index.json",
     safetensors_list},
    {"PyTorch", ".bin", "pytorch_model.bin", "pytorch_model.bin.index.json", torch_file_list},
};

static const char INDEX_SUFFIX[] = ".index.json", WEIGHTS_KEY[] = "transformers_weights";

/* *out stays NULL for a folder with no config. */
static bool read_config(json_t **out, const struct model_files *files, struct error *err)
{
    static const char name[] = "config.json";
    if (!model_files_have(files, name))
        return true;
    char *path = string_format("%s/%s", files->name, name);
    struct buffer text = {0};
    bool ok = model_files_read(&text, files, name, err) &&
              json_parse(out, text.data, text.size, path, err);
    buffer_close(&text);
    free(path);
    return ok;
}

static bool is_weights_name(const json_t *value)
{
    const char *name = json_string_value(value);
    return name && strlen(name) == json_string_length(value) && path_stays_inside(name) &&
           (name_ends_with(name, ".safetensors") ||
            name_ends_with(name, ".safetensors.index.json"));
}

bool checkpoint_named_file(char **out, const struct model_files *files, struct error *err)
{
    json_t *config = NULL;
    bool ok = read_config(&config, files, err);
    const json_t *value = json_member(config, WEIGHTS_KEY);
    if (value && !is_weights_name(value))
        ok = error_input(err,
                         "%s/config.json: \"%s\" is %s, but must name a .safetensors or "
                         ".safetensors.index.json file inside the model's folder",
                         files->name, WEIGHTS_KEY, json_brief(value).text);
    *out = ok && value ? string_copy(json_string_value(value)) : NULL;
    json_decref(config);
    return ok;
}

/* Sets the format and the entry file, or leaves them NULL for a folder without weights. */
static bool find_entry(struct checkpoint_files *listing, const struct model_files *files,
                       struct error *err)
{
    if (!checkpoint_named_file(&listing->entry_file, files, err))
        return false;
    if (listing->entry_file) {
        listing->format = &weight_formats[0];
        return model_files_have(files, listing->entry_file) ||
               error_input(err,
                           "%s has no %s, which \"%s\" in its config.json names; download that "
                           "file, or correct or remove the key",
                           files->name, listing->entry_file, WEIGHTS_KEY);
    }
    for (int32_t i = 0; !listing->format && i < 2 * N_WEIGHT_FORMATS; i++) {
        const struct weight_format *format = &weight_formats[i / 2];
        const char *name = i % 2 ? format->index_file : format->single_file;
        if (model_files_have(files, name)) {
            listing->format = format;
            listing->entry_file = string_copy(name);
        }
    }
    return true;
}

bool checkpoint_is_present(const struct model_files *files)
{
    struct checkpoint_files listing = {0};
    struct error ignored;
    bool present = find_entry(&listing, files, &ignored) && listing.format;
    checkpoint_files_close(&listing);
    return present;
}

static bool is_usual_name(const char *name)
{
    for (int32_t i = 0; i < N_WEIGHT_FORMATS; i++)
        if (strcmp(name, weight_formats[i].single_file) == 0 ||
            strcmp(name, weight_formats[i].index_file) == 0)
            return true;
    return false;
}

bool checkpoint_check_format(const struct model_files *files, struct error *err)
{
    static const char other_name[] =
        "that name is not read; if it holds the model's state_dict(), rename it to "
        "pytorch_model.bin";
    static const struct {
        const char *pattern, *verdict;
    } others[] = {
        {"adapter_model*", "an adapter is not a whole model; load it with PEFT, and save what "
                           "merge_and_unload() returns in a new folder"},
        {"shard-*-model-*-of-*.safetensors",
         "that is one rank's part of a distributed checkpoint; load the folder with transformers, "
         "and save it again with distributed_checkpoint=False"},
        {"model.safetensors.index.*.json",
         "that is the index of a variant; rename it to model.safetensors.index.json"},
        {"pytorch_model.bin.index.*.json",
         "that is the index of a variant; rename it to pytorch_model.bin.index.json"},
        {"*.safetensors.index.json", "that index has another name; rename it to "
                                     "model.safetensors.index.json"},
        {"*-of-*.safetensors", "no model.safetensors.index.json lists it; download the index too"},
        {"pytorch_model*-of-*.bin",
         "no pytorch_model.bin.index.json lists it; download the index too"},
        {"consolidated*.safetensors",
         "Mistral's own layout is not supported; download the model's files for transformers"},
        {"*.safetensors",
         "no index lists it; if this file is the whole model, rename it to model.safetensors"},
        {"pytorch_model*.bin", "that is a variant; rename it to pytorch_model.bin"},
        {"model.bin", other_name},
        {"model.pt", other_name},
        {"model.pth", other_name},
        {"stage-*.bin", "that is a shard of a pack that has no manifest.json; copy the pack again"},
        {"*.gguf", "GGUF is not supported; use the model's safetensors release"},
        {"*.pth", "Meta's .pth layout is not supported; use the model's safetensors release"},
    };
    DIR *folder = files->memory || checkpoint_is_present(files) ? NULL : opendir(files->name);
    if (!folder)
        return true;
    int32_t best = COUNT_OF(others);
    for (const struct dirent *entry; (entry = readdir(folder));)
        for (int32_t i = 0; i < best; i++)
            if (fnmatch(others[i].pattern, entry->d_name, FNM_PERIOD) == 0 &&
                !is_usual_name(entry->d_name)) {
                error_fill(err, ERROR_INPUT, "%s has no %s; it has %s, but %s", files->name,
                           weight_formats[0].single_file, entry->d_name, others[i].verdict);
                best = i;
            }
    closedir(folder);
    return best == COUNT_OF(others);
}

bool checkpoint_check_whole(const struct model_files *files, struct error *err)
{
    static const char *const keys[][2] = {
        {"configuration_files", "copy the newest of those files over config.json"},
        {"attention_chunk_size", "remove it if the model attends to the whole context"},
        {"kv_sharing_modes", "remove it if each layer has its own keys and values"},
    };
    if (model_files_have(files, ADAPTER_CONFIG_FILE))
        return error_input(err,
                           "%s has " ADAPTER_CONFIG_FILE " beside its weights, and adapters are "
                           "not applied; load it with PEFT and save what merge_and_unload() "
                           "returns in a new folder, or, to run the weights as they are, remove "
                           "that file",
                           files->name);
    if (files->ignores_unsupported)
        return true;
    json_t *config = NULL;
    bool ok = read_config(&config, files, err);
    for (int32_t i = 0; ok && i < COUNT_OF(keys); i++)
        if (json_member(config, keys[i][0]))
            ok = error_input(err,
                             "%s/config.json: \"%s\" is %s, which is not supported; %s, or give "
                             "--ignore-unsupported-keys to run without it",
                             files->name, keys[i][0],
                             json_brief(json_member(config, keys[i][0])).text, keys[i][1]);
    json_decref(config);
    return ok;
}

static bool list_mapped_files(struct checkpoint_files *listing, const char *path, struct error *err)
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

bool checkpoint_files_open(struct checkpoint_files *listing, const struct model_files *files,
                           struct error *err)
{
    *listing = (struct checkpoint_files){.names = json_object()};
    if (!find_entry(listing, files, err))
        return false;
    if (!listing->format)
        return checkpoint_check_format(files, err) &&
               error_input(err, "%s has no weights: no %s, %s or index of either; download them",
                           files->name, weight_formats[0].single_file,
                           weight_formats[1].single_file);
    if (!checkpoint_check_whole(files, err))
        return false;
    if (!name_ends_with(listing->entry_file, INDEX_SUFFIX)) {
        json_object_set_new(listing->names, listing->entry_file, json_true());
        return true;
    }
    char *path = string_format("%s/%s", files->name, listing->entry_file);
    struct buffer text = {0};
    json_t *root = NULL;
    bool ok = model_files_read(&text, files, listing->entry_file, err) &&
              json_parse(&root, text.data, text.size, path, err);
    listing->weight_map = json_incref(json_member(root, "weight_map"));
    ok = ok && list_mapped_files(listing, path, err);
    json_decref(root);
    buffer_close(&text);
    free(path);
    return ok;
}

void checkpoint_files_close(struct checkpoint_files *listing)
{
    free(listing->entry_file);
    json_decref(listing->names);
    json_decref(listing->weight_map);
}

bool checkpoint_is_downloaded(const struct model_files *files)
{
    struct checkpoint_files listing;
    struct error ignored;
    bool downloaded = checkpoint_is_present(files);
    if (checkpoint_files_open(&listing, files, &ignored)) {
        const char *name;
        json_t *value;
        json_object_foreach (listing.names, name, value)
            downloaded =
                downloaded && model_files_have(files, name) && !model_files_is_pointer(files, name);
    }
    checkpoint_files_close(&listing);
    return downloaded;
}
