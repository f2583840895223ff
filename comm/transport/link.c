/* Over shared memory the sender makes a ring of two boxes, and message m lies in box m % 2. Over
 * MPI each end has one private box: a send returns only when MPI is done with it, so a message
 * never depends on a sender that has gone back to computing. */
#include "comm/transport/link.h"

#include <assert.h>
#include <stdlib.h>

#include "base/memory.h"
#include "comm/transport/shared_memory.h"
#include "comm/wait.h"

struct ring {
    struct counter n_sent, n_released;
    char boxes[]; /* [RING_BOXES][stride] */
};

struct end {
    int32_t peer; /* a world rank, or -1 */
    enum transport transport;
    struct mapping memory;
    uint64_t n_done; /* messages sent, or released */
};

struct link {
    struct comm *comm;
    size_t box_bytes;
    int tag;
    struct end in, out;
};

static bool is_shared(const struct end *end)
{
    return end->peer >= 0 && end->transport == TRANSPORT_SHM;
}

static struct ring *ring_of(const struct end *end)
{
    return (struct ring *)end->memory.base;
}

static char *next_box(const struct link *link, const struct end *end)
{
    if (!is_shared(end))
        return end->memory.base;
    return ring_of(end)->boxes + end->n_done % RING_BOXES * box_stride(link->box_bytes);
}

static bool open_end(const struct link *link, struct end *end, int32_t ordered_rank,
                     enum transport transport, struct error *err)
{
    *end = (struct end){.peer = -1, .transport = transport};
    if (ordered_rank < 0)
        return true;
    end->peer = comm_place_at(link->comm, ordered_rank)->world_rank;
    return transport_choose(&end->transport, link->comm, comm_self(link->comm)->ordered_rank,
                            ordered_rank, link->box_bytes, err) &&
           (is_shared(end) || mapping_open_private(&end->memory, box_stride(link->box_bytes), err));
}

bool link_open(struct link **out, struct comm *comm, int32_t from_ordered_rank,
               int32_t to_ordered_rank, size_t box_bytes, enum transport transport,
               struct error *err)
{
    *out = NULL;
    struct link *link = memory_zeroed(1, sizeof *link);
    *link = (struct link){.comm = comm, .box_bytes = box_bytes, .tag = comm->next_tag++};
    bool ok = open_end(link, &link->in, from_ordered_rank, transport, err) &&
              open_end(link, &link->out, to_ordered_rank, transport, err);
    struct sharing sharing = {
        .made = is_shared(&link->out) ? &link->out.memory : NULL,
        .joined = is_shared(&link->in) ? &link->in.memory : NULL,
        .maker = link->in.peer,
        .bytes = sizeof(struct ring) + RING_BOXES * box_stride(box_bytes),
    };
    if (!comm_agree(comm, ok, err) || !mapping_open_shared(comm, sharing, err)) {
        link_close(link);
        return false;
    }
    *out = link;
    return true;
}

void link_close(struct link *link)
{
    if (!link)
        return;
    mapping_close(&link->in.memory);
    mapping_close(&link->out.memory);
    free(link);
}

enum transport link_send_transport(const struct link *link)
{
    return link->out.transport == TRANSPORT_MPI ? TRANSPORT_MPI : TRANSPORT_SHM;
}

bool link_reserve(struct link *link, void **box, struct error *err)
{
    struct end *end = &link->out;
    assert(end->peer >= 0);
    *box = next_box(link, end);
    if (!is_shared(end) || end->n_done < RING_BOXES)
        return true;
    struct wait wait = wait_begin(link->comm);
    return wait_for_count(&wait, &ring_of(end)->n_released, end->n_done - RING_BOXES + 1, end->peer,
                          err);
}

bool link_send(struct link *link, size_t n, struct error *err)
{
    struct end *end = &link->out;
    assert(end->peer >= 0 && n <= link->box_bytes);
    end->n_done++;
    if (is_shared(end)) {
        counter_publish(&ring_of(end)->n_sent, end->n_done);
        return true;
    }
    return wait_to_send(link->comm, end->memory.base, (int)n, end->peer, link->tag, err);
}

bool link_receive(struct link *link, const void **box, size_t n, struct error *err)
{
    struct end *end = &link->in;
    assert(end->peer >= 0 && n <= link->box_bytes);
    *box = next_box(link, end);
    if (!is_shared(end))
        return wait_to_receive(link->comm, end->memory.base, (int)n, end->peer, link->tag, err);
    struct wait wait = wait_begin(link->comm);
    return wait_for_count(&wait, &ring_of(end)->n_sent, end->n_done + 1, end->peer, err);
}

void link_release(struct link *link)
{
    struct end *end = &link->in;
    end->n_done++;
    if (is_shared(end))
        counter_publish(&ring_of(end)->n_released, end->n_done);
}
