#include "shard/checkpoint/files.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "arch/family.h"
#include "base/file.h"
#include "base/json.h"
#include "shard/checkpoint/safetensors.h"
#include "shard/torch/file.h"

const char *const ENTRY_FILES[] = {"model.safetensors", "model.safetensors.index.json",
                                   "pytorch_model.bin", "pytorch_model.bin.index.json", NULL};

static const struct checkpoint_format SAFETENSORS = {"safetensors", ".safetensors",
                                                     safetensors_list},
                                      PYTORCH = {"PyTorch", ".bin", torch_file_list};

static const char WEIGHTS_KEY[] = "transformers_weights";

/* *out stays NULL for a folder with no config. */
static bool read_config(json_t **out, const struct model_files *files, struct error *err)
{
    return !model_files_have(files, "config.json") ||
           model_files_read_json(out, files, "config.json", err);
}

static bool is_inner_path(const json_t *value)
{
    const char *name = json_string_value(value);
    return name && strlen(name) == json_string_length(value) && path_stays_inside(name);
}

static bool is_safetensors_entry(const char *name)
{
    return name_ends_with(name, ".safetensors") || name_ends_with(name, ".safetensors.index.json");
}

bool checkpoint_named_file(char **out, const struct model_files *files, struct error *err)
{
    json_t *config = NULL;
    bool ok = read_config(&config, files, err);
    const json_t *value = json_member(config, WEIGHTS_KEY);
    if (value && !(is_inner_path(value) && is_safetensors_entry(json_string_value(value))))
        ok = error_input(err,
                         "%s/config.json: \"%s\" is %s, but must name a .safetensors or "
                         ".safetensors.index.json file inside the model's folder",
                         files->name, WEIGHTS_KEY, json_brief(value).text);
    *out = ok && value ? string_copy(json_string_value(value)) : NULL;
    json_decref(config);
    return ok;
}

/* *out is NULL for a folder without weights. The caller frees it, after a failure too. */
static bool find_entry(char **out, const struct model_files *files, struct error *err)
{
    if (!checkpoint_named_file(out, files, err))
        return false;
    if (*out && !model_files_have(files, *out))
        return error_input(err,
                           "%s has no %s, which \"%s\" in its config.json names; download that "
                           "file, or correct or remove the key",
                           files->name, *out, WEIGHTS_KEY);
    for (int32_t i = 0; !*out && i < N_ENTRY_FILES; i++)
        if (model_files_have(files, ENTRY_FILES[i]))
            *out = string_copy(ENTRY_FILES[i]);
    return true;
}

bool checkpoint_is_present(const struct model_files *files)
{
    char *entry_file = NULL;
    struct error ignored;
    bool present = find_entry(&entry_file, files, &ignored) && entry_file;
    free(entry_file);
    return present;
}

bool checkpoint_check_format(const struct model_files *files, struct error *err)
{
    static const char other_name[] =
        "that name is not read; if it holds the model's state_dict(), rename it to "
        "pytorch_model.bin";
    static const struct {
        const char *pattern, *advice;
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
                !json_key_is_among(entry->d_name, ENTRY_FILES)) {
                error_fill(err, ERROR_INPUT, "%s has no %s; it has %s, but %s", files->name,
                           ENTRY_FILES[0], entry->d_name, others[i].advice);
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
                           "%s has " ADAPTER_CONFIG_FILE " beside its weights, and " ADAPTER_ADVICE
                           ", or, to run the weights as they are, remove that file",
                           files->name);
    if (files->ignores_unsupported)
        return true;
    json_t *config = NULL;
    bool ok = read_config(&config, files, err);
    const char *type = json_string_value(json_member(config, "model_type"));
    const struct family *family = type ? family_find(type) : NULL;
    if (family && family->idle_key)
        json_object_del(config, family->idle_key);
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

bool checkpoint_count_draft_layers(int64_t *out, const struct model_files *files, struct error *err)
{
    static const char *const keys[] = {"num_nextn_predict_layers", "num_mtp_modules"};
    json_t *config = NULL;
    bool ok = read_config(&config, files, err);
    const json_t *text = json_member(config, "text_config");
    *out = 0;
    for (int32_t i = 0; *out == 0 && i < COUNT_OF(keys); i++)
        if (!json_as_integer(out, json_member(text ? text : config, keys[i]), 0, INT32_MAX))
            *out = 0;
    json_decref(config);
    return ok;
}

static bool read_index(struct checkpoint_files *listing, const struct model_files *files,
                       struct error *err)
{
    json_t *root = NULL, *value;
    if (!model_files_read_json(&root, files, listing->entry_file, err))
        return false;
    listing->weight_map = json_incref(json_member(root, "weight_map"));
    json_decref(root);
    if (json_object_size(listing->weight_map) == 0)
        return error_input(err, "%s/%s lists no tensors under \"weight_map\"; download it again",
                           files->name, listing->entry_file);
    const char *tensor;
    json_object_foreach (listing->weight_map, tensor, value) {
        if (!is_inner_path(value))
            return error_input(
                err,
                "%s/%s puts %s in %s, which is not a file inside the model's folder; "
                "correct it, or download it again",
                files->name, listing->entry_file, tensor, json_brief(value).text);
        json_object_set_new(listing->names, json_string_value(value), json_true());
    }
    return true;
}

bool checkpoint_files_list(struct checkpoint_files *listing, const struct model_files *files,
                           const char *entry_file, struct error *err)
{
    *listing = (struct checkpoint_files){is_safetensors_entry(entry_file) ? &SAFETENSORS : &PYTORCH,
                                         string_copy(entry_file), json_object()};
    if (name_ends_with(entry_file, ".index.json"))
        return read_index(listing, files, err);
    json_object_set_new(listing->names, entry_file, json_true());
    return true;
}

bool checkpoint_files_open(struct checkpoint_files *listing, const struct model_files *files,
                           struct error *err)
{
    *listing = (struct checkpoint_files){0};
    char *entry_file = NULL;
    bool ok = find_entry(&entry_file, files, err);
    if (ok && !entry_file)
        return checkpoint_check_format(files, err) &&
               error_input(err,
                           "%s has no weights: no model.safetensors, pytorch_model.bin or index of "
                           "either; download them",
                           files->name);
    ok = ok && checkpoint_check_whole(files, err) &&
         checkpoint_files_list(listing, files, entry_file, err);
    free(entry_file);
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
