/* Private to comm/: zeroed, page-aligned memory for boxes, private or shared inside a host.
 *
 * A page costs nothing until it is touched. Shared memory is a memfd that peers open through
 * /proc. It never has a name, so no kill can leave a file behind, and it does not count against
 * /dev/shm, which containers limit to 64 MB. */
#ifndef TRELLIS_COMM_TRANSPORT_SEGMENT_H
#define TRELLIS_COMM_TRANSPORT_SEGMENT_H

#include <stddef.h>

#include "comm/comm.h"

struct segment {
    char *base;
    size_t bytes;
};

/* A rank may make one segment and join one that another rank makes. NULL means neither. */
struct sharing {
    struct segment *made, *joined;
    int32_t maker; /* the world rank that makes `joined` */
    size_t bytes;  /* of each */
};

/* The distance between boxes: whole cache lines, and at least one. */
static inline size_t segment_stride(size_t box_bytes)
{
    return (box_bytes / 128 + 1) * 128;
}

MUST_CHECK bool segment_open_private(struct segment *segment, size_t bytes, struct error *err);

/* Collective over the job, and fails on every rank alike. Close the segments in either case. */
MUST_CHECK bool segment_open_shared(struct comm *comm, struct sharing sharing, struct error *err);

/* Local: the memory lasts until its last user has closed it. Accepts a zeroed segment. */
void segment_close(struct segment *segment);

#endif
