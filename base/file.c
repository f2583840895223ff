#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/range.h"

bool path_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

bool path_is_folder(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

bool path_is_same_file(const char *a, const char *b)
{
    struct stat one, other;
    return stat(a, &one) == 0 && stat(b, &other) == 0 && one.st_dev == other.st_dev &&
           one.st_ino == other.st_ino;
}

bool path_stays_inside(const char *name)
{
    for (const char *part = name;; part++) {
        size_t n = strcspn(part, "/");
        if (n <= 2 && strspn(part, ".") >= n)
            return false;
        part += n;
        if (*part == '\0')
            return true;
    }
}

char *path_parent(const char *path)
{
    char *scratch = string_copy(path);
    char *parent = string_copy(dirname(scratch));
    free(scratch);
    return parent;
}

bool folder_make(const char *path, struct error *err)
{
    char *prefix = string_format("%s/", path);
    bool ok = true;
    for (char *slash = strchr(prefix + 1, '/'); ok && slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        int cause = mkdir(prefix, 0777) == 0 ? 0 : errno;
        if (cause != 0 && !path_is_folder(prefix))
            ok = error_input(err, "cannot make the folder %s: %s", prefix, strerror(cause));
        *slash = '/';
    }
    free(prefix);
    return ok;
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *walk)
{
    (void)info, (void)type, (void)walk;
    remove(path);
    return 0;
}

void folder_remove(const char *path)
{
    nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

char *folder_user_cache(void)
{
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (cache && *cache)
        return string_copy(cache);
    return home && *home ? string_format("%s/.cache", home) : NULL;
}

static bool refuse_size(const char *name, size_t max_bytes, struct error *err)
{
    return error_input(err, "%s is over the limit of %s; check that it is the right file", name,
                       size_text((int64_t)max_bytes).text);
}

bool file_read_stream(struct buffer *out, int fd, const char *name, size_t max_bytes,
                      struct error *err)
{
    char block[1 << 16];
    buffer_append(out, "", 0);
    struct stat info;
    if (fstat(fd, &info) == 0 && S_ISREG(info.st_mode) &&
        (size_t)max_i64(info.st_size - lseek(fd, 0, SEEK_CUR), 0) > max_bytes)
        return refuse_size(name, max_bytes, err);
    for (size_t total = 0;;) {
        ssize_t n = read(fd, block, sizeof block);
        if (n == 0)
            return true;
        if (n < 0 && errno == EINTR)
            continue;
        if (n < 0)
            return error_input(err, "cannot read %s: %s", name, strerror(errno));
        total += (size_t)n;
        if (total > max_bytes)
            return refuse_size(name, max_bytes, err);
        buffer_append(out, block, (size_t)n);
    }
}

static bool open_to_read(int *fd, const char *path, int flags, struct error *err)
{
    *fd = open(path, O_RDONLY | O_CLOEXEC | flags);
    return *fd >= 0 || error_input(err, "cannot open %s: %s", path, strerror(errno));
}

bool file_read_all(struct buffer *out, const char *path, size_t max_bytes, struct error *err)
{
    int fd = -1;
    if (!open_to_read(&fd, path, 0, err))
        return false;
    bool ok = file_read_stream(out, fd, path, max_bytes, err);
    close(fd);
    return ok;
}

bool file_open_regular(int *fd, int64_t *size_bytes, const char *path, struct error *err)
{
    if (!open_to_read(fd, path, O_NONBLOCK, err))
        return false;
    struct stat info;
    if (fstat(*fd, &info) != 0 || !S_ISREG(info.st_mode)) {
        close(*fd);
        *fd = -1;
        return error_input(err, "%s is not a regular file", path);
    }
    *size_bytes = info.st_size;
    return true;
}

bool file_read_at(void *out, int fd, const char *path, int64_t offset, size_t n, struct error *err)
{
    for (size_t done = 0; done < n;) {
        ssize_t got = pread(fd, (char *)out + done, n - done, offset + (int64_t)done);
        if (got < 0 && errno == EINTR)
            continue;
        if (got < 0)
            return error_runtime(err, "cannot read %s: %s", path, strerror(errno));
        if (got == 0)
            return error_input(err, "%s ends before byte %" PRId64 "; copy or download it again",
                               path, offset + (int64_t)n);
        done += (size_t)got;
    }
    return true;
}

bool file_write(int fd, const char *path, const void *bytes, size_t n, struct error *err)
{
    for (size_t done = 0; done < n;) {
        ssize_t put = write(fd, (const char *)bytes + done, n - done);
        if (put < 0 && errno == EINTR)
            continue;
        if (put < 0)
            return error_runtime(err, "cannot write %s: %s", path, strerror(errno));
        done += (size_t)put;
    }
    return true;
}

struct fd_path {
    char text[32];
};

static struct fd_path path_of_fd(int fd)
{
    struct fd_path path;
    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", fd);
    return path;
}

/* Where the file system allows, a draft has no name, so that a killed job leaves nothing behind.
 * Making the named one first has shown that the name will do when the time comes. */
static void drop_name(struct file_draft *draft)
{
    char *folder = path_parent(draft->path);
    int fd = open(folder, O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
    free(folder);
    if (fd < 0)
        return;
    draft->is_named = !path_exists(path_of_fd(fd).text) || unlink(draft->draft_path) != 0;
    close(draft->is_named ? fd : draft->fd);
    draft->fd = draft->is_named ? draft->fd : fd;
}

bool file_draft_open(struct file_draft *draft, const char *path, struct error *err)
{
    *draft = (struct file_draft){0};
    struct stat info;
    if (stat(path, &info) == 0 && !S_ISREG(info.st_mode))
        return error_input(err, "cannot write %s: it is not a regular file; name another", path);
    /* Renaming onto a link, such as /dev/stdout, would replace the link and not its file. */
    bool is_link = lstat(path, &info) == 0 && S_ISLNK(info.st_mode);
    char *target = is_link ? realpath(path, NULL) : string_copy(path);
    if (!target)
        return error_input(err, "cannot write %s: it is a broken link; name another", path);
    char host[64] = "";
    gethostname(host, sizeof host - 1);
    char *draft_path = string_format("%s.partial-%s-%d", target, host, (int)getpid());
    int fd = open(draft_path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (fd < 0) {
        error_input(err, "cannot write %s: %s; name a file in a writable folder", path,
                    strerror(errno));
        free(draft_path);
        free(target);
        return false;
    }
    *draft = (struct file_draft){fd, target, draft_path, true};
    drop_name(draft);
    return true;
}

bool file_draft_publish(struct file_draft *draft, struct error *err)
{
    bool flushed = fsync(draft->fd) == 0;
    if (flushed && !draft->is_named)
        draft->is_named = linkat(AT_FDCWD, path_of_fd(draft->fd).text, AT_FDCWD, draft->draft_path,
                                 AT_SYMLINK_FOLLOW) == 0;
    if (!flushed || !draft->is_named || rename(draft->draft_path, draft->path) != 0)
        return error_runtime(err, "cannot write %s: %s", draft->path, strerror(errno));
    draft->is_named = false;
    return true;
}

void file_draft_close(struct file_draft *draft)
{
    if (draft->path)
        close(draft->fd);
    if (draft->is_named)
        unlink(draft->draft_path);
    free(draft->path);
    free(draft->draft_path);
    *draft = (struct file_draft){0};
}

bool file_replace(const char *path, const void *bytes, size_t n, struct error *err)
{
    struct file_draft draft;
    bool ok = file_draft_open(&draft, path, err) && file_write(draft.fd, path, bytes, n, err) &&
              file_draft_publish(&draft, err);
    file_draft_close(&draft);
    return ok;
}
