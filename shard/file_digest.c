#include "shard/file_digest.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/range.h"
#include "base/stop_request.h"
#include "shard/pack/stamp.h"

/* The cache file that holds the digest of a file in this state, or NULL where there is no cache. */
static char *note_path(const char *path, struct file_state state)
{
    char *cache = folder_user_cache(), *real = realpath(path, NULL), *note = NULL;
    if (cache && real) {
        struct sha256 hash = {0};
        sha256_add(&hash, &state, sizeof state);
        sha256_add(&hash, real, strlen(real));
        note = string_format("%s/trellis-dist/digests/%s", cache,
                             digest_text(sha256_finish(&hash)).text);
    }
    free(cache);
    free(real);
    return note;
}

static bool read_note(struct digest *out, const char *note)
{
    struct buffer text = {0};
    struct error unused;
    bool ok = file_read_all(&text, note, sizeof(struct digest_text), &unused) &&
              digest_parse(out, text.data);
    buffer_close(&text);
    return ok;
}

/* A cache that cannot be written only means reading the file again. */
static bool leave_note(const char *note, struct digest digest)
{
    struct digest_text text = digest_text(digest);
    struct error unused;
    return folder_make_parent(note, &unused) &&
           file_replace(note, text.text, strlen(text.text), &unused);
}

static bool hash_view(struct sha256 *hash, const struct file_view *view, struct progress *progress,
                      bool gives_way, struct error *err)
{
    char *piece = memory_zeroed(READ_BYTES, 1);
    bool ok = true;
    for (int64_t at = 0; ok && at < view->size; at += READ_BYTES) {
        int64_t n = min_i64(view->size - at, READ_BYTES);
        ok = (!gives_way || stop_request_check(view->path, err)) &&
             file_view_read(piece, view, at, n, err);
        sha256_add(hash, piece, (size_t)n);
        if (progress)
            progress_update(progress, progress->done + n);
    }
    free(piece);
    return ok;
}

bool file_view_hash(struct sha256 *hash, const struct file_view *view, struct error *err)
{
    return hash_view(hash, view, NULL, false, err);
}

bool file_view_digest(struct digest *out, const struct file_view *view, struct progress *progress,
                      struct error *err)
{
    struct sha256 hash = {0};
    bool ok = hash_view(&hash, view, progress, false, err);
    *out = sha256_finish(&hash);
    return ok;
}

bool file_digest(struct digest *out, const char *path, struct error *err)
{
    struct file_view view = {.path = string_copy(path), .fd = -1};
    if (!file_open_regular(&view.fd, &view.size, path, err)) {
        file_view_close(&view);
        return false;
    }
    struct file_state state = file_state_of(view.fd);
    char *note = note_path(path, state);
    bool ok = note && read_note(out, note);
    if (!ok) {
        bool is_settled = file_state_settle(state);
        struct progress progress = progress_start("hashing weights", PROGRESS_BYTES, 0, view.size);
        struct sha256 hash = {0};
        ok = hash_view(&hash, &view, &progress, true, err);
        *out = sha256_finish(&hash);
        progress_finish(&progress);
        if (ok && note && is_settled && file_state_equal(state, file_state_of(view.fd)))
            leave_note(note, *out);
    }
    free(note);
    file_view_close(&view);
    return ok;
}
