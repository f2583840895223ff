#include "serve/batch/locks.h"

#include <errno.h>
#include <fcntl.h>
#include <mntent.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/log.h"

static const int64_t TURN_AT = INT64_C(1) << 62;

/* A job that was just killed may take a moment to let go. */
static const double CLAIM_PATIENCE_S = 1;

/* Sets or clears a lock. Returns 0, or the errno of the failure. */
static int set_lock(int fd, short type, int64_t at, int64_t n, double patience_s)
{
    struct flock lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = at, .l_len = n};
    for (double waited_s = 0; fcntl(fd, F_SETLK, &lock) != 0;) {
        int cause = errno == EACCES || errno == EINTR ? EAGAIN : errno;
        if (cause != EAGAIN || waited_s >= patience_s)
            return cause;
        double nap_s = waited_s < 0.1 ? 1e-3 : 1e-2;
        clock_sleep(nap_s);
        waited_s += nap_s;
    }
    return 0;
}

/* The mount option, if any, with which a lock succeeds but binds only this host. */
static const char *local_lock_option(int fd)
{
    static const char *const options[] = {"nolock", "localflock", "local_lock=all",
                                          "local_lock=posix"};
    const char *found = NULL;
    struct stat file, folder;
    FILE *mounts = fstat(fd, &file) == 0 ? setmntent("/proc/self/mounts", "r") : NULL;
    if (!mounts)
        return NULL;
    for (const struct mntent *m; !found && (m = getmntent(mounts));)
        for (size_t i = 0; i < sizeof options / sizeof *options; i++)
            if (hasmntopt(m, options[i]) && stat(m->mnt_dir, &folder) == 0 &&
                folder.st_dev == file.st_dev)
                found = options[i];
    endmntent(mounts);
    return found;
}

bool batch_locks_claim(struct batch_locks *locks, struct batch_part part, struct error *err)
{
    int cause = set_lock(locks->fd, F_WRLCK, TURN_AT + 1 + part.begin, part.end - part.begin,
                         CLAIM_PATIENCE_S);
    if (cause == EAGAIN)
        return error_input(err,
                           "another job is writing %s%s; wait for it to end, or name another "
                           "output",
                           locks->path,
                           batch_part_is_whole(part) ? "" : " for requests of this --part");
    const char *option = cause == 0 ? local_lock_option(locks->fd) : NULL;
    locks->is_unguarded = cause != 0 || option;
    if (locks->is_unguarded)
        log_warning("%s cannot be locked against other hosts (%s%s); give each job an output of "
                    "its own",
                    locks->path, option ? "mounted with " : "", option ? option : strerror(cause));
    locks->takes_turns = !locks->is_unguarded && !batch_part_is_whole(part);
    return true;
}

bool batch_locks_take_turn(struct batch_locks *locks, struct error *err)
{
    bool must_wait = locks->takes_turns && locks->n_turns == 0;
    int cause = must_wait ? set_lock(locks->fd, F_WRLCK, TURN_AT, 1, locks->patience_s) : 0;
    locks->n_turns += cause == 0;
    if (cause == EAGAIN)
        return error_runtime(err,
                             "another job has kept %s to itself for %g s; check that it still "
                             "runs, and run the same command to go on",
                             locks->path, locks->patience_s);
    return cause == 0 || error_runtime(err, "cannot lock %s: %s", locks->path, strerror(cause));
}

void batch_locks_end_turn(struct batch_locks *locks)
{
    if (--locks->n_turns == 0 && locks->takes_turns)
        set_lock(locks->fd, F_UNLCK, TURN_AT, 1, 0);
}
