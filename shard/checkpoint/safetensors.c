#include "shard/checkpoint/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/json.h"
#include "base/range.h"
#include "shard/torch/zip_archive.h"

/* MAX_HEADER_BYTES is the format's own limit. */
enum { LENGTH_BYTES = 8, MAX_HEADER_BYTES = 100000000 };

static const char METADATA_KEY[] = "__metadata__";

struct extent {
    int64_t begin, end;
    const char *name;
};

static bool parse_shape(struct stored_tensor *tensor, int64_t *n_values, const json_t *shape,
                        struct error *err)
{
    bool ok = json_is_array(shape) && json_array_size(shape) <= MAX_TENSOR_DIMS;
    tensor->n_dims = ok ? (int32_t)json_array_size(shape) : 0;
    *n_values = 1;
    for (int32_t i = 0; ok && i < tensor->n_dims; i++)
        ok = json_as_integer(&tensor->shape[i], json_array_get(shape, (size_t)i), 0, INT64_MAX) &&
             !__builtin_mul_overflow(*n_values, tensor->shape[i], n_values) &&
             *n_values <= INT64_MAX / 4;
    return ok ||
           error_input(err, "\"shape\" is %s, which no tensor can have", json_brief(shape).text);
}

/* `data` is the part of the file after the header. */
static bool parse_entry(struct stored_tensor *tensor, struct extent *extent, struct arena *arena,
                        const json_t *entry, struct extent data, struct error *err)
{
    const char *type_name = "";
    int64_t n_values = 0;
    if (!json_get_string(&type_name, entry, "dtype", JSON_REQUIRED, err) ||
        !parse_shape(tensor, &n_values, json_member(entry, "shape"), err))
        return false;
    stored_set_type(tensor, arena_copy(arena, type_name, strlen(type_name)));

    const json_t *offsets = json_member(entry, "data_offsets");
    if (json_array_size(offsets) != 2 ||
        !json_as_integer(&extent->begin, json_array_get(offsets, 0), 0, INT64_MAX) ||
        !json_as_integer(&extent->end, json_array_get(offsets, 1), extent->begin, INT64_MAX))
        return error_input(err, "\"data_offsets\" is %s, which is no range",
                           json_brief(offsets).text);
    if (extent->end > data.end - data.begin)
        return error_input(err, "it ends at byte %" PRId64 ", but the file has %" PRId64 " bytes",
                           data.begin + extent->end, data.end);
    int64_t n_bytes = n_values * tensor->item_bytes;
    if (tensor->item_bytes > 0 && extent->end - extent->begin != n_bytes)
        return error_input(err, "it has %" PRId64 " bytes, but its shape and type need %" PRId64,
                           extent->end - extent->begin, n_bytes);
    tensor->offset = data.begin + extent->begin;
    return true;
}

static int compare_extents(const void *left, const void *right)
{
    const struct extent *a = left, *b = right;
    return a->begin != b->begin ? (a->begin > b->begin) - (a->begin < b->begin)
                                : (a->end > b->end) - (a->end < b->end);
}

static bool check_apart(struct extent *extents, int32_t n, struct error *err)
{
    qsort(extents, (size_t)n, sizeof *extents, compare_extents);
    for (int32_t i = 1; i < n; i++)
        if (extents[i].begin < extents[i - 1].end)
            return error_input(err, "%s and %s overlap", extents[i - 1].name, extents[i].name);
    return true;
}

static bool parse_header(struct stored_list *list, struct arena *arena, json_t *header,
                         struct extent data, struct error *err)
{
    if (!json_is_object(header))
        return error_input(err, "the header is %s, not a JSON object", json_brief(header).text);
    list->tensors = arena_take(arena, json_object_size(header) + 1, sizeof *list->tensors);
    struct extent *extents = arena_take(arena, json_object_size(header) + 1, sizeof *extents);
    const char *name;
    json_t *entry;
    json_object_foreach (header, name, entry) {
        if (strcmp(name, METADATA_KEY) == 0)
            continue;
        struct stored_tensor *tensor = &list->tensors[list->n_tensors];
        struct extent *extent = &extents[list->n_tensors++];
        tensor->name = extent->name = arena_copy(arena, name, strlen(name));
        if (!parse_entry(tensor, extent, arena, entry, data, err))
            return error_prefix(err, "%s", name);
    }
    return check_apart(extents, list->n_tensors, err);
}

static bool read_length(int64_t *n_bytes, const struct file_view *file, struct error *err)
{
    uint64_t length = 0;
    if (file->size >= LENGTH_BYTES && !file_view_read(&length, file, 0, LENGTH_BYTES, err))
        return false;
    if (memcmp(&length, ZIP_MAGIC, strlen(ZIP_MAGIC)) == 0 && length > MAX_HEADER_BYTES)
        return error_input(err,
                           "%s is a ZIP archive, not safetensors; if torch.save wrote it, rename "
                           "it to pytorch_model.bin",
                           file->path);
    if (length == 0 || length > MAX_HEADER_BYTES || (int64_t)length > file->size - LENGTH_BYTES)
        return error_input(err,
                           "%s has %" PRId64 " bytes and claims a header of %" PRIu64
                           ", so it is cut short or is not safetensors; copy or download it again",
                           file->path, file->size, length);
    *n_bytes = (int64_t)length;
    return true;
}

struct header {
    json_t *json;
    int64_t n_bytes;
    struct digest digest;
};

static bool read_header(struct header *header, const struct file_view *file, struct error *err)
{
    *header = (struct header){0};
    if (!read_length(&header->n_bytes, file, err))
        return false;
    size_t n = (size_t)header->n_bytes;
    char *text = memory_zeroed(n, 1);
    bool ok = file_view_read(text, file, LENGTH_BYTES, header->n_bytes, err) &&
              json_parse(&header->json, text, n, file->path, err);
    header->digest = sha256_of(text, n);
    free(text);
    return ok;
}

bool safetensors_list(struct stored_list *list, struct arena *arena, const struct file_view *file,
                      struct error *err)
{
    struct header header;
    bool ok = read_header(&header, file, err);
    *list = (struct stored_list){.digest = header.digest};
    struct extent data = {.begin = LENGTH_BYTES + header.n_bytes, .end = file->size};
    if (ok && !parse_header(list, arena, header.json, data, err)) {
        error_prefix(err, "%s", file->path);
        error_advise(err, "copy or download the file again");
        ok = false;
    }
    json_decref(header.json);
    return ok;
}

bool safetensors_open(struct stored_list *list, struct file_view *file, struct arena *arena,
                      const char *path, struct error *err)
{
    const char *slash = strrchr(path, '/');
    struct model_files folder = {.name = path_parent(path)};
    bool ok = file_view_open(file, &folder, slash ? slash + 1 : path, err) &&
              safetensors_list(list, arena, file, err);
    free(folder.name);
    return ok;
}

bool safetensors_claims_dit(const char *path)
{
    struct stored_list list;
    struct file_view file = {0};
    struct arena arena = {0};
    struct error ignored;
    bool opened = safetensors_open(&list, &file, &arena, path, &ignored), claims = false;
    for (int32_t i = 0; opened && i < list.n_tensors; i++)
        claims |= strcmp(list.tensors[i].name, "blocks.0.attn.linear_qkv.weight") == 0;
    arena_close(&arena);
    file_view_close(&file);
    return claims;
}

bool safetensors_metadata(json_t **out, const struct file_view *file, struct error *err)
{
    struct header header;
    bool ok = read_header(&header, file, err);
    *out = json_incref(json_member(header.json, METADATA_KEY));
    json_decref(header.json);
    return ok;
}
