#include "tests/gpusim/nccl/desk.h"

#include <errno.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "tests/gpusim/bridge.h"

/* The offered data follows it in the same file. */
struct board {
    _Atomic uint32_t bell, bell_at_last_look;
    _Atomic uint64_t version; /* odd while the owner is stuck; `waits` changes only while even */
    struct waits waits;
};

struct desk {
    struct desk *next;
    struct shared_name name;
    struct shared shared;
    struct board *board;
    uint64_t last_search;
};

static struct desk *known, *own_desks[MAX_DEVICES];

struct desk *desk_named(struct shared_name name, struct error *err)
{
    for (struct desk *desk = known; desk; desk = desk->next)
        if (desk->name.nonce == name.nonce)
            return desk;
    struct shared shared;
    if (!shared_open(&shared, name, sizeof(struct board), err))
        return NULL;
    struct desk *desk = memory_zeroed(1, sizeof *desk);
    *desk = (struct desk){known, name, shared, shared.memory};
    return known = desk;
}

struct desk *desk_of_device(int32_t device, struct error *err)
{
    struct shared_name name;
    if (!own_desks[device] && shared_make(&name, sizeof(struct board), err))
        own_desks[device] = desk_named(name, err);
    return own_desks[device];
}

struct shared_name desk_name(const struct desk *desk)
{
    return desk->name;
}

void desk_ring(struct desk *desk)
{
    desk->board->bell++;
    syscall(SYS_futex, &desk->board->bell, FUTEX_WAKE, INT32_MAX, NULL, NULL, 0);
}

void desk_pause(int32_t device)
{
    struct board *board = own_desks[device]->board;
    syscall(SYS_futex, &board->bell, FUTEX_WAIT, atomic_load(&board->bell_at_last_look),
            &(struct timespec){.tv_nsec = 2000000}, NULL, 0);
}

bool desk_put(struct desk *own, uint64_t offset, const void *data, size_t bytes, struct error *err)
{
    if (lseek(own->shared.fd, (off_t)(sizeof(struct board) + offset), SEEK_SET) < 0)
        return error_runtime(err, "cannot seek in shared memory: %s", strerror(errno));
    return file_write(own->shared.fd, "shared memory", data, bytes, err);
}

bool desk_get(void *data, const struct desk *desk, uint64_t offset, size_t bytes, struct error *err)
{
    return file_read_at(data, desk->shared.fd, "shared memory",
                        (int64_t)(sizeof(struct board) + offset), bytes, err);
}

void desk_unstick(struct desk *own)
{
    own->board->version += own->board->version % 2;
}

bool desk_look(struct desk *own)
{
    uint32_t bell = own->board->bell;
    if (bell == own->board->bell_at_last_look)
        return false;
    desk_unstick(own);
    own->board->bell_at_last_look = bell;
    return true;
}

void waits_add(struct waits *waits, const struct desk *peer)
{
    for (int32_t i = 0; i < waits->n_peers; i++)
        if (waits->peers[i].nonce == peer->name.nonce)
            return;
    if (waits->n_peers < MAX_RANKS)
        waits->peers[waits->n_peers++] = peer->name;
}

static bool is_stuck_at(const struct board *board, uint64_t version)
{
    return version % 2 == 1 && board->bell_at_last_look == board->bell && board->version == version;
}

/* Each desk on the path is checked on the way out and again on the way back, so all were stuck at
 * the moment of turning. The descriptions come out from the far end first. */
static bool leads_to(struct desk *from, const struct desk *goal, uint64_t search,
                     struct buffer *path)
{
    uint64_t version = from->board->version;
    struct waits waits = from->board->waits;
    atomic_thread_fence(memory_order_seq_cst);
    if (from->last_search == search || !is_stuck_at(from->board, version))
        return false;
    from->last_search = search;
    bool found = false;
    for (int32_t i = 0; i < waits.n_peers && !found; i++) {
        struct error err;
        struct desk *next = desk_named(waits.peers[i], &err);
        found = next && (next == goal || leads_to(next, goal, search, path));
    }
    found = found && is_stuck_at(from->board, version);
    if (found)
        buffer_format(path, "%s%s", path->size > 0 ? ", awaited by " : "", waits.doing);
    else
        buffer_truncate(path, 0);
    return found;
}

bool desk_stick(struct desk *own, const struct waits *waits, struct buffer *cycle)
{
    static uint64_t n_searches;
    desk_unstick(own);
    own->board->waits = *waits;
    own->board->version++;
    return leads_to(own, own, ++n_searches, cycle);
}
