/* Every member has two boxes, and exchange r uses box r % 2. No second barrier is needed: a member
 * refills a box only after the exchange in between, which no peer enters while it still reads.
 *
 *     counters [member]    boxes [member][2][stride]
 *
 * Over shared memory there is one such mapping, and an exchange only raises and watches counters.
 * Over MPI each member has its own copy, into which it receives. */
#include "comm/transport/group.h"

#include <assert.h>
#include <stdlib.h>

#include "base/memory.h"
#include "comm/transport/shared_memory.h"
#include "comm/wait.h"

struct group {
    struct comm *comm;
    enum transport transport;
    int32_t size, index;
    const int32_t *world_ranks; /* [member] */
    size_t box_bytes;
    struct mapping memory;
    uint64_t n_exchanges;
    int tag;
    MPI_Request *receives, *sends; /* [member] */
};

static size_t box_offset(const struct group *group, int32_t member, uint64_t exchange)
{
    return (size_t)group->size * sizeof(struct counter) +
           (2 * (size_t)member + exchange % 2) * box_stride(group->box_bytes);
}

/* A copy received over MPI is overwritten only inside an exchange, so one box a peer will do. */
static char *box_of(const struct group *group, int32_t member, uint64_t exchange)
{
    bool is_copy = group->transport == TRANSPORT_MPI && member != group->index;
    return group->memory.base + box_offset(group, member, is_copy ? 0 : exchange);
}

static bool open_memory(struct group *group, struct error *err)
{
    /* The members are in host order, so the first and the last tell whether all share a host. */
    int32_t first = comm_self(group->comm)->ordered_rank - group->index;
    bool ok = transport_choose(&group->transport, group->comm, first, first + group->size - 1,
                               group->box_bytes, err);

    struct sharing sharing = {.maker = group->world_ranks[0],
                              .bytes = box_offset(group, group->size, 0)};
    if (group->transport == TRANSPORT_MPI || group->size == 1)
        ok = ok && mapping_open_private(&group->memory, sharing.bytes, err);
    else if (group->index == 0)
        sharing.made = &group->memory;
    else
        sharing.joined = &group->memory;
    return comm_agree(group->comm, ok, err) && mapping_open_shared(group->comm, sharing, err);
}

bool group_open(struct group **out, struct comm *comm, int32_t size, size_t box_bytes,
                enum transport transport, struct error *err)
{
    *out = NULL;
    if (size < 1 || comm->size % size != 0)
        return error_input(err,
                           "%d ranks cannot form groups of %d; choose a size that divides them",
                           comm->size, size);
    int32_t ordered_rank = comm_self(comm)->ordered_rank;
    struct group *group = memory_zeroed(1, sizeof *group);
    *group = (struct group){.comm = comm,
                            .transport = transport,
                            .size = size,
                            .index = ordered_rank % size,
                            .world_ranks = &comm->host_order[ordered_rank - ordered_rank % size],
                            .box_bytes = box_bytes,
                            .tag = comm->next_tag++,
                            .receives = memory_zeroed((size_t)size, sizeof(MPI_Request)),
                            .sends = memory_zeroed((size_t)size, sizeof(MPI_Request))};
    if (!open_memory(group, err)) {
        group_close(group);
        return false;
    }
    *out = group;
    return true;
}

void group_close(struct group *group)
{
    if (!group)
        return;
    mapping_close(&group->memory);
    free(group->receives);
    free(group->sends);
    free(group);
}

int32_t group_size(const struct group *group)
{
    return group->size;
}

int32_t group_index(const struct group *group)
{
    return group->index;
}

enum transport group_transport(const struct group *group)
{
    return group->transport;
}

void *group_outbox(const struct group *group)
{
    return box_of(group, group->index, group->n_exchanges + 1);
}

const void *group_inbox(const struct group *group, int32_t index)
{
    assert(index >= 0 && index < group->size);
    return box_of(group, index, group->n_exchanges);
}

bool group_offer(struct group *group)
{
    if (group->transport != TRANSPORT_SHM)
        return true;
    struct counter *counters = (struct counter *)group->memory.base;
    uint64_t next = group->n_exchanges + 1;
    if (atomic_load(&counters[group->index].value) < next)
        counter_publish(&counters[group->index], next);
    for (int32_t i = 0; i < group->size; i++)
        if (atomic_load(&counters[i].value) < next)
            return false;
    return true;
}

static bool exchange_in_place(struct group *group, struct error *err)
{
    struct counter *counters = (struct counter *)group->memory.base;
    counter_publish(&counters[group->index], group->n_exchanges);
    struct wait wait = wait_begin(group->comm);
    for (int32_t i = 0; i < group->size; i++)
        if (i != group->index &&
            !wait_for_count(&wait, &counters[i], group->n_exchanges, group->world_ranks[i], err))
            return false;
    return true;
}

/* Messages go point to point, so that a wait knows whom it is for. Each member starts with
 * its neighbour, so that all do not send to the same one at once. */
static bool exchange_messages(struct group *group, const size_t *bytes, struct error *err)
{
    struct comm *comm = group->comm;
    int32_t n = group->size, me = group->index;
    for (int32_t step = 1; step < n; step++) {
        int32_t from = (me + n - step) % n, to = (me + step) % n;
        char *in = box_of(group, from, group->n_exchanges),
             *out = box_of(group, me, group->n_exchanges);
        CALL_MPI(comm, MPI_Irecv(in, (int)bytes[from], MPI_BYTE, group->world_ranks[from],
                                 group->tag, comm->mpi, &group->receives[from]));
        CALL_MPI(comm, MPI_Isend(out, (int)bytes[me], MPI_BYTE, group->world_ranks[to], group->tag,
                                 comm->mpi, &group->sends[to]));
    }
    struct wait wait = wait_begin(group->comm);
    for (int32_t i = 0; i < n; i++)
        if (i != me && !(wait_for_request(&wait, &group->receives[i], group->world_ranks[i], err) &&
                         wait_for_request(&wait, &group->sends[i], group->world_ranks[i], err)))
            return false;
    return true;
}

bool group_exchange(struct group *group, const size_t *bytes, struct error *err)
{
    for (int32_t i = 0; i < group->size; i++)
        assert(bytes[i] <= group->box_bytes);
    group->n_exchanges++;
    return group->transport == TRANSPORT_SHM ? exchange_in_place(group, err)
                                             : exchange_messages(group, bytes, err);
}
