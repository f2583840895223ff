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

/* Where the file system allows, a temporary copy has no name, so that a killed job leaves nothing
 * behind. Making the named one first has shown that the name will do when the time comes. */
static void drop_name(struct atomic_file *temp)
{
    char *folder = path_parent(temp->path);
    int fd = open(folder, O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
    free(folder);
    if (fd < 0)
        return;
    temp->is_named = !path_exists(path_of_fd(fd).text) || unlink(temp->temp_path) != 0;
    close(temp->is_named ? fd : temp->fd);
    temp->fd = temp->is_named ? temp->fd : fd;
}

bool atomic_file_open(struct atomic_file *temp, const char *path, struct error *err)
{
    *temp = (struct atomic_file){0};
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
    *temp = (struct atomic_file){fd, target, temp_path, true};
    drop_name(temp);
    return true;
}

bool atomic_file_publish(struct atomic_file *temp, struct error *err)
{
    bool flushed = fsync(temp->fd) == 0;
    if (flushed && !temp->is_named)
        temp->is_named = linkat(AT_FDCWD, path_of_fd(temp->fd).text, AT_FDCWD, temp->temp_path,
                                AT_SYMLINK_FOLLOW) == 0;
    if (!flushed || !temp->is_named || rename(temp->temp_path, temp->path) != 0)
        return error_runtime(err, "cannot write %s: %s", temp->path, strerror(errno));
    temp->is_named = false;
    return true;
}

void atomic_file_close(struct atomic_file *temp)
{
    if (temp->path)
        close(temp->fd);
    if (temp->is_named)
        unlink(temp->temp_path);
    free(temp->path);
    free(temp->temp_path);
    *temp = (struct atomic_file){0};
}

bool file_replace(const char *path, const void *bytes, size_t n, struct error *err)
{
    struct atomic_file temp;
    bool ok = atomic_file_open(&temp, path, err) && file_write(temp.fd, path, bytes, n, err) &&
              atomic_file_publish(&temp, err);
    atomic_file_close(&temp);
    return ok;
}
