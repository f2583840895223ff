/* Copies and fills, as work in a queue. */
#ifndef TRELLIS_TESTS_GPUSIM_DRIVER_TRANSFER_H
#define TRELLIS_TESTS_GPUSIM_DRIVER_TRANSFER_H

#include <sys/queue.h>

#include "tests/gpusim/bridge.h"

struct transfer {
    const char *caller;
    enum { TO_DEVICE, TO_HOST, ON_DEVICE, FILL } kind;
    uint64_t to, from, bytes; /* the addresses that are on the device */
    uint8_t *host;
    bool pinned;
    uint32_t value, value_bytes;

    /* The rest is set when it enters a queue. */
    uint8_t *snapshot;
    LIST_ENTRY(transfer) link;
};

extern const struct work_type transfer_type;

/* Whether the ranges are inside live allocations of the right kinds. */
MUST_CHECK bool transfer_check(const struct transfer *transfer, int32_t device, struct error *err);

/* Whether a queued copy has yet to read or write any of these host bytes. */
bool transfer_is_pending(const uint8_t *host, uint64_t bytes);

#endif
