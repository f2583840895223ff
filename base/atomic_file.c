/* Files that appear under their names whole or not at all. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"

struct fd_path {
    char text[32];
};

static struct fd_path path_of_fd(int fd)
{
    struct fd_path path;
    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", fd);
    return path;
}

/* Where the file system allows, the temporary file has no name, so that a killed job leaves nothing
 * behind. Making the named one first has shown that the name will do when the time comes. */
static void drop_name(struct atomic_file *file)
{
    char *folder = path_parent(file->path);
    int fd = open(folder, O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
    free(folder);
    if (fd < 0)
        return;
    file->is_named = !path_exists(path_of_fd(fd).text) || unlink(file->temp_path) != 0;
    close(file->is_named ? fd : file->fd);
    file->fd = file->is_named ? file->fd : fd;
}

bool atomic_file_open(struct atomic_file *file, const char *path, struct error *err)
{
    *file = (struct atomic_file){0};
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
    char *temp_path = string_format("%s.partial-%s-%d", target, host, (int)getpid());
    int fd = open(temp_path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (fd < 0) {
        error_input(err, "cannot write %s: %s; name a file in a writable folder", path,
                    strerror(errno));
        free(temp_path);
        free(target);
        return false;
    }
    *file = (struct atomic_file){fd, target, temp_path, true};
    drop_name(file);
    return true;
}

bool atomic_file_publish(struct atomic_file *file, struct error *err)
{
    bool flushed = fsync(file->fd) == 0;
    if (flushed && !file->is_named)
        file->is_named = linkat(AT_FDCWD, path_of_fd(file->fd).text, AT_FDCWD, file->temp_path,
                                AT_SYMLINK_FOLLOW) == 0;
    if (!flushed || !file->is_named || rename(file->temp_path, file->path) != 0)
        return error_runtime(err, "cannot write %s: %s", file->path, strerror(errno));
    file->is_named = false;
    return true;
}

void atomic_file_close(struct atomic_file *file)
{
    if (file->path)
        close(file->fd);
    if (file->is_named)
        unlink(file->temp_path);
    free(file->path);
    free(file->temp_path);
    *file = (struct atomic_file){0};
}

bool file_replace(const char *path, const void *bytes, size_t n, struct error *err)
{
    struct atomic_file file;
    bool ok = atomic_file_open(&file, path, err) && file_write(file.fd, path, bytes, n, err) &&
              atomic_file_publish(&file, err);
    atomic_file_close(&file);
    return ok;
}
