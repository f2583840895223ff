/* Parses and checks a manifest. */
#include "shard/manifest.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json.h"
#include "base/tile.h"
#include "shard/config.h"
#include "shard/model_files.h"

void manifest_size_blobs(struct pack_tensor *t)
{
    int64_t n_tiles = t->n_columns > 0 ? ceil_div(t->n_rows, TILE_ROWS) : 0;
    t->data.bytes = t->n_columns > 0 ? n_tiles * tile_data_bytes(t->type, t->n_columns)
                                     : (int64_t)t->n_rows * dtype_bytes(t->type);
    t->scales.bytes = n_tiles * tile_scale_bytes(t->type, t->n_columns);
    t->digests.bytes = n_tiles * (int64_t)sizeof(struct digest);
}

static bool expect_text(const json_t *object, const char *key, const char *wanted,
                        struct error *err)
{
    const char *text = "";
    return (json_get_string(&text, object, key, JSON_REQUIRED, err) && strcmp(text, wanted) == 0) ||
           error_input(err, "\"%s\" is %s, but must be \"%s\"", key,
                       json_brief(json_member(object, key)).text, wanted);
}

static bool expect_number(const json_t *object, const char *key, int64_t wanted, struct error *err)
{
    int64_t number = 0;
    return json_as_integer(&number, json_member(object, key), wanted, wanted) ||
           error_input(err, "\"%s\" is %s, but must be %" PRId64, key,
                       json_brief(json_member(object, key)).text, wanted);
}

static bool get_digest(struct digest *out, const json_t *object, const char *key, struct error *err)
{
    const char *text = "";
    return (json_get_string(&text, object, key, JSON_REQUIRED, err) && digest_parse(out, text)) ||
           error_input(err, "\"%s\" is %s, but must be 64 hexadecimal digits", key,
                       json_brief(json_member(object, key)).text);
}

/* Takes the float types from `first` to bf16. */
static bool get_dtype(enum dtype *out, const json_t *object, const char *key, enum dtype first,
                      struct error *err)
{
    for (*out = first; *out <= DTYPE_BF16; (*out)++)
        if (expect_text(object, key, dtype_name(*out), err))
            return true;
    return error_input(err, "\"%s\" is %s, but must be %s\"f16\" or \"bf16\"", key,
                       json_brief(json_member(object, key)).text,
                       first == DTYPE_F32 ? "\"f32\", " : "");
}

static bool parse_file(struct pack_file *file, struct arena *arena, const json_t *json,
                       struct error *err)
{
    const char *name = "", *text = NULL;
    if (!json_get_string(&name, json, "file", JSON_REQUIRED, err) ||
        !json_get_i64(&file->bytes, json, "bytes", 0, INT64_C(1) << 41, JSON_REQUIRED, err) ||
        !get_digest(&file->digest, json, "sha256", err) ||
        !json_get_string(&text, json, "text", JSON_OPTIONAL, err))
        return false;
    if (!path_stays_inside(name))
        return error_input(err, "\"%s\" is not a file inside the pack's folder", name);
    if (text && !digest_equal(sha256_of(text, strlen(text)), file->digest))
        return error_input(err, "the \"text\" of %s does not match its SHA-256", name);
    file->name = arena_copy(arena, name, strlen(name));
    file->text = text ? arena_copy(arena, text, strlen(text)) : NULL;
    return true;
}

static bool parse_files(struct pack_file **files, int32_t *n_files, struct arena *arena,
                        const json_t *root, const char *key, struct error *err)
{
    const json_t *list = json_member(root, key);
    if (!json_is_array(list))
        return error_input(err, "\"%s\" is %s, but must be a list", key, json_brief(list).text);
    *n_files = (int32_t)json_array_size(list);
    *files = arena_take(arena, (size_t)*n_files + 1, sizeof **files);
    for (int32_t i = 0; i < *n_files; i++)
        if (!parse_file(&(*files)[i], arena, json_array_get(list, (size_t)i), err)) {
            error_prefix(err, "%s[%d]", key, i);
            return false;
        }
    return true;
}

static bool parse_shape(struct pack_tensor *tensor, const json_t *json, size_t n_dims,
                        struct error *err)
{
    const json_t *shape = json_member(json, "shape");
    int64_t n_rows = 0, n_columns = 0;
    if (json_array_size(shape) != n_dims ||
        !json_as_integer(&n_rows, json_array_get(shape, 0), 1, MAX_VOCAB) ||
        (n_dims == 2 && !json_as_integer(&n_columns, json_array_get(shape, 1), 1, MAX_WIDTH)))
        return error_input(err, "\"shape\" is %s, which is not that of a %s",
                           json_brief(shape).text, n_dims == 2 ? "matrix" : "vector");
    tensor->n_rows = (int32_t)n_rows;
    tensor->n_columns = (int32_t)n_columns;
    return true;
}

static bool parse_matrix(struct pack_tensor *t, const json_t *json, struct error *err)
{
    return parse_shape(t, json, 2, err) && expect_number(json, "output_tile", TILE_ROWS, err) &&
           expect_number(json, "group_size", GROUP_COLUMNS, err) &&
           expect_number(json, "rows", t->n_rows, err) &&
           expect_number(json, "columns", t->n_columns, err) &&
           expect_number(json, "padded_rows", round_up(t->n_rows, TILE_ROWS), err) &&
           expect_number(json, "padded_columns", round_up(t->n_columns, GROUP_COLUMNS), err) &&
           get_digest(&t->digest, json, "digests_sha256", err);
}

static bool parse_encoding(struct pack_tensor *t, const struct manifest *manifest,
                           const json_t *json, struct error *err)
{
    const char *encoding = "";
    if (!json_get_string(&encoding, json, "encoding", JSON_REQUIRED, err))
        return false;
    if (strcmp(encoding, "raw") == 0)
        return parse_shape(t, json, 1, err) && get_dtype(&t->type, json, "dtype", DTYPE_F32, err) &&
               get_digest(&t->digest, json, "sha256", err);
    if (strcmp(encoding, "tiled") == 0) {
        t->type = manifest->half_type;
        return expect_text(json, "dtype", dtype_name(t->type), err) && parse_matrix(t, json, err);
    }
    if (strcmp(encoding, "symmetric-quantized") == 0) {
        t->type = DTYPE_INT8;
        return expect_number(json, "bits", 8, err) && parse_matrix(t, json, err);
    }
    return error_input(err, "the encoding \"%s\" is not known", encoding);
}

static bool parse_blob(struct blob *blob, const struct manifest *manifest, int32_t shard,
                       const json_t *tensor, const char *key, struct error *err)
{
    if (blob->bytes == 0)
        return true;
    const json_t *json = json_member(tensor, key);
    const struct pack_file *file = &manifest->shards[shard];
    bool ok = expect_number(json, "shard", shard, err) &&
              expect_number(json, "bytes", blob->bytes, err) &&
              json_get_i64(&blob->offset, json, "offset", 0, INT64_C(1) << 53, JSON_REQUIRED, err);
    if (ok && blob->offset > file->bytes - blob->bytes)
        ok = error_input(err, "bytes %" PRId64 " to %" PRId64 " lie outside %s, which has %" PRId64,
                         blob->offset, blob->offset + blob->bytes, file->name, file->bytes);
    if (!ok)
        error_prefix(err, "%s", key);
    return ok;
}

static bool parse_tensor(struct pack_tensor *t, const struct manifest *manifest, const json_t *json,
                         struct error *err)
{
    if (!parse_encoding(t, manifest, json, err) ||
        !json_get_i32(&t->shard, json_member(json, "data"), "shard", 0, manifest->n_shards - 1,
                      JSON_REQUIRED, err))
        return false;
    manifest_size_blobs(t);
    return parse_blob(&t->data, manifest, t->shard, json, "data", err) &&
           parse_blob(&t->scales, manifest, t->shard, json, "scales", err) &&
           parse_blob(&t->digests, manifest, t->shard, json, "digests", err);
}

static bool parse_tensors(struct manifest *manifest, json_t *tensors, struct error *err)
{
    if (json_object_size(tensors) == 0)
        return error_input(err, "\"tensors\" is %s, but must name the tensors",
                           json_brief(tensors).text);
    manifest->tensors =
        arena_take(&manifest->arena, json_object_size(tensors), sizeof *manifest->tensors);
    const char *name;
    json_t *json;
    json_object_foreach (tensors, name, json) {
        struct pack_tensor *tensor = &manifest->tensors[manifest->n_tensors++];
        tensor->name = arena_copy(&manifest->arena, name, strlen(name));
        if (!parse_tensor(tensor, manifest, json, err)) {
            error_prefix(err, "%s", name);
            return false;
        }
    }
    return true;
}

static bool parse_root(struct manifest *m, const json_t *root, struct error *err)
{
    if (!expect_text(root, "schema", PACK_SCHEMA, err)) {
        error_advise(err, "name a pack written by `trellis-dist pack`, or a checkpoint's folder");
        return false;
    }
    double version = json_number_value(json_member(root, "version"));
    if (version > PACK_VERSION)
        return error_input(err,
                           "the pack has version %g, and this build reads up to version %d; "
                           "upgrade trellis-dist, or pack the model again",
                           version, PACK_VERSION);
    bool ok = expect_number(root, "version", PACK_VERSION, err) &&
              expect_text(root, "stage", PACK_STAGE, err) &&
              expect_text(root, "layout", PACK_LAYOUT, err) &&
              get_dtype(&m->half_type, root, "half_type", DTYPE_F16, err) &&
              parse_files(&m->shards, &m->n_shards, &m->arena, root, "shards", err) &&
              parse_files(&m->files, &m->n_files, &m->arena, root, "files", err) &&
              parse_tensors(m, json_member(root, "tensors"), err);
    if (!ok)
        error_advise(err, "copy the pack again, or pack the model again");
    return ok;
}

bool manifest_open(struct manifest *manifest, const char *path, struct error *err)
{
    *manifest = (struct manifest){0};
    manifest->path = arena_copy(&manifest->arena, path, strlen(path));
    int fd = -1;
    int64_t size = 0;
    struct buffer text = {0};
    json_t *root = NULL;
    bool ok = file_open_regular(&fd, &size, path, err) &&
              file_read_stream(&text, fd, path, MAX_SMALL_FILE_BYTES, err) &&
              json_parse(&root, text.data, text.size, path, err);
    if (ok && !parse_root(manifest, root, err)) {
        error_prefix(err, "%s", path);
        ok = false;
    }
    if (ok)
        manifest->digest = sha256_of(text.data, text.size);
    else
        manifest_close(manifest);
    if (fd >= 0)
        close(fd);
    json_decref(root);
    buffer_close(&text);
    return ok;
}

void manifest_close(struct manifest *manifest)
{
    arena_close(&manifest->arena);
    *manifest = (struct manifest){0};
}

const struct pack_file *manifest_file(const struct manifest *manifest, const char *name)
{
    for (int32_t i = 0; i < manifest->n_files; i++)
        if (strcmp(manifest->files[i].name, name) == 0)
            return &manifest->files[i];
    return NULL;
}
