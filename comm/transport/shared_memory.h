/* Private to comm/: zeroed, page-aligned memory for boxes, private or shared inside a host.
 *
 * A page costs nothing until it is touched. Shared memory is a memfd that peers open through
 * /proc. It never has a name, so no kill can leave a file behind, and it does not count against
 * /dev/shm, which containers limit to 64 MB. */
#ifndef TRELLIS_COMM_TRANSPORT_SHARED_MEMORY_H
#define TRELLIS_COMM_TRANSPORT_SHARED_MEMORY_H

#include <stddef.h>

#include "comm/comm.h"

struct mapping {
    char *base;
    size_t bytes;
};

/* A rank may make one mapping and join one that another rank makes. NULL means neither. */
struct sharing {
    struct mapping *made, *joined;
    int32_t maker; /* the world rank that makes `joined` */
    size_t bytes;  /* of each */
};

/* The distance between boxes: whole cache lines, and at least one. */
static inline size_t box_stride(size_t box_bytes)
{
    return (box_bytes / 128 + 1) * 128;
}

MUST_CHECK bool mapping_open_private(struct mapping *mapping, size_t bytes, struct error *err);

/* Collective over the job, and fails on every rank alike. Close the mappings in either case. */
MUST_CHECK bool mapping_open_shared(struct comm *comm, struct sharing sharing, struct error *err);

/* Local: the memory lasts until its last user has closed it. Accepts a zeroed mapping. */
void mapping_close(struct mapping *mapping);

#endif
