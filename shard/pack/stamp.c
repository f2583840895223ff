#include "shard/pack/stamp.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"

/* Twice the kernel's longest tick, and the step of file systems that keep whole seconds. */
static const double FINE_TICK_S = 0.02, COARSE_TICK_S = 2;

struct file_state file_state_of(int fd)
{
    struct stat info;
    if (fstat(fd, &info) != 0)
        return (struct file_state){0};
    return (struct file_state){info.st_size,         (int64_t)info.st_ino, info.st_mtim.tv_sec,
                               info.st_mtim.tv_nsec, info.st_ctim.tv_sec,  info.st_ctim.tv_nsec};
}

bool file_state_equal(struct file_state a, struct file_state b)
{
    return memcmp(&a, &b, sizeof a) == 0;
}

bool file_state_settle(struct file_state state)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    double age_s =
        (double)(now.tv_sec - state.ctime_s) + 1e-9 * (double)(now.tv_nsec - state.ctime_ns);
    double wait_s = (state.ctime_ns == 0 ? COARSE_TICK_S : FINE_TICK_S) - age_s;
    if (state.inode == 0 || wait_s > FINE_TICK_S)
        return false;
    if (wait_s > 0)
        clock_sleep(wait_s);
    return true;
}

/* NULL when there is no cache. */
static char *stamp_path(struct digest key)
{
    char *cache = folder_user_cache();
    char *path =
        cache ? string_format("%s/trellis-dist/stamps-v1/%s", cache, digest_text(key).text) : NULL;
    free(cache);
    return path;
}

bool stamp_exists(struct digest key)
{
    char *path = stamp_path(key);
    bool found = path && path_exists(path);
    free(path);
    return found;
}

void stamp_leave(struct digest key)
{
    char *path = stamp_path(key);
    if (!path)
        return;
    struct error ignored;
    if (folder_make_parent(path, &ignored)) {
        int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (fd >= 0)
            close(fd);
    }
    free(path);
}
