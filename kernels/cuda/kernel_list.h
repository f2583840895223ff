/* Every kernel, as X(name). The kernels that differ only in a type lie side by side. */
#ifndef TRELLIS_KERNELS_CUDA_KERNEL_LIST_H
#define TRELLIS_KERNELS_CUDA_KERNEL_LIST_H

#include "kernels/cuda/formats.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/linear_blocks.h"

/* clang-format off */
#define IN_16_BITS(X, name) X(name##_bf16) X(name##_f16)
#define IN_INPUT_TYPES(X, name) IN_16_BITS(X, name) X(name##_int8)
#define IN_CACHE_TYPES(X, name) IN_16_BITS(X, name) X(name##_fp8)
#define OF_DENSE_CACHES(X, name) \
    IN_CACHE_TYPES(X, name##_64) IN_CACHE_TYPES(X, name##_128) IN_CACHE_TYPES(X, name##_any) \
    IN_CACHE_TYPES(X, name##_wide)
#define OF_FORMAT(format, type, input, bits, threads, blocks, X, name) X(name##_##format)
#define IN_ALL_FORMATS(X, name) EACH_CUDA_FORMAT(OF_FORMAT, X, name)
#define OF_BLOCK(X, name, ...) IN_ALL_FORMATS(X, linear_##name)
#define AS_STORED(X, name) EACH_STORED_FORMAT(OF_FORMAT, X, linear_##name)

#define EACH_KERNEL(X) \
    X(embed_rows) X(select_rows) X(gather_pack) X(gather_unpack) X(reorder_tiles) \
    X(norm_runs) X(square_runs) X(project_few) X(project_many) \
    X(route_choose) X(route_deal) X(mix_rows) X(reorder_columns) X(cap_columns) \
    X(sample_offer) X(sample_weigh) X(sample_choose_rows) X(gather_push) \
    IN_INPUT_TYPES(X, linear_prepare) IN_ALL_FORMATS(X, linear_few) \
    EACH_LINEAR_BLOCK(OF_BLOCK, X) AS_STORED(X, few) EACH_STORED_BLOCK(AS_STORED, X) \
    X(append_kv) OF_DENSE_CACHES(X, attend_decode) OF_DENSE_CACHES(X, attend_prefill) \
    IN_CACHE_TYPES(X, attend_prefill_192) \
    X(attend_merge_few) X(attend_merge_many) IN_16_BITS(X, attend_full) \
    IN_16_BITS(X, attend_latent_decode) IN_16_BITS(X, attend_latent_prefill)

/* Those of hopper.cu, which come last. */
#define OF_TILE(X, n_tokens) IN_ALL_FORMATS(X, linear_wgmma##n_tokens)
#define OF_WIDE_TILE(X, n_tokens) IN_16_BITS(X, linear_wgmma##n_tokens)
#define EACH_HOPPER_KERNEL(X) EACH_HOPPER_TILE(OF_TILE, X) EACH_WIDE_HOPPER_TILE(OF_WIDE_TILE, X)

#define AS_NUMBER(name) KERNEL_##name,
enum { EACH_KERNEL(AS_NUMBER) EACH_HOPPER_KERNEL(AS_NUMBER) N_KERNELS };
enum { FIRST_HOPPER_KERNEL = KERNEL_linear_wgmma16_bf16 };
#define AS_FORMAT_INDEX(name, ...) FORMAT_##name,
enum { EACH_CUDA_FORMAT(AS_FORMAT_INDEX, ) N_CUDA_FORMATS };
enum { EACH_STORED_FORMAT(AS_FORMAT_INDEX, ) N_STORED_FORMATS };
/* clang-format on */

static inline struct rows rows_of(const struct op *op, const struct launch_space *space)
{
    return (struct rows){space->step, op->rows, op->n_fixed_rows, max_i32(op->n_routed, 1)};
}

/* launch_linear.c, launch_attention.c and launch_sample.c. Each `needs` covers every step up to
 * `largest`. */

MUST_CHECK bool linear_needs(struct launch_needs *needs, const struct op *op,
                             const struct step *largest, struct error *err);
int32_t launch_linear(struct launch out[MAX_OP_LAUNCHES], const struct op *op,
                      const struct step *bound, const struct launch_space *space);

/* Shared memory for a slab of some tiles and some tokens, with their scales. */
int32_t slab_shared_bytes(struct weight_format format, int32_t n_tiles, int32_t n_tokens);

/* launch_stored.c. A plain kernel's stand-in is itself if weights that run as stored have it, and
 * otherwise the largest of their blocks that is no larger. */
enum linear_kernel stored_stand_in(enum linear_kernel kernel);
int32_t kernel_of_stored(enum linear_kernel kernel, enum dtype type);

/* With windows for linear_few's chunks, or else for linear_many's slabs. */
struct scale_args scale_args_of(struct weight_format format, int32_t n_columns, bool by_chunks);

/* launch_hopper.c: the product of a wgmma variant, over at most n_runs runs of its tile's tokens.
 */
struct launch launch_hopper(struct linear_args a, struct linear_variant v, int32_t n_runs,
                            const struct chip *chip);

MUST_CHECK bool attend_needs(struct launch_needs *needs, const struct op *op,
                             const struct step *largest, struct error *err);
struct launch launch_append(const struct op *op, const struct step *bound,
                            const struct launch_space *space);
int32_t launch_attend(struct launch out[MAX_OP_LAUNCHES], const struct op *op,
                      const struct step_class *steps, const struct launch_space *space);

struct launch_needs sample_needs(const struct op *op, const struct step *largest);
int32_t launch_sample(struct launch out[MAX_OP_LAUNCHES], const struct op *op,
                      const struct step *bound, const struct launch_space *space);

#endif
