#include "shard/torch/file.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "shard/torch/tensor.h"
#include "shard/torch/zip_archive.h"

/* The old form opens with a pickle of this 10-byte integer. */
static const char OLD_MAGIC[] = "\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19";

#define WRONG_BYTE_ORDER "it is not little-endian; use the model's safetensors release"

struct placed_storage {
    struct torch_storage storage;
    int64_t offset; /* in the file; -1 until it is found */
};

struct reader {
    const struct file_view *file;
    struct stored_list *list;
    struct arena *list_arena, scratch;
    struct placed_storage *storages;
    int32_t n_storages;
    int32_t *storage_of; /* each tensor's position in `storages` */
    json_t *by_key;      /* each storage key's position in `storages` */
    json_t *names;       /* the tensors so far, as keys */
};

static struct placed_storage *find_storage(const struct reader *r, const char *key)
{
    const json_t *position = json_object_get(r->by_key, key);
    return position ? &r->storages[json_integer_value(position)] : NULL;
}

static bool add_tensor(struct reader *r, const char *name, const struct pickle_value *value,
                       struct error *err)
{
    int32_t index = r->list->n_tensors++;
    struct stored_tensor *tensor = &r->list->tensors[index];
    struct torch_storage storage = {0};
    if (json_object_get(r->names, name))
        return error_input(err, "it is listed twice; download the file again");
    json_object_set_new(r->names, name, json_true());
    tensor->name = arena_copy(r->list_arena, name, strlen(name));
    if (!torch_tensor_parse(tensor, &storage, value, err))
        return false;
    struct placed_storage *placed = find_storage(r, storage.key);
    if (!placed) {
        json_object_set_new_nocheck(r->by_key, storage.key, json_integer(r->n_storages));
        placed = &r->storages[r->n_storages++];
        *placed = (struct placed_storage){storage, -1};
    }
    r->storage_of[index] = (int32_t)(placed - r->storages);
    return (placed->storage.size_bytes == storage.size_bytes &&
            placed->storage.item_bytes == storage.item_bytes) ||
           error_input(err, "its storage has two sizes or types; download the file again");
}

static bool is_printable(const struct pickle_value *value)
{
    for (const char *c = value->kind == PICKLE_TEXT ? value->text : "\n"; *c; c++)
        if (*c < ' ' || *c > '~')
            return false;
    return true;
}

static bool read_dictionary(struct reader *r, const struct file_view *pickle, int64_t *offset,
                            struct error *err)
{
    const struct pickle_value *root = NULL;
    if (!pickle_read(&root, &r->scratch, pickle, offset, torch_globals, err))
        return false;
    if (root->kind != PICKLE_DICT)
        return error_input(err, "it holds no dictionary; save the model's state_dict()");
    size_t n = (size_t)root->n_items / 2;
    r->list->tensors = arena_take(r->list_arena, n, sizeof *r->list->tensors);
    r->storages = arena_take(&r->scratch, n, sizeof *r->storages);
    r->storage_of = arena_take(&r->scratch, n, sizeof *r->storage_of);
    for (size_t i = 0; i < n; i++) {
        const struct pickle_value *key = root->items[2 * i];
        if (!is_printable(key))
            return error_input(err, "key %zu is no tensor's name; save the model's state_dict()",
                               i);
        if (!add_tensor(r, key->text, root->items[2 * i + 1], err))
            return error_prefix(err, "%s", key->text);
    }
    return true;
}

static bool check_zip_byte_order(struct zip_archive *zip, const char *folder, struct error *err)
{
    char *name = string_format("%s/byteorder", folder);
    struct buffer order = {0};
    bool ok = !zip_archive_has(zip, name) ||
              (zip_archive_read(&order, zip, name, 64, err) &&
               (strcmp(order.data, "little") == 0 || error_input(err, WRONG_BYTE_ORDER)));
    buffer_close(&order);
    free(name);
    return ok;
}

static bool locate_member(struct placed_storage *placed, struct zip_archive *zip,
                          const char *folder, struct error *err)
{
    char *name = string_format("%s/data/%s", folder, placed->storage.key);
    int64_t size_bytes = 0;
    bool ok = zip_archive_locate(&placed->offset, &size_bytes, zip, name, err) &&
              (size_bytes == placed->storage.size_bytes ||
               error_input(err, "%s has %" PRId64 " bytes, not %" PRId64 "; download it again",
                           name, size_bytes, placed->storage.size_bytes));
    free(name);
    return ok;
}

/* In the ZIP form, <folder>/data.pkl is the dictionary, and <folder>/data/<key> is a storage. */
static bool read_zip_form(struct reader *r, struct error *err)
{
    struct zip_archive *zip = NULL;
    if (!zip_archive_open(&zip, r->file, err))
        return false;
    const char *first = zip_archive_first(zip);
    const char *folder = arena_copy(&r->scratch, first, strcspn(first, "/"));
    char *name = string_format("%s/data.pkl", folder);
    struct buffer bytes = {0};
    bool ok = check_zip_byte_order(zip, folder, err) &&
              zip_archive_read(&bytes, zip, name, MAX_PICKLE_BYTES, err);
    struct file_view pickle = {.path = name, .size = (int64_t)bytes.size, .bytes = bytes.data};
    ok = ok && read_dictionary(r, &pickle, &(int64_t){0}, err);
    for (int32_t i = 0; ok && i < r->n_storages; i++)
        ok = locate_member(&r->storages[i], zip, folder, err);
    buffer_close(&bytes);
    free(name);
    zip_archive_close(zip);
    return ok;
}

static bool says_little_endian(const struct pickle_value *system)
{
    for (int32_t i = 0; system->kind == PICKLE_DICT && i < system->n_items; i += 2)
        if (system->items[i]->kind == PICKLE_TEXT &&
            strcmp(system->items[i]->text, "little_endian") == 0)
            return system->items[i + 1]->integer == 1;
    return false;
}

static bool locate_next(struct reader *r, const struct pickle_value *key, int64_t *at,
                        struct error *err)
{
    struct placed_storage *placed = key->kind == PICKLE_TEXT ? find_storage(r, key->text) : NULL;
    if (!placed || placed->offset >= 0)
        return error_input(err, "its list of storages is damaged; download it again");
    int64_t count = 0, n_left = r->file->size - *at - (int64_t)sizeof count;
    if (placed->storage.size_bytes > n_left)
        return error_input(err, "it is cut short at %" PRId64 " bytes; copy or download it again",
                           r->file->size);
    if (!file_view_read(&count, r->file, *at, sizeof count, err))
        return false;
    placed->offset = *at + (int64_t)sizeof count;
    *at = placed->offset + placed->storage.size_bytes;
    return count == placed->storage.size_bytes / placed->storage.item_bytes ||
           error_input(err, "a storage has the wrong length; download it again");
}

/* The old form has five pickles: the magic number, a version, the system, the dictionary, and the
 * storages' keys. Then each storage follows its count of values. */
static bool read_old_form(struct reader *r, struct error *err)
{
    static const char *const no_globals[] = {NULL};
    const struct pickle_value *system = NULL, *keys = NULL;
    int64_t at = 0;
    for (int32_t i = 0; i < 3; i++)
        if (!pickle_read(&system, &r->scratch, r->file, &at, no_globals, err))
            return false;
    if (!says_little_endian(system))
        return error_input(err, WRONG_BYTE_ORDER);
    if (!read_dictionary(r, r->file, &at, err) ||
        !pickle_read(&keys, &r->scratch, r->file, &at, no_globals, err))
        return false;
    for (int32_t i = 0; i < keys->n_items; i++)
        if (!locate_next(r, keys->items[i], &at, err))
            return false;
    return keys->n_items == r->n_storages ||
           error_input(err, "it lacks some of its storages; download it again");
}

static bool read_either_form(struct reader *r, struct error *err)
{
    char start[32] = {0};
    if (!file_view_read(start, r->file, 0, min_i64(sizeof start, r->file->size), err))
        return false;
    if (memcmp(start, ZIP_MAGIC, strlen(ZIP_MAGIC)) == 0)
        return read_zip_form(r, err);
    if (memmem(start, sizeof start, OLD_MAGIC, strlen(OLD_MAGIC)))
        return read_old_form(r, err);
    return error_input(err, "it has %" PRId64 " bytes and %s", r->file->size,
                       start[8] == '{' ? "looks like safetensors; rename it to model.safetensors, "
                                         "or, for a shard, download the model's safetensors files"
                                       : "is not a PyTorch file; copy or download it again");
}

static void place_tensors(const struct reader *r)
{
    struct sha256 hash = {0};
    for (int32_t i = 0; i < r->list->n_tensors; i++) {
        struct stored_tensor *tensor = &r->list->tensors[i];
        tensor->offset += r->storages[r->storage_of[i]].offset;
        const int64_t form[] = {tensor->type, tensor->n_dims, tensor->offset, tensor->row_stride,
                                tensor->column_stride};
        sha256_add(&hash, tensor->name, strlen(tensor->name) + 1);
        sha256_add(&hash, form, sizeof form);
        sha256_add(&hash, tensor->shape, sizeof tensor->shape);
    }
    r->list->digest = sha256_finish(&hash);
}

bool torch_file_list(struct stored_list *list, struct arena *arena, const struct file_view *file,
                     struct error *err)
{
    *list = (struct stored_list){0};
    struct reader r = {file, list, arena, .by_key = json_object(), .names = json_object()};
    bool ok = read_either_form(&r, err);
    if (ok)
        place_tensors(&r);
    json_decref(r.by_key);
    json_decref(r.names);
    arena_close(&r.scratch);
    return ok || error_prefix(err, "%s", file->path);
}
