#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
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

bool folder_make_parent(const char *path, struct error *err)
{
    char *parent = path_parent(path);
    bool ok = folder_make(parent, err);
    free(parent);
    return ok;
}

bool folder_flush(const char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool ok = fd >= 0 && (fsync(fd) == 0 || errno == EINVAL || errno == ENOTSUP);
    if (fd >= 0)
        close(fd);
    return ok;
}

char *folder_user_cache(void)
{
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (cache && *cache)
        return string_copy(cache);
    return home && *home ? string_format("%s/.cache", home) : NULL;
}

bool file_check_not_pointer(const char *opening, size_t file_bytes, const char *name,
                            struct error *err)
{
    static const char lead[] = "version https://git-lfs.";
    return file_bytes < strlen(lead) || file_bytes >= MAX_POINTER_BYTES ||
           memcmp(opening, lead, strlen(lead)) != 0 ||
           error_input(err, "%s is a Git LFS pointer, not the file itself; run `git lfs pull`",
                       name);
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
        ssize_t n = TEMP_FAILURE_RETRY(read(fd, block, sizeof block));
        if (n == 0)
            return file_check_not_pointer(out->data + out->size - total, total, name, err);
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
        ssize_t got =
            TEMP_FAILURE_RETRY(pread(fd, (char *)out + done, n - done, offset + (int64_t)done));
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
        ssize_t put = TEMP_FAILURE_RETRY(write(fd, (const char *)bytes + done, n - done));
        if (put < 0)
            return error_runtime(err, "cannot write %s: %s", path, strerror(errno));
        done += (size_t)put;
    }
    return true;
}
