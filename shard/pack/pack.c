#include "shard/pack/pack.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/fan_out.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/tile.h"
#include "shard/weights.h"

bool pack_open(struct pack *pack, const char *manifest_path, struct error *err)
{
    *pack = (struct pack){.open_shard = -1};
    if (!manifest_open(&pack->manifest, manifest_path, err))
        return false;
    pack->files.name = path_parent(manifest_path);
    pack->passed = memory_zeroed((size_t)pack->manifest.n_shards, sizeof *pack->passed);
    return true;
}

void pack_close(struct pack *pack)
{
    for (int32_t i = 0; i < CACHED_TABLES; i++)
        free(pack->tables[i].digests);
    file_view_close(&pack->view);
    free(pack->passed);
    free(pack->tensors);
    free(pack->files.name);
    manifest_close(&pack->manifest);
    *pack = (struct pack){0};
}

/* Takes each tensor that it matches out of `unmatched`, which maps names to places. */
static bool match_tensors(struct pack *pack, const struct model_config *config, json_t *unmatched,
                          struct error *err)
{
    for (int32_t i = 0; i < tensor_count(config); i++) {
        struct tensor_spec wanted = tensor_at(config, i);
        const json_t *place = json_object_get(unmatched, wanted.name);
        if (!place)
            return error_input(err, "%s is missing", wanted.name);
        const struct pack_tensor *found = &pack->manifest.tensors[json_integer_value(place)];
        if (found->n_rows != wanted.n_rows || found->n_columns != wanted.n_columns)
            return error_input(err, "%s has shape [%d, %d], but config.json implies [%d, %d]",
                               wanted.name, found->n_rows, found->n_columns, wanted.n_rows,
                               wanted.n_columns);
        pack->tensors[i] = found;
        json_object_del(unmatched, wanted.name);
    }
    return json_object_size(unmatched) == 0 ||
           error_input(err, "%s has no place in the model that config.json describes",
                       json_object_iter_key(json_object_iter(unmatched)));
}

/* The matrices of a product take one input, in one order. Each expert has an order of its own. */
static bool match_product(const struct pack *pack, const struct model_config *config,
                          const struct tensor_spec *spec, struct error *err)
{
    enum tensor_role role = role_product(spec->role);
    const struct pack_tensor *t = pack->tensors[spec->index];
    const struct pack_tensor *first = pack->tensors[tensor_of(config, role, spec->layer).index];
    if (!weight_format_equal(t->format, first->format)) {
        struct format_name own = weight_format_name(t->format),
                           wanted = weight_format_name(first->format);
        return error_input(err, "%s is %s, but must be %s%s, since it runs as one product with %s",
                           t->name, own.text, wanted.text,
                           strcmp(own.text, wanted.text) == 0 ? " with scales of another kind" : "",
                           first->name);
    }
    if (!t->format.has_column_order)
        return true;
    first = pack->tensors[tensor_of_expert(config, role, spec->layer, spec->expert).index];
    return digest_equal(t->order_digest, first->order_digest) ||
           error_input(err, "%s must have the column order of %s, since they run as one product",
                       t->name, first->name);
}

/* Each matrix may have its own format, as far as the ops allow. */
static bool match_types(struct pack *pack, const struct model_config *config, struct error *err)
{
    pack->matrix_type = pack->tensors[tensor_of(config, ROLE_Q, 0).index]->format.type;
    for (int32_t i = 0; i < tensor_count(config); i++) {
        struct tensor_spec spec = tensor_at(config, i);
        struct weight_format f = pack->tensors[i]->format;
        bool is_embedding = spec.role == ROLE_EMBEDDING;
        if (((is_embedding || spec.role == ROLE_ROUTER) && !weight_format_is_own(f)) ||
            (is_embedding && weight_code(f.type)->vocabulary_type != f.type))
            return error_input(err, "%s is %s, which %s cannot be", spec.name,
                               weight_format_name(f).text,
                               is_embedding ? "an embedding" : "a router");
        if (spec.n_columns > 0 && !match_product(pack, config, &spec, err))
            return false;
    }
    return true;
}

bool pack_match(struct pack *pack, const struct model_config *config, struct error *err)
{
    json_t *unmatched = json_object();
    for (int32_t i = 0; i < pack->manifest.n_tensors; i++)
        json_object_set_new(unmatched, pack->manifest.tensors[i].name, json_integer(i));
    pack->tensors =
        memory_resize(pack->tensors, (size_t)tensor_count(config), sizeof *pack->tensors);
    bool ok = match_tensors(pack, config, unmatched, err) && match_types(pack, config, err);
    if (!ok) {
        error_prefix(err, "%s", pack->manifest.path);
        error_advise(err, PACK_REMEDY);
    }
    json_decref(unmatched);
    return ok;
}

bool pack_read_file(struct buffer *out, const struct pack *pack, const struct pack_file *file,
                    struct error *err)
{
    size_t start = out->size;
    if (!model_files_read(out, &pack->files, file->name, err))
        return false;
    size_t size = out->size - start;
    return ((int64_t)size == file->bytes &&
            digest_equal(sha256_of(out->data + start, size), file->digest)) ||
           error_input(err,
                       "%s/%s (%zu bytes) does not match its SHA-256 in the manifest (%" PRId64
                       " bytes); copy the pack again, or edit the checkpoint and pack that",
                       pack->files.name, file->name, size, file->bytes);
}

static bool open_shard(struct pack *pack, int32_t shard, struct error *err)
{
    if (pack->open_shard == shard)
        return true;
    const struct pack_file *file = &pack->manifest.shards[shard];
    pack->open_shard = -1;
    file_view_close(&pack->view);
    if (!file_view_open(&pack->view, &pack->files, file->name, err))
        return false;
    if (pack->view.size != file->bytes)
        return error_input(err, "%s has %" PRId64 " bytes, expected %" PRId64 "; %s",
                           pack->view.path, pack->view.size, file->bytes, PACK_REMEDY);
    pack->open_shard = shard;
    return true;
}

bool pack_open_shard(struct file_state *state, struct pack *pack, int32_t shard, struct error *err)
{
    if (!open_shard(pack, shard, err))
        return false;
    *state = file_state_of(pack->view.fd);
    return true;
}

/* Reads the blob that tensor->digest covers. */
static bool read_described(void *out, const struct pack *pack, const struct pack_tensor *tensor,
                           bool check, struct error *err)
{
    bool matrix = tensor->n_columns > 0;
    struct blob blob = matrix ? tensor->digests : tensor->data;
    if (!file_view_read(out, &pack->view, blob.offset, blob.bytes, err))
        return false;
    return !check || digest_equal(sha256_of(out, (size_t)blob.bytes), tensor->digest) ||
           error_input(err, "%s: %s%s, at byte %" PRId64 ", does not match its SHA-256; %s",
                       pack->view.path, matrix ? "the digest table of " : "", tensor->name,
                       blob.offset, PACK_REMEDY);
}

static bool load_table(const struct digest **out, struct pack *pack,
                       const struct pack_tensor *tensor, struct error *err)
{
    struct digest_table *table = &pack->tables[(tensor - pack->manifest.tensors) % CACHED_TABLES];
    if (table->tensor != tensor) {
        table->tensor = NULL;
        table->digests = memory_resize(table->digests, (size_t)tensor->digests.bytes, 1);
        if (!read_described(table->digests, pack, tensor, true, err))
            return false;
        table->tensor = tensor;
    }
    *out = table->digests;
    return true;
}

int32_t pack_tile_count(const struct pack_tensor *tensor)
{
    return tensor->n_columns > 0 ? (int32_t)ceil_div(tensor->n_rows, TILE_ROWS) : 1;
}

int32_t pack_tiles_per_read(const struct pack_tensor *tensor)
{
    return (int32_t)ceil_div(READ_BYTES, tile_data_bytes(tensor->format, tensor->n_columns));
}

struct digest pack_tile_digest(const struct pack_tensor *tensor, const void *data,
                               const void *scales, int32_t i)
{
    int64_t data_bytes = tile_data_bytes(tensor->format, tensor->n_columns);
    int64_t scale_bytes = tile_scale_bytes(tensor->format, tensor->n_columns);
    struct sha256 hash = {0};
    sha256_add(&hash, (const char *)data + i * data_bytes, (size_t)data_bytes);
    if (scale_bytes > 0)
        sha256_add(&hash, (const char *)scales + i * scale_bytes, (size_t)scale_bytes);
    return sha256_finish(&hash);
}

/* Tiles of a matrix, which several threads read. */
struct matrix_read {
    char *data;
    void *scales;
    const struct file_view *view;
    const struct pack_tensor *tensor;
    struct range tiles;
    const struct digest *digests; /* of all the tensor's tiles, or NULL to check none */
};

/* A piece spans huge pages, or two threads would mostly fault on the same one. */
static int32_t tiles_per_piece(const struct pack_tensor *tensor)
{
    return 4 * pack_tiles_per_read(tensor);
}

/* Digests show that the tiles are those that were written, but not that we wrote them. */
static bool check_values(const struct matrix_read *r, struct range part, struct error *err)
{
    const struct pack_tensor *t = r->tensor;
    struct tile_run run = {r->data, r->scales, t->format, t->n_columns};
    int32_t row = 0;
    const char *fault =
        tile_run_fault(&row, tile_run_skip(run, part.begin), range_size(part) * TILE_ROWS);
    return !fault ||
           error_input(err, "%s: row %d of %s has %s; pack the model again", r->view->path,
                       (r->tiles.begin + part.begin) * TILE_ROWS + row, t->name, fault);
}

static bool read_piece(int32_t index, void *context, struct error *err)
{
    const struct matrix_read *r = context;
    const struct pack_tensor *t = r->tensor;
    int64_t data_bytes = tile_data_bytes(t->format, t->n_columns);
    int64_t data_offset = t->data.offset + r->tiles.begin * data_bytes;
    int32_t step = tiles_per_piece(t), first = index * step;
    int32_t end = min_i32(first + step, range_size(r->tiles));
    if (!file_view_read(r->data + first * data_bytes, r->view, data_offset + first * data_bytes,
                        (end - first) * data_bytes, err))
        return false;
    for (int32_t i = first; r->digests && i < end; i++)
        if (!digest_equal(pack_tile_digest(t, r->data, r->scales, i),
                          r->digests[r->tiles.begin + i]))
            return error_input(
                err, "%s: tile %d of %s, at byte %" PRId64 ", does not match its SHA-256; %s",
                r->view->path, r->tiles.begin + i, t->name, data_offset + i * data_bytes,
                PACK_REMEDY);
    return !r->digests || check_values(r, (struct range){first, end}, err);
}

static bool read_matrix(void *data, void *scales, struct pack *pack, const struct pack_tensor *t,
                        struct range tiles, bool check, struct error *err)
{
    int64_t scale_bytes = tile_scale_bytes(t->format, t->n_columns);
    int32_t n_tiles = range_size(tiles);
    struct matrix_read read = {data, scales, &pack->view, t, tiles};
    return (!check || load_table(&read.digests, pack, t, err)) &&
           (scale_bytes == 0 ||
            file_view_read(scales, &pack->view, t->scales.offset + tiles.begin * scale_bytes,
                           n_tiles * scale_bytes, err)) &&
           fan_out((int32_t)ceil_div(n_tiles, tiles_per_piece(t)), read_piece, &read, err);
}

bool pack_read(void *data, void *scales, struct pack *pack, const struct pack_tensor *tensor,
               struct range tiles, bool check, struct error *err)
{
    return open_shard(pack, tensor->data.shard, err) &&
           (tensor->n_columns > 0 ? read_matrix(data, scales, pack, tensor, tiles, check, err)
                                  : read_described(data, pack, tensor, check, err));
}

bool pack_read_column_order(int32_t *out, struct pack *pack, const struct pack_tensor *t,
                            struct error *err)
{
    if (!open_shard(pack, t->order.shard, err) ||
        !file_view_read(out, &pack->view, t->order.offset, t->order.bytes, err))
        return false;
    if (!digest_equal(sha256_of(out, (size_t)t->order.bytes), t->order_digest))
        return error_input(
            err, "%s: the column order of %s, at byte %" PRId64 ", does not match its SHA-256; %s",
            pack->view.path, t->name, t->order.offset, PACK_REMEDY);
    bool *seen = memory_zeroed((size_t)t->n_columns, sizeof *seen);
    int32_t at = 0;
    for (; at < t->n_columns && out[at] >= 0 && out[at] < t->n_columns && !seen[out[at]]; at++)
        seen[out[at]] = true;
    free(seen);
    return at == t->n_columns ||
           error_input(err,
                       "%s: the column order of %s has %d at place %d, but must have each of its "
                       "%d columns once; pack the model again",
                       pack->view.path, t->name, out[at], at, t->n_columns);
}
