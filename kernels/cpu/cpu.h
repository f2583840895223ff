/* The CPU back end. */
#ifndef TRELLIS_KERNELS_CPU_CPU_H
#define TRELLIS_KERNELS_CPU_CPU_H

#include <stdint.h>

#include "base/error.h"
#include "kernels/backend.h"

struct cpu_options {
    const char *isa; /* NULL or "auto" for the best that this processor has */
    int32_t n_threads;
    int64_t room_bytes; /* this rank's share of the host's free memory */
};

MUST_CHECK bool cpu_open(struct backend **out, const struct cpu_options *options,
                         struct error *err);

/* The sizer of a back end with this processor's best instruction set, without opening one. */
MUST_CHECK bool cpu_sizer(struct sizer *out, int32_t n_threads, struct error *err);

/* What the opener of a CPU back end sets as its `connect`. */
backend_connect cpu_connect;

/* The instruction sets that this processor runs, "portable" first; NULL after the last. */
const char *cpu_isa_name(int32_t index);

#endif
