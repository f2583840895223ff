#include "shard/hub/preview.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "shard/checkpoint/index.h"
#include "shard/source.h"

/* A safetensors file starts with the length of its header. Real headers come to some tens of MB
 * for a whole model. */
enum { LENGTH_BYTES = 8, FIRST_BYTES = 4096, MAX_PREVIEW_BYTES = 256 << 20 };

/* The start of a file, as far as it is wanted. */
struct opening {
    struct buffer bytes;
    int64_t n_wanted;
};

/* Breaks off when a server sends more than was asked for. */
static bool take(void *state, int64_t offset, const char *bytes, size_t n, struct error *err)
{
    struct opening *o = state;
    int64_t n_held = (int64_t)o->bytes.size, end = min_i64(offset + (int64_t)n, o->n_wanted);
    if (offset >= 0 && offset <= n_held && end > n_held)
        buffer_append(&o->bytes, bytes + (n_held - offset), (size_t)(end - n_held));
    return (offset >= 0 && offset + (int64_t)n <= o->n_wanted) ||
           error_input(err, "the server sent other bytes than were asked for");
}

static bool extend(struct opening *o, const struct hub_snapshot *s, struct hub_address address,
                   int64_t n_wanted)
{
    struct error ignored;
    int64_t n_held = (int64_t)o->bytes.size;
    o->n_wanted = n_wanted;
    return n_held >= n_wanted ||
           hub_http_read((struct hub_sink){take, o}, s->http, address, n_held, n_wanted,
                         &ignored) == HUB_DONE ||
           (int64_t)o->bytes.size == n_wanted;
}

/* file->bytes is the caller's to free. */
static bool fetch_header(struct memory_file *file, const struct hub_snapshot *s, int64_t *room)
{
    struct hub_address address = {s->repository, s->commit.text, file->name};
    struct hub_file whole;
    struct opening o = {0};
    struct error ignored;
    uint64_t length = 0;
    bool ok = hub_http_describe(&whole, s->http, address, false, &ignored) == HUB_DONE &&
              extend(&o, s, address, min_i64(whole.size_bytes, FIRST_BYTES)) &&
              o.bytes.size >= LENGTH_BYTES;
    if (ok)
        memcpy(&length, o.bytes.data, LENGTH_BYTES);
    ok = ok && length <= (uint64_t)min_i64(*room, whole.size_bytes - LENGTH_BYTES) &&
         extend(&o, s, address, LENGTH_BYTES + (int64_t)length) &&
         o.bytes.size >= LENGTH_BYTES + length;
    *room -= ok ? (int64_t)length : 0;
    *file = (struct memory_file){file->name, o.bytes.data, o.bytes.size,
                                 whole.size_bytes - (int64_t)o.bytes.size};
    return ok;
}

static bool copy_small_file(struct memory_file *file, const struct hub_snapshot *s,
                            const char *name)
{
    struct buffer text = {0};
    struct error ignored;
    bool ok = model_files_read(&text, &(struct model_files){s->folder}, name, &ignored);
    *file = (struct memory_file){name, text.data, text.size};
    return ok;
}

/* A read past a header is a runtime error, and says nothing of the model. */
static bool check_headers(const struct hub_snapshot *s, const struct checkpoint_files *listing,
                          const struct model_config *config, struct error *err)
{
    struct memory_file *held = memory_zeroed(json_object_size(listing->names) + 2, sizeof *held);
    int32_t n = 0;
    int64_t room = MAX_PREVIEW_BYTES;
    bool has_all = copy_small_file(&held[n++], s, "config.json") &&
                   (!listing->weight_map || copy_small_file(&held[n++], s, listing->entry_file));
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (listing->names, name, value) {
        held[n].name = name;
        has_all = has_all && fetch_header(&held[n++], s, &room);
    }
    struct model_files files = {s->folder, held, n, .ignores_unsupported = true};
    struct checkpoint_index index = {0};
    bool ok =
        !has_all || checkpoint_index_open(&index, &files, config, err) || err->kind != ERROR_INPUT;
    checkpoint_index_close(&index);
    for (int32_t i = 0; i < n; i++)
        free((void *)held[i].bytes);
    free(held);
    return ok;
}

static bool has_all_files(const struct hub_snapshot *s, const struct checkpoint_files *listing)
{
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (listing->names, name, value)
        if (!hub_cache_has(s->cache, s->commit.text, name))
            return false;
    return true;
}

bool hub_preview_check(const struct hub_snapshot *s, const struct checkpoint_files *listing,
                       struct error *err)
{
    if (!s->http || strcmp(listing->format->suffix, ".safetensors") != 0 ||
        has_all_files(s, listing))
        return true;
    struct source *source = NULL;
    struct model_config config;
    bool ok = source_open(&source, s->folder, err) && source_read_config(&config, source, err) &&
              (config.scheme.n_formats == 0 || check_headers(s, listing, &config, err));
    source_close(source);
    return ok;
}
