#include "shard/pack/writer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json.h"
#include "base/progress.h"
#include "base/tile.h"
#include "shard/pack/pack.h"
#include "shard/pack/staging.h"
#include "shard/quant/tiling.h"

/* A file that is written from start to end, and hashed on the way. A zeroed one is closed. */
struct output {
    char *path;
    int fd;
    int64_t bytes;
    struct sha256 hash;
};

struct writer {
    const struct pack_content *content;
    struct pack_staging staging;
    struct manifest manifest;
    struct output output;
    struct progress progress;
};

static bool output_open(struct writer *w, const char *name, struct error *err)
{
    struct output *out = &w->output;
    *out = (struct output){.path = string_format("%s/%s", w->staging.temp_path, name)};
    out->fd = open(out->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    return out->fd >= 0 || error_runtime(err, "cannot write %s: %s", out->path, strerror(errno));
}

static bool output_add(struct output *out, const void *bytes, int64_t n, struct error *err)
{
    sha256_add(&out->hash, bytes, (size_t)n);
    out->bytes += n;
    return file_write(out->fd, out->path, bytes, (size_t)n, err) ||
           error_advise(err, "free some space, or write the pack somewhere else");
}

static bool output_pad_to(struct output *out, int64_t offset, struct error *err)
{
    static const char zeros[BLOB_ALIGNMENT];
    return output_add(out, zeros, offset - out->bytes, err);
}

static struct digest output_close(struct output *out)
{
    struct digest digest = sha256_finish(&out->hash);
    if (out->path && out->fd >= 0)
        close(out->fd);
    free(out->path);
    *out = (struct output){0};
    return digest;
}

static bool output_finish(struct pack_file *entry, struct output *out, struct error *err)
{
    if (fsync(out->fd) != 0)
        return error_runtime(err, "cannot write %s: %s", out->path, strerror(errno));
    entry->bytes = out->bytes;
    entry->digest = output_close(out);
    return true;
}

/* Returns where the last blob ends. */
static int64_t place_blobs(struct pack_tensor *tensor, int64_t offset)
{
    struct blob *blobs[] = {&tensor->data, &tensor->scales, &tensor->digests, &tensor->order};
    for (int32_t i = 0; i < COUNT_OF(blobs); i++)
        if (blobs[i]->bytes > 0) {
            blobs[i]->offset = round_up(offset, BLOB_ALIGNMENT);
            offset = blobs[i]->offset + blobs[i]->bytes;
        }
    return offset;
}

static bool finish_shard(struct writer *w, struct error *err)
{
    struct manifest *m = &w->manifest;
    return m->n_shards == 0 || output_finish(&m->shards[m->n_shards - 1], &w->output, err);
}

/* Places the tensor, in a new shard if need be, and brings the output to the start of its data. */
static bool start_tensor(struct writer *w, struct pack_tensor *tensor, int64_t shard_bytes,
                         struct error *err)
{
    struct manifest *m = &w->manifest;
    manifest_size_blobs(tensor);
    if (m->n_shards == 0 || place_blobs(tensor, w->output.bytes) > shard_bytes) {
        char name[32];
        snprintf(name, sizeof name, SHARD_NAME_FORMAT, m->n_shards);
        if (!finish_shard(w, err) || !output_open(w, name, err))
            return false;
        m->shards[m->n_shards++].name = arena_copy(&m->arena, name, strlen(name));
        place_blobs(tensor, 0);
    }
    tensor->data.shard = tensor->scales.shard = tensor->digests.shard = tensor->order.shard =
        m->n_shards - 1;
    return output_pad_to(&w->output, tensor->data.offset, err);
}

/* Data streams through; scales and digests wait in memory for their turn in the file. The runs are
 * long because a transposed source takes a read for each column of each. */
static bool write_matrix(struct writer *w, struct pack_tensor *t, int32_t index, struct error *err)
{
    int64_t data_bytes = tile_data_bytes(t->format, t->n_columns);
    int64_t scale_bytes = tile_scale_bytes(t->format, t->n_columns);
    int32_t n_tiles = pack_tile_count(t), step = min_i32(16 * pack_tiles_per_read(t), n_tiles);
    char *data = memory_zeroed((size_t)step, (size_t)data_bytes);
    char *scales = memory_zeroed((size_t)t->scales.bytes + 1, 1);
    struct digest *digests = memory_zeroed((size_t)n_tiles, sizeof *digests);
    bool ok = true;
    for (int32_t first = 0; ok && first < n_tiles; first += step) {
        struct range tiles = {first, min_i32(first + step, n_tiles)};
        char *run_scales = scales + first * scale_bytes;
        ok = w->content->read_tiles((struct tile_run){data, run_scales, t->format, t->n_columns},
                                    w->content->model, index, tiles, err) &&
             output_add(&w->output, data, range_size(tiles) * data_bytes, err);
        for (int32_t i = 0; ok && i < range_size(tiles); i++)
            digests[first + i] = pack_tile_digest(t, data, run_scales, i);
        progress_update(&w->progress,
                        w->progress.done + range_size(tiles) * (data_bytes + scale_bytes));
    }
    if (ok && scale_bytes > 0)
        ok = output_pad_to(&w->output, t->scales.offset, err) &&
             output_add(&w->output, scales, t->scales.bytes, err);
    ok = ok && output_pad_to(&w->output, t->digests.offset, err) &&
         output_add(&w->output, digests, t->digests.bytes, err);
    t->digest = sha256_of(digests, (size_t)t->digests.bytes);
    free(digests);
    free(scales);
    free(data);
    return ok;
}

static bool write_column_order(struct writer *w, struct pack_tensor *t, int32_t index,
                               struct error *err)
{
    int32_t *order = memory_zeroed((size_t)t->n_columns, sizeof *order);
    bool ok = w->content->read_column_order(order, w->content->model, index, err) &&
              output_pad_to(&w->output, t->order.offset, err) &&
              output_add(&w->output, order, t->order.bytes, err);
    t->order_digest = sha256_of(order, (size_t)t->order.bytes);
    free(order);
    return ok;
}

static bool write_tensor(struct writer *w, int32_t index, int64_t shard_bytes, struct error *err)
{
    struct manifest *m = &w->manifest;
    struct pack_item item = w->content->describe(w->content->model, index);
    struct pack_tensor *t = &m->tensors[m->n_tensors++];
    *t = (struct pack_tensor){.name = arena_copy(&m->arena, item.name, strlen(item.name)),
                              .format =
                                  item.n_columns > 0 ? item.format : weight_format_of(DTYPE_F32),
                              .n_rows = item.n_rows,
                              .n_columns = item.n_columns};
    if (t->n_columns > 0)
        return start_tensor(w, t, shard_bytes, err) && write_matrix(w, t, index, err) &&
               (t->order.bytes == 0 || write_column_order(w, t, index, err));

    void *values = memory_zeroed((size_t)t->n_rows, sizeof(float));
    bool ok = w->content->read_vector(values, &t->format.type, w->content->model, index, err) &&
              start_tensor(w, t, shard_bytes, err) &&
              output_add(&w->output, values, t->data.bytes, err);
    t->digest = sha256_of(values, (size_t)t->data.bytes);
    progress_update(&w->progress, w->progress.done + t->n_rows * (int64_t)sizeof(float));
    free(values);
    return ok;
}

/* The bytes of all the tensors, as progress counts them. */
static int64_t content_bytes(const struct pack_content *content)
{
    int64_t bytes = 0;
    for (int32_t i = 0; i < content->n_tensors; i++) {
        struct pack_item item = content->describe(content->model, i);
        bytes += tiling_held_bytes(item.format, item.n_rows, item.n_columns);
    }
    return bytes;
}

static bool write_shards(struct writer *w, int64_t shard_bytes, struct error *err)
{
    struct manifest *m = &w->manifest;
    int32_t n_tensors = w->content->n_tensors;
    m->tensors = arena_take(&m->arena, (size_t)n_tensors, sizeof *m->tensors);
    m->shards = arena_take(&m->arena, (size_t)n_tensors, sizeof *m->shards);
    w->progress = progress_start("packing", PROGRESS_BYTES, 0, content_bytes(w->content));
    bool ok = true;
    for (int32_t i = 0; ok && i < n_tensors; i++)
        ok = write_tensor(w, i, shard_bytes, err);
    progress_finish(&w->progress);
    return ok && finish_shard(w, err);
}

static bool write_file(struct pack_file *entry, struct writer *w, const struct buffer *content,
                       struct error *err)
{
    return output_open(w, entry->name, err) &&
           output_add(&w->output, content->data, (int64_t)content->size, err) &&
           output_finish(entry, &w->output, err);
}

/* The manifest repeats the two configs, so that a layout can be planned from it alone. JSON strings
 * hold only UTF-8. */
static bool belongs_in_manifest(const char *name, const struct buffer *content)
{
    if (strcmp(name, "config.json") != 0 && strcmp(name, "generation_config.json") != 0)
        return false;
    json_t *text = json_string(content->data);
    bool fits = text && json_string_length(text) == content->size;
    json_decref(text);
    return fits;
}

/* The slow tokenizer's files, which come last in the list, only repeat either of the others. */
static bool is_redundant(const char *name, const struct manifest *m)
{
    return (strcmp(name, "vocab.json") == 0 || strcmp(name, "merges.txt") == 0) &&
           (manifest_file(m, "tokenizer.json") || manifest_file(m, "tokenizer.model"));
}

static bool copy_small_files(struct writer *w, struct error *err)
{
    struct manifest *m = &w->manifest;
    m->files = arena_take(&m->arena, N_SMALL_FILES, sizeof *m->files);
    bool ok = true;
    for (int32_t i = 0; ok && w->content->read_file && i < N_SMALL_FILES; i++) {
        if (is_redundant(pack_small_files[i], m))
            continue;
        struct buffer content = {0};
        ok = w->content->read_file(&content, w->content->model, pack_small_files[i], err);
        if (ok && content.data) {
            struct pack_file *entry = &m->files[m->n_files++];
            entry->name = pack_small_files[i];
            if (belongs_in_manifest(entry->name, &content))
                entry->text = arena_copy(&m->arena, content.data, content.size);
            ok = write_file(entry, w, &content, err);
        }
        buffer_close(&content);
    }
    return ok;
}

static bool write_manifest(struct writer *w, struct error *err)
{
    struct buffer text = {0};
    manifest_format(&text, &w->manifest);
    bool ok = write_file(&(struct pack_file){.name = MANIFEST_NAME}, w, &text, err);
    buffer_close(&text);
    return ok;
}

struct pack_summary pack_summarise(const struct manifest *manifest)
{
    struct pack_summary summary = {.n_tensors = manifest->n_tensors,
                                   .n_shards = manifest->n_shards};
    for (int32_t i = 0; i < manifest->n_shards; i++)
        summary.bytes += manifest->shards[i].bytes;
    return summary;
}

bool pack_writer_run(struct pack_summary *summary, const char *folder,
                     const struct pack_content *content, int64_t shard_bytes, bool overwrite,
                     struct error *err)
{
    struct writer w = {.content = content,
                       .manifest = {.is_dit = content->is_dit,
                                    .half_type = content->half_type,
                                    .n_heads = content->n_heads,
                                    .source_layout = content->source_layout}};
    bool ok = pack_staging_open(&w.staging, folder, content->folder, overwrite, err) &&
              copy_small_files(&w, err) && write_shards(&w, shard_bytes, err) &&
              write_manifest(&w, err) && pack_staging_publish(&w.staging, err);
    *summary = pack_summarise(&w.manifest);
    output_close(&w.output);
    pack_staging_close(&w.staging);
    manifest_close(&w.manifest);
    return ok;
}
