/* Parses and checks a manifest. */
#include "shard/pack/manifest.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "arch/config.h"
#include "base/file.h"
#include "base/json.h"
#include "base/tile.h"
#include "shard/model_files.h"

void manifest_size_blobs(struct pack_tensor *t)
{
    int64_t n_tiles = t->n_columns > 0 ? ceil_div(t->n_rows, TILE_ROWS) : 0;
    t->data.bytes = t->n_columns > 0 ? n_tiles * tile_data_bytes(t->format, t->n_columns)
                                     : (int64_t)t->n_rows * dtype_bytes(t->format.type);
    t->scales.bytes = n_tiles * tile_scale_bytes(t->format, t->n_columns);
    t->digests.bytes = n_tiles * (int64_t)sizeof(struct digest);
    t->order.bytes = t->format.has_column_order ? t->n_columns * (int64_t)sizeof(int32_t) : 0;
}

static bool has_text(const json_t *object, const char *key, const char *wanted)
{
    return json_is_text(json_member(object, key), wanted);
}

static bool expect_text(const json_t *object, const char *key, const char *wanted,
                        struct error *err)
{
    return has_text(object, key, wanted) ||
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
        if (has_text(object, key, dtype_name(*out)))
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
    if (json_array_size(list) > MAX_MANIFEST_ENTRIES)
        return error_input(err, "\"%s\" has more than %d entries", key, MAX_MANIFEST_ENTRIES);
    *n_files = (int32_t)json_array_size(list);
    *files = arena_take(arena, (size_t)*n_files + 1, sizeof **files);
    for (int32_t i = 0; i < *n_files; i++)
        if (!parse_file(&(*files)[i], arena, json_array_get(list, (size_t)i), err))
            return error_prefix(err, "%s[%d]", key, i);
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
           expect_number(json, "padded_columns", round_up(t->n_columns, GROUP_COLUMNS), err);
}

/* Of the formats that have this encoding in a pack of this version, takes the one with the entry's
 * bits. If there is none, the error asks for the bits of the first. */
static bool parse_quantized(struct pack_tensor *t, const char *encoding, int32_t version,
                            const json_t *json, struct error *err)
{
    const struct weight_code *found = NULL;
    for (enum dtype type = 0; type < N_DTYPES; type++) {
        const struct weight_code *f = &weight_codes[type];
        if (dtype_can_quantize(type) && f->pack_version <= version &&
            strcmp(f->pack_encoding, encoding) == 0 &&
            (!found || json_number_value(json_member(json, "bits")) == f->bits)) {
            found = f;
            t->format = weight_format_of(type);
        }
    }
    if (!found)
        return error_input(err, "the encoding \"%s\" is not known", encoding);
    return expect_number(json, "bits", found->bits, err) && parse_matrix(t, json, err);
}

static bool parse_own_entry(struct pack_tensor *t, const char *encoding, const struct manifest *m,
                            const json_t *json, struct error *err)
{
    bool ok = false;
    int32_t version = m->is_dit ? DIT_FORMATS_VERSION : m->version;
    t->format = weight_format_of(m->half_type);
    if (strcmp(encoding, "raw") == 0)
        ok = parse_shape(t, json, 1, err) &&
             get_dtype(&t->format.type, json, "dtype", DTYPE_F32, err);
    else if (strcmp(encoding, "tiled") == 0)
        ok =
            expect_text(json, "dtype", dtype_name(m->half_type), err) && parse_matrix(t, json, err);
    else if (strcmp(encoding, SCALED_ENCODING) == 0 && version >= SCALED_VERSION)
        ok = manifest_parse_scaled(&t->format, json, err) && parse_matrix(t, json, err);
    else
        ok = parse_quantized(t, encoding, version, json, err);
    if (!ok)
        return false;
    manifest_size_blobs(t);
    return get_digest(&t->digest, json, t->n_columns > 0 ? "digests_sha256" : "sha256", err) &&
           (t->order.bytes == 0 || get_digest(&t->order_digest, json, "column_order_sha256", err));
}

static bool parse_webgpu_entry(struct pack_tensor *t, const char *encoding, const json_t *json,
                               struct error *err)
{
    if (strcmp(encoding, "raw") == 0) {
        size_t n_dims = json_array_size(json_member(json, "shape")) > 1 ? 2 : 1;
        bool ok = parse_shape(t, json, n_dims, err) && expect_text(json, "dtype", "f16", err);
        t->format = weight_format_of(DTYPE_F16);
        t->data.bytes = (int64_t)t->n_rows * max_i32(t->n_columns, 1) * dtype_bytes(t->format.type);
        return ok;
    }
    if (!parse_quantized(t, encoding, DIT_FORMATS_VERSION, json, err))
        return false;
    manifest_size_blobs(t);
    t->digests.bytes = 0;
    return true;
}

/* The blob's size is already set, and is 0 for one that the tensor lacks. */
static bool parse_blob(struct blob *blob, const struct manifest *manifest, const json_t *tensor,
                       const char *key, struct error *err)
{
    if (blob->bytes == 0)
        return true;
    const json_t *json = json_member(tensor, key);
    bool ok =
        json_get_i32(&blob->shard, json, "shard", 0, manifest->n_shards - 1, JSON_REQUIRED, err) &&
        expect_number(json, "bytes", blob->bytes, err) &&
        json_get_i64(&blob->offset, json, "offset", 0, INT64_C(1) << 53, JSON_REQUIRED, err);
    const struct pack_file *file = ok ? &manifest->shards[blob->shard] : NULL;
    if (ok && blob->offset > file->bytes - blob->bytes)
        ok = error_input(err, "bytes %" PRId64 " to %" PRId64 " lie outside %s, which has %" PRId64,
                         blob->offset, blob->offset + blob->bytes, file->name, file->bytes);
    return ok || error_prefix(err, "%s", key);
}

static bool lies_with(struct blob blob, struct blob data)
{
    return blob.bytes == 0 || blob.shard == data.shard;
}

static bool parse_tensor(struct pack_tensor *t, const struct manifest *m, const json_t *json,
                         struct error *err)
{
    const char *encoding = "";
    return json_get_string(&encoding, json, "encoding", JSON_REQUIRED, err) &&
           (m->is_webgpu ? parse_webgpu_entry(t, encoding, json, err)
                         : parse_own_entry(t, encoding, m, json, err)) &&
           parse_blob(&t->data, m, json, "data", err) &&
           parse_blob(&t->scales, m, json, "scales", err) &&
           parse_blob(&t->digests, m, json, "digests", err) &&
           parse_blob(&t->order, m, json, "column_order", err) &&
           (m->is_webgpu ||
            (lies_with(t->scales, t->data) && lies_with(t->digests, t->data) &&
             lies_with(t->order, t->data)) ||
            error_input(err, "its blobs lie in different shards"));
}

static bool parse_tensors(struct manifest *manifest, json_t *tensors, struct error *err)
{
    if (json_object_size(tensors) == 0 || json_object_size(tensors) > MAX_MANIFEST_ENTRIES)
        return error_input(err, "\"tensors\" is %s, but must name from 1 to %d tensors",
                           json_brief(tensors).text, MAX_MANIFEST_ENTRIES);
    manifest->tensors =
        arena_take(&manifest->arena, json_object_size(tensors), sizeof *manifest->tensors);
    const char *name;
    json_t *json;
    json_object_foreach (tensors, name, json) {
        struct pack_tensor *tensor = &manifest->tensors[manifest->n_tensors++];
        tensor->name = arena_copy(&manifest->arena, name, strlen(name));
        if (!parse_tensor(tensor, manifest, json, err))
            return error_prefix(err, "%s", name);
    }
    return true;
}

struct named_blob {
    struct blob blob;
    const char *name;
};

static int compare_blobs(const void *left, const void *right)
{
    const struct blob *a = left, *b = right;
    return a->shard != b->shard ? a->shard - b->shard
                                : (a->offset > b->offset) - (a->offset < b->offset);
}

/* Where only whole shards have digests, nothing else would notice a wrong offset. */
static bool check_apart(const struct manifest *m, struct error *err)
{
    struct named_blob *blobs = memory_zeroed(2 * (size_t)m->n_tensors, sizeof *blobs);
    size_t n = 0;
    for (const struct pack_tensor *t = m->tensors; t < m->tensors + m->n_tensors; t++) {
        blobs[n++] = (struct named_blob){t->data, t->name};
        if (t->scales.bytes > 0)
            blobs[n++] = (struct named_blob){t->scales, t->name};
    }
    qsort(blobs, n, sizeof *blobs, compare_blobs);
    bool ok = true;
    for (size_t i = 1; ok && i < n; i++) {
        struct blob before = blobs[i - 1].blob, blob = blobs[i].blob;
        if (blob.shard == before.shard && blob.offset < before.offset + before.bytes)
            ok = error_input(err, "%s and %s overlap in %s", blobs[i - 1].name, blobs[i].name,
                             m->shards[blob.shard].name);
    }
    free(blobs);
    return ok;
}

static bool parse_webgpu_root(struct manifest *m, const json_t *root, struct error *err)
{
    m->is_webgpu = m->is_dit = true;
    m->half_type = DTYPE_F16;
    if (!expect_number(root, "version", 1, err) || !expect_text(root, "stage", DIT_STAGE, err))
        return error_advise(err, "no other version or stage of a " WEBGPU_SCHEMA " can be read");
    bool ok = parse_files(&m->shards, &m->n_shards, &m->arena, root, "shards", err) &&
              parse_tensors(m, json_member(root, "tensors"), err) && check_apart(m, err);
    return ok ||
           error_advise(err, "this " WEBGPU_SCHEMA " is damaged, or of a kind that cannot be read");
}

static bool parse_stage(struct manifest *m, const json_t *root, struct error *err)
{
    m->is_dit = has_text(root, "stage", DIT_STAGE);
    if (!m->is_dit)
        return has_text(root, "stage", LANGUAGE_STAGE) ||
               error_input(err, "\"stage\" is %s, but must be \"%s\" or \"%s\"",
                           json_brief(json_member(root, "stage")).text, LANGUAGE_STAGE, DIT_STAGE);
    const char *layout = NULL;
    bool ok = json_get_i32(&m->n_heads, root, "heads", 1, MAX_HEADS, JSON_REQUIRED, err) &&
              json_get_string(&layout, root, "source_layout", JSON_OPTIONAL, err);
    m->source_layout = layout ? arena_copy(&m->arena, layout, strlen(layout)) : NULL;
    return ok;
}

static bool parse_root(struct manifest *m, const json_t *root, struct error *err)
{
    if (has_text(root, "schema", WEBGPU_SCHEMA))
        return parse_webgpu_root(m, root, err);
    if (!has_text(root, "schema", PACK_SCHEMA))
        return error_input(err,
                           "\"schema\" is %s, but must be \"%s\" or \"%s\"; name a pack written by "
                           "`trellis-dist pack`, or a checkpoint's folder",
                           json_brief(json_member(root, "schema")).text, PACK_SCHEMA,
                           WEBGPU_SCHEMA);
    double version = json_number_value(json_member(root, "version"));
    if (version > PACK_VERSION)
        return error_input(err,
                           "the pack has version %g, and this build reads up to version %d; "
                           "upgrade trellis-dist, or pack the model again",
                           version, PACK_VERSION);
    bool ok = json_get_i32(&m->version, root, "version", 1, PACK_VERSION, JSON_REQUIRED, err) &&
              parse_stage(m, root, err) && expect_text(root, "layout", PACK_LAYOUT, err) &&
              get_dtype(&m->half_type, root, "half_type", DTYPE_F16, err) &&
              parse_files(&m->shards, &m->n_shards, &m->arena, root, "shards", err) &&
              parse_files(&m->files, &m->n_files, &m->arena, root, "files", err) &&
              parse_tensors(m, json_member(root, "tensors"), err);
    return ok || error_advise(err, "copy the pack again, or pack the model again");
}

bool manifest_parse(struct manifest *manifest, const char *text, size_t n, const char *path,
                    struct error *err)
{
    *manifest = (struct manifest){0};
    if (n > MAX_SMALL_FILE_BYTES)
        return error_input(err, "%s has %zu bytes, and a manifest may have %d", path, n,
                           MAX_SMALL_FILE_BYTES);
    json_t *root = NULL;
    if (!json_parse(&root, text, n, path, err))
        return false;
    bool ok = parse_root(manifest, root, err);
    json_decref(root);
    if (!ok) {
        error_prefix(err, "%s", path);
        manifest_close(manifest);
        return false;
    }
    manifest->path = arena_copy(&manifest->arena, path, strlen(path));
    manifest->digest = sha256_of(text, n);
    return true;
}

static bool read_text(struct buffer *text, const char *path, struct error *err)
{
    int fd = -1;
    int64_t size = 0;
    bool ok = file_open_regular(&fd, &size, path, err) &&
              file_read_stream(text, fd, path, MAX_SMALL_FILE_BYTES, err);
    if (fd >= 0)
        close(fd);
    return ok;
}

bool manifest_open(struct manifest *manifest, const char *path, struct error *err)
{
    *manifest = (struct manifest){0};
    struct buffer text = {0};
    bool ok =
        read_text(&text, path, err) && manifest_parse(manifest, text.data, text.size, path, err);
    buffer_close(&text);
    return ok;
}

bool manifest_claims_dit(const char *path)
{
    struct buffer text = {0};
    struct error ignored;
    json_t *root = NULL;
    bool claims = read_text(&text, path, &ignored) &&
                  json_parse(&root, text.data, text.size, path, &ignored) &&
                  (has_text(root, "schema", WEBGPU_SCHEMA) ||
                   (has_text(root, "schema", PACK_SCHEMA) && has_text(root, "stage", DIT_STAGE)));
    json_decref(root);
    buffer_close(&text);
    return claims;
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
