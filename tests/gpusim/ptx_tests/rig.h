/* A module and some memory to run its kernels on. */
#ifndef TRELLIS_TESTS_GPUSIM_PTX_TESTS_RIG_H
#define TRELLIS_TESTS_GPUSIM_PTX_TESTS_RIG_H

#include "base/arena.h"
#include "tests/gpusim/ptx/ptx.h"
#include "tests/support/check.h"

enum { MAX_RIG_REGIONS = 8 };

struct rig {
    struct ptx_module *module;
    struct arena arena;
    struct ptx_region regions[MAX_RIG_REGIONS];
    int32_t n_regions;
    struct ptx_launch launch; /* one block of 32 threads, until a test changes it */
    struct ptx_counts counts; /* of the last run */
    struct error err;
};

/* Opens what nvcc made of <name>.cu, or a text. */
void rig_open(struct rig *rig, const char *name, int32_t arch);
void rig_open_text(struct rig *rig, const char *text);
void rig_close(struct rig *rig);

/* Allocations that hold a copy of `bytes`, or that have never been written. */
struct ptx_region *rig_input(struct rig *rig, const void *bytes, size_t n);
struct ptx_region *rig_output(struct rig *rig, size_t n);
void rig_free_all(struct rig *rig);

/* Passes a number or address for each parameter, or several 64-bit words for a struct. */
#define RIG_RUN(rig, kernel, ...) rig_run(rig, kernel, (const uint64_t[]){__VA_ARGS__})
MUST_CHECK bool rig_run(struct rig *rig, const char *kernel, const uint64_t *arguments);

#endif
