/* The calls that communicate, and what each can check by itself. */
#include <inttypes.h>

#include "base/range.h"
#include "tests/gpusim/nccl/group.h"

/* In the order of ncclDataType_t, whose last members older headers lack. */
static const struct {
    const char *name;
    uint32_t bytes;
} types[] = {{"int8", 1},    {"uint8", 1},    {"int32", 4},   {"uint32", 4},
             {"int64", 8},   {"uint64", 8},   {"float16", 2}, {"float32", 4},
             {"float64", 8}, {"bfloat16", 2}, {"e4m3", 1},    {"e5m2", 1}};

uint32_t type_bytes(ncclDataType_t type)
{
    return (uint32_t)type < COUNT_OF(types) ? types[type].bytes : 0;
}

const char *type_name(ncclDataType_t type)
{
    return types[type].name;
}

static bool check_span(const struct operation *op, struct span span, struct error *err)
{
    return span.bytes == 0 || driver->check_memory(op->comm->device, span.address, span.bytes, err);
}

bool operation_check_memory(const struct operation *operation, struct error *err)
{
    return check_span(operation, operation->source, err) &&
           check_span(operation, operation->target, err);
}

static bool check_terms(struct call *call, struct terms terms)
{
    if (type_bytes(terms.type) == 0)
        return refuse(call, ncclInvalidArgument, "nccl-argument", "%d is no type", terms.type);
    return terms.count <= UINT64_C(1) << 48 ||
           refuse(call, ncclInvalidArgument, "nccl-argument", "the count is %" PRIu64, terms.count);
}

static bool check_buffers(struct call *call, const struct operation *op)
{
    struct error err;
    uint64_t own_block = op->target.address + op->comm->rank * op->source.bytes;
    if (!operation_check_memory(op, &err))
        return refuse(call, ncclInvalidArgument, "nccl-buffer", "%s", err.message);
    if ((op->source.address | op->target.address) % type_bytes(op->terms.type) != 0)
        return refuse(call, ncclInvalidArgument, "nccl-buffer", "a buffer is not aligned for %s",
                      type_name(op->terms.type));
    return !spans_overlap(op->source, op->target) || op->source.address == own_block ||
           refuse(call, ncclInvalidArgument, "nccl-buffer",
                  "the buffers overlap, but in place rank %d must send from offset %" PRIu64
                  " of the target, not %" PRId64,
                  op->comm->rank, own_block - op->target.address,
                  (int64_t)(op->source.address - op->target.address));
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream)
{
    NCCL_CALL(call);
    struct terms terms = {.is_gather = true, .type = datatype, .count = sendcount};
    if (!comm_is_ready(&call, comm) || !check_terms(&call, terms))
        return group_fail(call.result);
    uint64_t bytes = sendcount * type_bytes(datatype), all = UINT64_MAX >> (64 - comm->n_ranks);
    struct operation op = {.name = call.name,
                           .comm = comm,
                           .terms = terms,
                           .peer = -1,
                           .source = {(uintptr_t)sendbuff, bytes},
                           .target = {(uintptr_t)recvbuff, bytes * comm->n_ranks},
                           .unsent = all,
                           .unreceived = all};
    return check_buffers(&call, &op) ? group_add(&call, &op, stream) : group_fail(call.result);
}

static ncclResult_t exchange(struct call *call, bool sends, const void *buffer, struct terms terms,
                             int peer, ncclComm_t comm, cudaStream_t stream)
{
    if (!comm_is_ready(call, comm) || !check_terms(call, terms))
        return group_fail(call->result);
    if (peer < 0 || peer >= comm->n_ranks) {
        call_violation(call, ncclInvalidArgument, "nccl-argument", "there is no rank %d of %d",
                       peer, comm->n_ranks);
        return group_fail(call->result);
    }
    struct operation op = {.name = call->name, .comm = comm, .terms = terms, .peer = peer};
    *(sends ? &op.source : &op.target) =
        (struct span){(uintptr_t)buffer, terms.count * type_bytes(terms.type)};
    *(sends ? &op.unsent : &op.unreceived) = UINT64_C(1) << peer;
    return check_buffers(call, &op) ? group_add(call, &op, stream) : group_fail(call->result);
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    NCCL_CALL(call);
    return exchange(&call, true, sendbuff, (struct terms){.type = datatype, .count = count}, peer,
                    comm, stream);
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    NCCL_CALL(call);
    return exchange(&call, false, recvbuff, (struct terms){.type = datatype, .count = count}, peer,
                    comm, stream);
}
