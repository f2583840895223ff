/* The operations of one group, as work in a stream. They go forward together, and operations with
 * the same peer keep their order. */
#ifndef TRELLIS_TESTS_GPUSIM_NCCL_BATCH_H
#define TRELLIS_TESTS_GPUSIM_NCCL_BATCH_H

#include "tests/gpusim/nccl/comm.h"

struct span {
    uint64_t address, bytes;
};

static inline bool spans_overlap(struct span a, struct span b)
{
    return a.bytes > 0 && b.bytes > 0 && a.address < b.address + b.bytes &&
           b.address < a.address + a.bytes;
}

struct operation {
    const char *name;
    struct ncclComm *comm;
    struct terms terms;
    int32_t peer; /* -1 for a gather */
    struct span source, target;

    /* A bit for each rank. A gather sends to and receives from all, itself included. */
    uint64_t unsent, unreceived, offered;
    uint64_t desk_offset;
};

struct batch {
    enum { BATCH_NEW, BATCH_RUNNING, BATCH_HUNG, BATCH_DONE } stage;
    int32_t n_operations;
    struct operation operations[];
};

extern const struct work_type batch_type;

static inline size_t batch_bytes(int32_t n_operations)
{
    return sizeof(struct batch) + n_operations * sizeof(struct operation);
}

/* 0 for an unknown type. */
uint32_t type_bytes(ncclDataType_t type);
const char *type_name(ncclDataType_t type);

MUST_CHECK bool operation_check_memory(const struct operation *operation, struct error *err);

#endif
