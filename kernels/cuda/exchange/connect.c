#include "kernels/cuda/exchange/exchange.h"

bool cuda_connect(struct backend *b, const struct wiring *wiring, struct error *err)
{
    struct cuda *cuda = (struct cuda *)b;
#ifdef TRELLIS_HAS_NCCL
    bool ok = wiring->transport == TRANSPORT_NCCL ? connect_direct(cuda, wiring, err)
                                                  : connect_staged(cuda, wiring, err);
#else
    bool ok = connect_staged(cuda, wiring, err);
#endif
    if (!ok)
        return false;
    cuda->exchange->self = comm_self(wiring->comm)->ordered_rank % wiring->group_size;
    cuda->queue.waiter = &cuda->exchange->waiter;
    cuda_describe(cuda);
    return true;
}
