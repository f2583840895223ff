/* Private to the CPU back end: the memory that compiling a program takes. */
#ifndef TRELLIS_KERNELS_CPU_SCRATCH_H
#define TRELLIS_KERNELS_CPU_SCRATCH_H

#include "kernels/backend.h"
#include "kernels/cpu/task.h"

/* The most that any op needs, with each thread's own part in whole lines. */
struct scratch_need program_scratch(const struct program *program, const struct isa *isa,
                                    int32_t n_threads);

/* Ops that rebuild keys from latents with one rope table share their `turns`. Gives the first such
 * op for the op at `index`, or -1 if that rebuilds no keys. */
int32_t program_turns_owner(const struct program *program, int32_t index);

struct sizer scratch_sizer(const struct isa *isa, int32_t n_threads);

#endif
