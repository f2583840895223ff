#include "shard/hub/cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/json.h"
#include "base/log.h"

enum { MAX_PATH_BYTES = 200, MAX_TREE_BYTES = 256 << 20 };

/* A lock has this mode whatever the umask, so that the others in a group can take a lock that one
 * of them made. */
enum { LOCK_MODE = 0664 };

static const char *const ABSENCE_AREAS[] = {
    [HUB_SAID_SO] = ".no_exist", [MIRROR_SAID_SO] = ".no_mirror"};

char *hub_format(struct arena *arena, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    size_t n = (size_t)vsnprintf(NULL, 0, format, args) + 1;
    va_end(args);
    char *text = arena_take(arena, n, 1);
    va_start(args, format);
    vsnprintf(text, n, format, args);
    va_end(args);
    return text;
}

bool hub_is_hash(const char *text)
{
    size_t n = strspn(text, "0123456789abcdef");
    return text[n] == '\0' && (n == HUB_SHA1_DIGITS || n == HUB_SHA256_DIGITS);
}

bool hub_is_safe_path(const char *text)
{
    size_t n = strspn(text, HUB_NAME_CHARACTERS "/+=,() ");
    return text[n] == '\0' && n <= MAX_PATH_BYTES && path_stays_inside(text);
}

bool hub_commit_parse(struct hub_commit *out, const char *text)
{
    if (!hub_is_hash(text))
        return false;
    memcpy(out->text, text, strlen(text) + 1);
    return true;
}

struct hub_cache hub_cache_of(struct arena *arena, const char *root, const char *repository)
{
    int n_owner = (int)strcspn(repository, "/");
    char *name =
        hub_format(arena, "models--%.*s--%s", n_owner, repository, repository + n_owner + 1);
    return (struct hub_cache){arena, hub_format(arena, "%s/%s", root, name),
                              hub_format(arena, "%s/.locks/%s", root, name)};
}

char *hub_cache_snapshot(const struct hub_cache *cache, const char *commit)
{
    return hub_format(cache->arena, "%s/snapshots/%s", cache->folder, commit);
}

char *hub_cache_blob(const struct hub_cache *cache, const char *hash)
{
    return hub_format(cache->arena, "%s/blobs/%s", cache->folder, hash);
}

static bool as_write_failure(struct error *err)
{
    err->kind = ERROR_RUNTIME;
    return error_advise(err, "set HF_HUB_CACHE to a writable folder with room");
}

bool hub_cache_write_failed(const char *path, struct error *err)
{
    error_fill(err, ERROR_RUNTIME, "cannot write %s: %s", path, strerror(errno));
    return as_write_failure(err);
}

static char *entry_path(const struct hub_cache *cache, const char *area, const char *commit,
                        const char *file)
{
    return hub_format(cache->arena, "%s/%s/%s/%s", cache->folder, area, commit, file);
}

bool hub_cache_has(const struct hub_cache *cache, const char *commit, const char *file)
{
    return path_exists(entry_path(cache, "snapshots", commit, file));
}

bool hub_cache_knows_absent(const struct hub_cache *cache, enum hub_witness witness,
                            const char *commit, const char *file)
{
    return path_exists(entry_path(cache, ABSENCE_AREAS[witness], commit, file));
}

void hub_cache_note_absent(const struct hub_cache *cache, enum hub_witness witness,
                           const char *commit, const char *file)
{
    char *path = entry_path(cache, ABSENCE_AREAS[witness], commit, file);
    struct error ignored;
    int fd =
        folder_make_parent(path, &ignored) ? open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666) : -1;
    if (fd >= 0)
        close(fd);
}

void hub_cache_forget_absent(const struct hub_cache *cache, enum hub_witness witness,
                             const char *commit, const char *file)
{
    unlink(entry_path(cache, ABSENCE_AREAS[witness], commit, file));
}

const json_t *hub_cache_read_tree(const struct hub_cache *cache, const char *commit)
{
    char *path = hub_format(cache->arena, "%s/trees/%s.json", cache->folder, commit);
    struct buffer text = {0};
    const json_t *root = NULL;
    struct error ignored;
    bool ok = file_read_all(&text, path, MAX_TREE_BYTES, &ignored) &&
              json_parse_in(&root, cache->arena, text.data, text.size, path, &ignored) &&
              json_number_value(json_member(root, "format_version")) == 1 &&
              json_object_size(json_member(root, "files")) > 0;
    buffer_close(&text);
    return ok ? json_member(root, "files") : NULL;
}

static char *ref_path(const struct hub_cache *cache, const char *revision)
{
    return hub_format(cache->arena, "%s/refs/%s", cache->folder, revision);
}

bool hub_cache_read_ref(struct hub_commit *out, const struct hub_cache *cache, const char *revision)
{
    struct buffer text = {0};
    struct error ignored;
    bool found =
        file_read_all(&text, ref_path(cache, revision), 2 * sizeof out->text, &ignored) &&
        hub_commit_parse(out, arena_copy(cache->arena, text.data, strcspn(text.data, "\r\n")));
    buffer_close(&text);
    return found;
}

bool hub_cache_write_ref(const struct hub_cache *cache, const char *revision, const char *commit,
                         struct error *err)
{
    struct hub_commit old;
    if (hub_cache_read_ref(&old, cache, revision) && strcmp(old.text, commit) == 0)
        return true;
    char *path = ref_path(cache, revision);
    return (folder_make_parent(path, err) && file_replace(path, commit, strlen(commit), err)) ||
           as_write_failure(err);
}

/* A number that changes when a partial file is written or touched. Clients name those files
 * differently, but all begin with the hash. */
static int64_t sign_of_life(const char *blobs, const char *hash)
{
    DIR *folder = opendir(blobs);
    if (!folder)
        return 0;
    int64_t total = 0;
    for (const struct dirent *entry = readdir(folder); entry; entry = readdir(folder)) {
        struct stat info;
        if (strncmp(entry->d_name, hash, strlen(hash)) == 0 &&
            fstatat(dirfd(folder), entry->d_name, &info, 0) == 0)
            total += info.st_size + info.st_mtime;
    }
    closedir(folder);
    return total;
}

/* Some cluster file systems have no flock(). Going on is safe: two jobs then write the same bytes
 * at the same offsets, and each checks the hash. */
static bool held_by_another(int fd)
{
    return flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

static bool wait_for_lock(int fd, const char *blobs, const char *hash, double patience_s)
{
    int64_t seen = -1;
    for (double deadline_s = 0; held_by_another(fd); clock_sleep(0.1)) {
        if (seen < 0)
            log_info("waiting for another job that is downloading the same file");
        int64_t sign = sign_of_life(blobs, hash);
        if (sign != seen)
            deadline_s = clock_seconds() + patience_s;
        else if (clock_seconds() > deadline_s)
            return false;
        seen = sign;
    }
    return true;
}

/* Reading is enough for flock() on a lock that another user made with a narrower mode. */
static int open_lock(const char *path)
{
    int fd = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, LOCK_MODE);
    if (fd >= 0) {
        fchmod(fd, LOCK_MODE);
    } else if (errno == EACCES) {
        fd = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
        errno = EACCES;
    }
    return fd;
}

bool hub_cache_lock(int *fd, const struct hub_cache *cache, const char *hash, double patience_s,
                    struct error *err)
{
    char *path = hub_format(cache->arena, "%s/%s.lock", cache->locks, hash);
    char *blobs = hub_cache_blob(cache, "");
    if (!folder_make(blobs, err) || !folder_make(cache->locks, err))
        return as_write_failure(err);
    *fd = open_lock(path);
    if (*fd < 0)
        return hub_cache_write_failed(path, err);
    if (wait_for_lock(*fd, blobs, hash, patience_s))
        return true;
    close(*fd);
    return error_input(err,
                       "another job holds %s and has downloaded nothing for %g s; end that job",
                       path, patience_s);
}

bool hub_cache_link(const struct hub_cache *cache, const char *commit, const char *file,
                    const char *hash, enum hub_link way, struct error *err)
{
    char *target = hub_format(cache->arena, "../../blobs/%s", hash);
    for (const char *slash = strchr(file, '/'); slash; slash = strchr(slash + 1, '/'))
        target = hub_format(cache->arena, "../%s", target);
    char *path = entry_path(cache, "snapshots", commit, file), *blob = hub_cache_blob(cache, hash);
    if (!folder_make_parent(path, err))
        return as_write_failure(err);
    if (path_exists(path))
        return true;
    unlink(path); /* a link whose blob is gone */
    return (way == HUB_MOVE && rename(blob, path) == 0) ||
           (way == HUB_HARD_LINK &&
            linkat(AT_FDCWD, blob, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0) ||
           symlink(target, path) == 0 || errno == EEXIST || rename(blob, path) == 0 ||
           hub_cache_write_failed(path, err);
}
