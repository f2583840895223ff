/* Formats a manifest. jansson keeps keys in the order in which they are set. */
#include "shard/pack/manifest.h"

#include "base/json.h"
#include "base/tile.h"

static json_t *format_files(const struct pack_file *files, int32_t n_files)
{
    json_t *list = json_array();
    for (const struct pack_file *file = files; file < files + n_files; file++)
        json_array_append_new(list, json_pack("{s:s, s:I, s:s, s:s*}", "file", file->name, "bytes",
                                              (json_int_t)file->bytes, "sha256",
                                              digest_text(file->digest).text, "text", file->text));
    return list;
}

static void set_blob(json_t *json, const char *key, struct blob blob)
{
    if (blob.bytes > 0)
        json_object_set_new(json, key,
                            json_pack("{s:i, s:I, s:I}", "shard", blob.shard, "offset",
                                      (json_int_t)blob.offset, "bytes", (json_int_t)blob.bytes));
}

static json_t *format_encoding(struct weight_format format)
{
    if (!weight_format_is_own(format))
        return manifest_format_scaled(format);
    const struct weight_code *f = weight_code(format.type);
    return dtype_is_quantized(format.type)
               ? json_pack("{s:s, s:i}", "encoding", f->pack_encoding, "bits", f->bits)
               : json_pack("{s:s, s:s}", "encoding", f->pack_encoding, "dtype", f->name);
}

static json_t *format_matrix(const struct pack_tensor *t)
{
    json_t *json = format_encoding(t->format);
    json_t *sizes =
        json_pack("{s:[i, i], s:i, s:i, s:i, s:i, s:i, s:i}", "shape", t->n_rows, t->n_columns,
                  "group_size", GROUP_COLUMNS, "output_tile", TILE_ROWS, "rows", t->n_rows,
                  "columns", t->n_columns, "padded_rows", (int)round_up(t->n_rows, TILE_ROWS),
                  "padded_columns", (int)round_up(t->n_columns, GROUP_COLUMNS));
    json_object_update(json, sizes);
    json_decref(sizes);
    return json;
}

static json_t *format_tensor(const struct pack_tensor *t)
{
    bool matrix = t->n_columns > 0;
    json_t *json = matrix ? format_matrix(t)
                          : json_pack("{s:s, s:s, s:[i]}", "encoding", "raw", "dtype",
                                      dtype_name(t->format.type), "shape", t->n_rows);
    set_blob(json, "data", t->data);
    set_blob(json, "scales", t->scales);
    set_blob(json, "digests", t->digests);
    json_object_set_new(json, matrix ? "digests_sha256" : "sha256",
                        json_string(digest_text(t->digest).text));
    set_blob(json, "column_order", t->order);
    if (t->order.bytes > 0)
        json_object_set_new(json, "column_order_sha256",
                            json_string(digest_text(t->order_digest).text));
    return json;
}

void manifest_format(struct buffer *out, const struct manifest *m)
{
    json_t *tensors = json_object();
    for (int32_t i = 0; i < m->n_tensors; i++)
        json_object_set_new(tensors, m->tensors[i].name, format_tensor(&m->tensors[i]));
    json_t *root = json_pack(
        "{s:s, s:i, s:s, s:s, s:s, s:o*, s:s*, s:o, s:o, s:o}", "schema", PACK_SCHEMA, "version",
        PACK_VERSION, "stage", m->is_dit ? DIT_STAGE : LANGUAGE_STAGE, "layout", PACK_LAYOUT,
        "half_type", dtype_name(m->half_type), "heads", m->is_dit ? json_integer(m->n_heads) : NULL,
        "source_layout", m->source_layout, "shards", format_files(m->shards, m->n_shards), "files",
        format_files(m->files, m->n_files), "tensors", tensors);
    json_format(out, root, JSON_INDENT(1));
    buffer_append(out, "\n", 1);
    json_decref(root);
}
