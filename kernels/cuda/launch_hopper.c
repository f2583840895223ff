/* The launch of linear_hopper.cuh: a block for each SM, whose ring fills its shared memory. */
#include "kernels/cuda/kernel_list.h"

/* The wide tiles lack the integer formats, which come last. */
static int32_t kernel_of(enum linear_kernel kernel, enum dtype type)
{
#define AS_KERNEL(unused, n_tokens) KERNEL_linear_wgmma##n_tokens##_bf16,
    static const int32_t firsts[] = {EACH_HOPPER_TILE(AS_KERNEL, )
                                         EACH_WIDE_HOPPER_TILE(AS_KERNEL, )};
    return firsts[kernel - LINEAR_wgmma16] + cuda_format_index(type);
}

static int32_t stage_bytes(enum dtype type, int32_t n_panels, int32_t n_tokens)
{
    int32_t n_slabs = HOPPER_STAGE_GROUPS(n_tokens, dtype_takes_int8(type)) *
                      dtype_bytes(weight_code(type)->input_type);
    return (int32_t)round_up((int64_t)n_slabs *
                                 slab_shared_bytes(weight_format_of(type), 2 * n_panels, n_tokens),
                             SWIZZLE_BYTES);
}

struct launch launch_hopper(struct linear_args a, struct linear_variant v, int32_t n_runs,
                            const struct chip *chip)
{
    const struct weight *w = &a.op.w;
    int32_t n_panels = (w->n_tiles + 1) / 2;
    int32_t ring_at = hopper_notes_bytes(max_i32(a.n_experts, 1)) + SWIZZLE_BYTES; /* at most */
    a.block_panels = min_i32(v.size, n_panels);
    a.n_row_blocks = (int32_t)ceil_div(n_panels, a.block_panels);
    a.stage_bytes =
        stage_bytes(w->format.type, a.block_panels, wgmma_kernel_tokens(v.kernel, w->format.type));
    a.n_stages = min_i32((chip->shared_bytes - ring_at) / a.stage_bytes, HOPPER_STAGES);
    assert(a.n_stages >= 2); /* a stage is released during the next one */
    return (struct launch){kernel_of(v.kernel, w->format.type),
                           {(uint32_t)min_i64((int64_t)n_runs * a.n_row_blocks, chip->n_sms), 1, 1},
                           HOPPER_THREADS,
                           (uint32_t)(ring_at + a.n_stages * a.stage_bytes),
                           {.linear = a}};
}
