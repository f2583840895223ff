#include "comm/transport/shared_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"

/* Where a peer finds shared memory. The device and inode prove that it found the right one: in
 * another PID namespace the same path belongs to another process. */
struct ticket {
    int32_t pid, fd;
    uint64_t device, inode, bytes;
};

static bool map(struct mapping *mapping, size_t bytes, int flags, int fd, struct error *err)
{
    void *base = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, fd, 0);
    if (base == MAP_FAILED)
        return error_input(err, "cannot map %s for activations: %s; run fewer tokens in a step",
                           size_text((int64_t)bytes).text, strerror(errno));
    *mapping = (struct mapping){base, bytes};
    return true;
}

bool mapping_open_private(struct mapping *mapping, size_t bytes, struct error *err)
{
    return map(mapping, bytes, MAP_PRIVATE | MAP_ANONYMOUS, -1, err);
}

/* Past either limit the kernel would answer with a signal, not with an error. */
static bool check_room(size_t bytes, struct error *err)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur)
        return error_input(err, "%s is over the file size limit of %s (ulimit -f)",
                           size_text((int64_t)bytes).text, size_text((int64_t)limit.rlim_cur).text);
    int64_t available = memory_available_bytes();
    return (int64_t)bytes <= available ||
           error_input(err, "%s is needed, but %s is free", size_text((int64_t)bytes).text,
                       size_text(available).text);
}

static bool make(struct mapping *mapping, struct ticket *ticket, size_t bytes, struct error *err)
{
    if (!check_room(bytes, err))
        return false;
    int fd = ticket->fd = memfd_create("trellis-dist", MFD_CLOEXEC);
    struct stat info;
    if (fd < 0 || ftruncate(fd, (off_t)bytes) != 0 || fstat(fd, &info) != 0)
        return error_input(err, "cannot make %s: %s", size_text((int64_t)bytes).text,
                           strerror(errno));
    *ticket = (struct ticket){getpid(), fd, info.st_dev, info.st_ino, bytes};
    return map(mapping, bytes, MAP_SHARED, fd, err);
}

static bool join(const struct sharing *sharing, const struct ticket *ticket, int32_t maker_rank,
                 struct error *err)
{
    if (ticket->bytes != sharing->bytes)
        return error_runtime(err, "rank %d made %zu bytes, but %zu were expected", maker_rank,
                             (size_t)ticket->bytes, sharing->bytes);
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", ticket->pid, ticket->fd);
    struct stat info;
    if (stat(path, &info) != 0 || info.st_dev != ticket->device || info.st_ino != ticket->inode)
        return error_input(err,
                           "%s does not lead to rank %d, as when each rank has its own "
                           "container",
                           path, maker_rank);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return error_input(err, "cannot open %s of rank %d: %s", path, maker_rank, strerror(errno));
    bool ok = map(sharing->joined, sharing->bytes, MAP_SHARED, fd, err);
    close(fd);
    return ok;
}

static bool agree_on_sharing(struct comm *comm, bool ok, struct error *err)
{
    if (!ok) {
        error_prefix(err, "setting up shared memory");
        error_advise(err, "--transport mpi needs none");
    }
    return comm_agree(comm, ok, err);
}

bool mapping_open_shared(struct comm *comm, struct sharing sharing, struct error *err)
{
    struct ticket mine = {.fd = -1};
    bool ok = !sharing.made || make(sharing.made, &mine, sharing.bytes, err);
    ok = agree_on_sharing(comm, ok, err);
    if (ok) {
        struct ticket *tickets = memory_zeroed((size_t)comm_size(comm), sizeof mine);
        comm_collect(comm, tickets, &mine, sizeof mine);
        ok = !sharing.joined || join(&sharing, &tickets[sharing.maker],
                                     comm_place_of_rank(comm, sharing.maker)->job_rank, err);
        ok = agree_on_sharing(comm, ok, err);
        free(tickets);
    }
    if (mine.fd >= 0)
        close(mine.fd);
    return ok;
}

void mapping_close(struct mapping *mapping)
{
    if (mapping->base)
        munmap(mapping->base, mapping->bytes);
    *mapping = (struct mapping){0};
}
