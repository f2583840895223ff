/* Which variant of a kernel runs an op: a table for each chip, which `gpu-check --sweep` measures
 * and writes into tuning/. No variant changes a bit of any result. */
#ifndef TRELLIS_KERNELS_CUDA_TUNING_H
#define TRELLIS_KERNELS_CUDA_TUNING_H

#include <stdint.h>

#include "base/number.h"
#include "kernels/cuda/features.h"
#include "kernels/cuda/linear_blocks.h"
#include "kernels/cuda/linear_hopper.h"

/* A linear's kernels, in the order of kernel_list.h. */
#define AS_LINEAR_KERNEL(unused, name, ...) LINEAR_##name,
#define AS_WGMMA_KERNEL(unused, n_tokens) LINEAR_wgmma##n_tokens,
/* clang-format off */
enum linear_kernel {
    LINEAR_few,
    EACH_LINEAR_BLOCK(AS_LINEAR_KERNEL, )
    EACH_HOPPER_TILE(AS_WGMMA_KERNEL, ) EACH_WIDE_HOPPER_TILE(AS_WGMMA_KERNEL, )
    N_LINEAR_KERNELS
};
/* clang-format on */

/* The kernels from here on need FEATURE_WGMMA. */
enum { N_PLAIN_LINEAR_KERNELS = LINEAR_wgmma16 };

static inline bool is_wgmma_kernel(enum linear_kernel kernel)
{
    return kernel >= LINEAR_wgmma16;
}

/* The size is the most warps of LINEAR_few's blocks, the panels of a wgmma kernel's tiles, or the
 * most stages of another's rings. */
struct linear_variant {
    enum linear_kernel kernel;
    int32_t size;
};

/* The counts of stages that the kernels can wait for. */
static inline bool is_ring_depth(int32_t n_stages)
{
    return (n_stages >= 2 && n_stages <= 4) || n_stages == 6;
}

/* A bucket serves steps of up to its tokens, and the last one all larger steps. */
enum { N_TOKEN_BUCKETS = 9 };
extern const int32_t bucket_tokens[N_TOKEN_BUCKETS];
int32_t token_bucket(int32_t n_tokens);

/* The type that a format has in a table. Weights that run as stored go by fp8 or fp4, which are
 * none of our own formats. */
static inline enum dtype tuned_type(struct weight_format f)
{
    return weight_format_is_own(f)          ? f.type
           : weight_code(f.type)->bits == 4 ? DTYPE_FP4
                                            : DTYPE_FP8;
}

struct linear_tuning {
    enum dtype type; /* a tuned_type(), which stands for every format with as many bits */
    int32_t n_rows, n_columns;
    struct linear_variant variants[N_TOKEN_BUCKETS]; /* the best of the plain kernels */

    /* The best of all kernels, or zeros where the wgmma kernels were not measured. */
    struct linear_variant with_wgmma[N_TOKEN_BUCKETS];
};

/* How attention over a dense cache is launched. */
struct attention_variant {
    /* Of the ring: SHALLOW_RING or DEEP_RING. A decode grid that the chip holds all at once with
     * the deep ring takes that. */
    int32_t n_slots;
    int32_t blocks_an_sm; /* the most that a decode grid has */
};

struct tuning {
    const char *gpu; /* on which it was measured */
    int32_t capability /* such as 90 */, n_sms;
    struct attention_variant attention[2 /* is fp8 */][2 /* decodes */];
    const struct linear_tuning *linears;
    int32_t n_linears;
    uint32_t features; /* those that gave the same bits on that GPU, and were faster */
};

/* What the choice of a launch depends on. */
struct chip {
    int32_t n_sms;
    int32_t shared_bytes; /* that a block may opt in to */
    const struct tuning *tuning;
    uint32_t features; /* those that are on */
};

/* The GPU's own table, or else that of the chip that is most like it. */
const struct tuning *tuning_find(const char *gpu, int32_t capability, int32_t n_sms);

/* The table's features if it was measured on that very kind of GPU, and otherwise none. */
uint32_t tuning_passed_features(const struct tuning *t, const char *gpu, int32_t capability,
                                int32_t n_sms);

/* The variant of the measured matrix that is nearest in its columns and in its rows for each SM.
 * With FEATURE_WGMMA, an estimate stands in for what was not measured. Weights that run as stored
 * get a plain kernel, and prefer a row of their own unless another is much nearer. */
struct linear_variant tuning_linear(const struct chip *chip, enum dtype type, int64_t n_rows,
                                    int32_t n_columns, int32_t n_tokens);

/* The wgmma variant that should be fastest, even if a plain one should beat it. */
struct linear_variant tuning_estimate_wgmma(const struct chip *chip, enum dtype type,
                                            int64_t n_rows, int32_t n_tokens);

/* A table with one row, which is then the nearest to any matrix. */
struct forced_tuning {
    struct tuning tuning;
    struct linear_tuning linear;
};

/* Makes the chip choose one variant for every linear, with the feature that it needs. Weights
 * that lack it get another. The chip borrows `forced`. */
void tuning_force_linear(struct forced_tuning *forced, struct chip *chip,
                         struct linear_variant variant);

/* A kernel's name in a table, such as "few", "64x32" or "wgmma128". */
const char *linear_kernel_name(enum linear_kernel kernel);

/* The block of any plain kernel but LINEAR_few. */
struct linear_block linear_kernel_block(enum linear_kernel kernel);

/* The tokens of a wgmma kernel's tiles, or 0 if there is no such kernel for these weights. */
int32_t wgmma_kernel_tokens(enum linear_kernel kernel, enum dtype type);

#endif
