/* Which kernels run an op, and on what grids. Pure: nothing here calls CUDA.
 *
 * A choice of kernel never changes a bit of the result. */
#ifndef TRELLIS_KERNELS_CUDA_LAUNCH_H
#define TRELLIS_KERNELS_CUDA_LAUNCH_H

#include <stdint.h>

#include "base/error.h"
#include "kernels/cuda/args.h"
#include "kernels/cuda/tuning.h"
#include "kernels/op.h"

enum { MAX_OP_LAUNCHES = 3 };

/* Kernels are numbered from 0, and their names are their symbols. NULL after the last. */
const char *kernel_name(int32_t kernel);

/* Every kernel takes one argument, by value, which starts at `args`. */
struct launch {
    int32_t kernel;
    uint32_t grid[3], n_threads, shared_bytes;
    union kernel_args args;
};

/* What the ops of a program share. They must run one after another, on one stream. */
struct launch_space {
    struct dev_ptr step;     /* the step's block, which is uploaded before the first op */
    struct dev_ptr scratch;  /* aligned to 256 bytes; nothing in it outlives an op */
    struct dev_ptr counters; /* int32, zero at first; every kernel leaves them zero */
    struct dev_ptr box;      /* the latest gather's, for the op after it; aligned to 256 bytes */
    struct chip chip;
    int32_t max_positions;
};

struct launch_needs {
    int64_t scratch_bytes, n_counters;
};

/* Enough for any step of the program. Fails on an op that no kernel can run. */
MUST_CHECK bool launch_needs_of(struct launch_needs *needs, const struct program *program,
                                struct error *err);

/* The steps that a launch is good for: no count is above the bound's, and, if `decodes`, each
 * sequence has one token. The op's count of rows in the bound is above zero. */
struct step_class {
    struct step bound;
    bool decodes;
    bool some_decode; /* some sequence has one token, or may have */
};

/* The class of a step, or of a bucket's bound, which decodes and lists no sequences. */
struct step_class step_class_of(const struct step *step);

/* Fills in the launches of any op but OP_GATHER, OP_SEND and OP_RECV, and returns how many. */
int32_t launch_op(struct launch out[MAX_OP_LAUNCHES], const struct op *op,
                  const struct step_class *steps, const struct launch_space *space);

/* Whether a format has a variant, and its blocks have room on the chip. If not, it is run in a
 * smaller form. */
bool linear_variant_fits(struct linear_variant variant, struct weight_format format,
                         const struct chip *chip);

/* A gather passes through a box, in which the members' parts lie end to end. This gives the offset
 * of one, or for n_members the box's size. */
int64_t gather_part_start(const struct op *op, int32_t member, const struct step *bound);

/* If the gather may prepare whole groups, the box is its reader's prepared input. This fills a
 * member's part, which is not empty, and starts at space->box. */
struct launch launch_prepare_part(const struct op *gather, int32_t member, const struct step *bound,
                                  const struct launch_space *space);

/* Other gathers have parts of one size, in f32. Packing fills part `self`, and unpacking reads all
 * the others. `cut` is a copy of the op's cut on the device. */
struct gather_space {
    struct dev_ptr box, cut;
    int32_t self;
};

struct launch launch_pack(const struct op *op, const struct step *bound,
                          const struct gather_space *gather, const struct launch_space *space);
struct launch launch_unpack(const struct op *op, const struct step *bound,
                            const struct gather_space *gather, const struct launch_space *space);

/* Rewrites freshly uploaded tiles, of which there is at least one, in place and in the order in
 * which tensor cores take them. Each tile must pass through this exactly once. */
struct launch launch_reorder(const struct weight *w, struct range tiles);

/* The row of one of our own formats in formats.h. */
int32_t cuda_format_index(enum dtype type);

#endif
