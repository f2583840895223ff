#include "launcher/device.h"

#include "base/memory.h"
#include "kernels/cpu/cpu.h"
#include "launcher/cores.h"

bool device_open(struct backend **out, const struct options *o, struct comm *comm,
                 struct error *err)
{
    if (o->device == DEVICE_CUDA)
        return error_input(err, "--device is cuda, but this build has no CUDA back end; use "
                                "--device cpu");
    int32_t n_cores = cores_of_rank(comm, o->n_threads);
    struct cpu_options cpu = {o->cpu_isa, o->n_threads ? o->n_threads : n_cores,
                              memory_available_bytes() / comm_self(comm)->n_local_ranks};
    if (!comm_agree(comm, cpu_open(out, &cpu, err), err))
        return false;
    (*out)->connect = cpu_connect;
    return true;
}
