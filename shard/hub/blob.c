#include "shard/hub/blob.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/progress.h"
#include "base/range.h"
#include "base/sha256.h"

/* A lock's holder may sit through a stall for each of its attempts, and then hash the file. */
enum { STALLS_OF_PATIENCE = 10, HASH_BLOCK_BYTES = 1 << 20 };

struct download {
    struct hub_http *http;
    struct hub_address address;
    const struct hub_file *file;
    const char *path; /* of the partial file */
    int fd;
    int64_t n_held;
    bool shows_progress;
    struct progress progress;
};

static bool take(void *state, int64_t offset, const char *bytes, size_t n, struct error *err)
{
    struct download *d = state;
    if (offset < 0 || offset > d->n_held || offset + (int64_t)n > d->file->size_bytes)
        return error_input(err,
                           "the server sent bytes that do not fit the %" PRId64
                           " of %s; check HF_ENDPOINT and the proxy variables",
                           d->file->size_bytes, d->address.file);
    for (size_t done = 0; done < n;) {
        ssize_t put =
            TEMP_FAILURE_RETRY(pwrite(d->fd, bytes + done, n - done, offset + (int64_t)done));
        if (put < 0)
            return hub_cache_write_failed(d->path, err);
        done += (size_t)put;
    }
    d->n_held = max_i64(d->n_held, offset + (int64_t)n);
    if (d->shows_progress)
        progress_update(&d->progress, d->n_held);
    return true;
}

/* Touching the file tells those who wait for its lock that this job is not stuck. */
static bool back_off(const struct download *d, int32_t *n_failures, const struct error *cause)
{
    double wait_s = 0;
    if (!hub_http_plan_retry(&wait_s, d->http, ++*n_failures, cause))
        return false;
    double end_s = clock_seconds() + wait_s;
    while (wait_s > 0) {
        futimens(d->fd, NULL);
        clock_sleep(wait_s < 1 ? wait_s : 1);
        wait_s = end_s - clock_seconds();
    }
    return true;
}

/* Only attempts that bring nothing new count as failures, so a poor link gets there in the end. */
static bool receive(struct download *d, struct error *err)
{
    int64_t size = d->file->size_bytes;
    enum hub_outcome outcome = HUB_DONE;
    d->progress = progress_start(d->address.file, PROGRESS_BYTES, d->n_held, size);
    for (int32_t n_failures = 0; d->n_held < size;) {
        int64_t before = d->n_held;
        outcome = hub_http_read((struct hub_sink){take, d}, d->http, d->address, before, 0, err);
        if (outcome == HUB_DONE && d->n_held < size)
            error_fill(err, ERROR_INPUT, "the server ended the file early; try again later");
        if (outcome != HUB_DONE && outcome != HUB_INTERRUPTED)
            break;
        outcome = HUB_UNREACHABLE;
        if (d->n_held > before)
            n_failures = 0;
        else if (!back_off(d, &n_failures, err))
            break;
    }
    progress_finish(&d->progress);
    if (d->n_held == size && outcome != HUB_FAILED)
        return true;
    if (outcome == HUB_UNREACHABLE)
        error_prefix(err, "%s stopped at %s of %s, and the next run resumes it", d->address.file,
                     size_text(d->n_held).text, size_text(size).text);
    return false;
}

/* Hashes what is on disk, since an earlier run may have written part of it. Git hashes a small
 * file after the header "blob <size>\0". */
static bool check_hash(bool *matches, const struct download *d, struct error *err)
{
    int64_t size = d->file->size_bytes;
    bool is_git = strlen(d->file->hash) == HUB_SHA1_DIGITS;
    char *block = memory_zeroed(HASH_BLOCK_BYTES, 1);
    int n_header = is_git ? snprintf(block, HASH_BLOCK_BYTES, "blob %" PRId64, size) + 1 : 0;
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    bool hashed = hash && EVP_DigestInit_ex(hash, is_git ? EVP_sha1() : EVP_sha256(), NULL) &&
                  EVP_DigestUpdate(hash, block, (size_t)n_header);

    bool read = true;
    struct progress progress = progress_start("checking", PROGRESS_BYTES, 0, size);
    for (int64_t at = 0; hashed && read && at < size; at += HASH_BLOCK_BYTES) {
        size_t n = (size_t)min_i64(size - at, HASH_BLOCK_BYTES);
        read = file_read_at(block, d->fd, d->path, at, n, err);
        hashed = EVP_DigestUpdate(hash, block, n);
        if (d->shows_progress)
            progress_update(&progress, at + (int64_t)n);
    }
    progress_finish(&progress);

    struct digest digest = {0};
    hashed = hashed && EVP_DigestFinal_ex(hash, digest.bytes, NULL);
    *matches = strncmp(digest_text(digest).text, d->file->hash, strlen(d->file->hash)) == 0;
    EVP_MD_CTX_free(hash);
    free(block);
    return read && (hashed || error_runtime(err, "OpenSSL cannot hash %s; check OPENSSL_CONF",
                                            d->address.file));
}

static bool start_over(struct download *d, struct error *err)
{
    d->n_held = 0;
    return ftruncate(d->fd, 0) == 0 || hub_cache_write_failed(d->path, err);
}

/* A mismatch earns a second try, because the fault may lie in what an earlier run left. */
static bool receive_checked(struct download *d, struct error *err)
{
    if (d->n_held > d->file->size_bytes && !start_over(d, err))
        return false;
    for (int32_t attempt = 0; attempt < 2; attempt++) {
        if (attempt > 0)
            log_warning("%s does not match its hash; downloading it again", d->address.file);
        bool matches = false;
        if (!receive(d, err) || !check_hash(&matches, d, err) || (!matches && !start_over(d, err)))
            return false;
        if (matches)
            return true;
    }
    return error_input(
        err, "%s arrived twice without matching its hash %s; check the proxy and HF_ENDPOINT",
        d->address.file, d->file->hash);
}

static bool is_whole(const char *blob, const struct hub_file *file)
{
    struct stat info;
    return stat(blob, &info) == 0 && info.st_size == file->size_bytes;
}

/* In a shared cache, the partial file may be one that another user left and we cannot write. */
static int open_partial(const char *path)
{
    int flags = O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, fd = open(path, flags, 0666);
    if (fd >= 0 || errno != EACCES)
        return fd;
    unlink(path);
    return open(path, flags, 0666);
}

static bool download_blob(struct download *d, const char *blob, struct error *err)
{
    struct stat info;
    d->fd = open_partial(d->path);
    if (d->fd < 0)
        return hub_cache_write_failed(d->path, err);
    d->n_held = fstat(d->fd, &info) == 0 ? info.st_size : 0;
    if (d->file->size_bytes >= 16 << 20)
        log_info("%s %s of %s (%s)", d->n_held > 0 ? "resuming" : "downloading", d->address.file,
                 d->address.repository, size_text(d->file->size_bytes).text);

    bool ok = receive_checked(d, err);
    /* Where there are no locks, another job may have renamed the file first. */
    if (ok && (fsync(d->fd) != 0 || rename(d->path, blob) != 0) &&
        !(errno == ENOENT && is_whole(blob, d->file)))
        ok = hub_cache_write_failed(blob, err);
    if (!ok && d->n_held == 0)
        unlink(d->path);
    close(d->fd);
    return ok;
}

bool hub_blob_fetch(struct hub_http *http, const struct hub_cache *cache,
                    const struct hub_settings *settings, struct hub_address address,
                    const struct hub_file *file, struct error *err)
{
    int lock = -1;
    if (!hub_cache_lock(&lock, cache, file->hash,
                        STALLS_OF_PATIENCE * (double)settings->stall_timeout_s, err))
        return false;
    char *blob = hub_cache_blob(cache, file->hash),
         *partial = hub_format(cache->arena, "%s.incomplete", blob);
    struct download d = {http, address, file, partial, .shows_progress = settings->shows_progress};
    bool is_new = !hub_cache_has(cache, file->commit.text, address.file) && !is_whole(blob, file);
    enum hub_link way = settings->uses_symlinks ? HUB_SYMLINK : is_new ? HUB_MOVE : HUB_HARD_LINK;
    bool ok = (!is_new || download_blob(&d, blob, err)) &&
              hub_cache_link(cache, file->commit.text, address.file, file->hash, way, err);
    close(lock);
    return ok;
}
