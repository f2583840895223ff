#include "shard/checkpoint_files.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/json.h"
#include "shard/safetensors.h"
#include "shard/torch_file.h"

const struct weight_format weight_formats[N_WEIGHT_FORMATS] = {
    {"safetensors", ".safetensors", "model.safetensors", "model.safetensors.index.json",
     safetensors_list},
    {"PyTorch", ".bin", "pytorch_model.bin", "pytorch_model.bin.index.json", torch_file_list},
};

static const struct weight_format *find_format(const struct model_files *files)
{
    for (int32_t i = 0; i < N_WEIGHT_FORMATS; i++)
        if (model_files_have(files, weight_formats[i].single_file) ||
            model_files_have(files, weight_formats[i].index_file))
            return &weight_formats[i];
    return NULL;
}

bool checkpoint_is_present(const struct model_files *files)
{
    return find_format(files) != NULL;
}

bool checkpoint_check_format(const struct model_files *files, struct error *err)
{
    static const struct {
        const char *prefix, *suffix, *verdict;
    } others[] = {
        {"adapter_model", "", "an adapter is not a whole model; merge it into its base model"},
        {"", ".safetensors", "no model.safetensors.index.json lists it; download the index too"},
        {"pytorch_model", ".bin",
         "no pytorch_model.bin.index.json lists it; download the index too"},
        {"", ".gguf", "GGUF is not supported; use the model's safetensors release"},
        {"", ".pth", "Meta's .pth layout is not supported; use the model's safetensors release"},
    };
    DIR *folder = files->memory || checkpoint_is_present(files) ? NULL : opendir(files->name);
    if (!folder)
        return true;
    int32_t best = COUNT_OF(others);
    for (const struct dirent *entry; (entry = readdir(folder));)
        for (int32_t i = 0; i < best; i++)
            if (strncmp(entry->d_name, others[i].prefix, strlen(others[i].prefix)) == 0 &&
                name_ends_with(entry->d_name, others[i].suffix)) {
                error_input(err, "%s has no %s; it has %s, but %s", files->name,
                            weight_formats[0].single_file, entry->d_name, others[i].verdict);
                best = i;
            }
    closedir(folder);
    return best == COUNT_OF(others);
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
    const struct weight_format *format = find_format(files);
    *listing = (struct checkpoint_files){format, .names = json_object()};
    if (!format)
        return checkpoint_check_format(files, err) &&
               error_input(err, "%s has no weights: no %s, %s or index of either; download them",
                           files->name, weight_formats[0].single_file,
                           weight_formats[1].single_file);
    if (model_files_have(files, format->single_file)) {
        json_object_set_new(listing->names, format->single_file, json_true());
        return true;
    }
    char *path = string_format("%s/%s", files->name, format->index_file);
    struct buffer text = {0};
    json_t *root = NULL;
    bool ok = model_files_read(&text, files, format->index_file, err) &&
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
