/* What follows the product of a warp's panel: a late norm's factor, bias, activation or residual,
 * and the store. A panel is tiles i and i + n/2, as on the CPU. */
#ifndef TRELLIS_KERNELS_CUDA_LINEAR_FINISH_CUH
#define TRELLIS_KERNELS_CUDA_LINEAR_FINISH_CUH

#include "kernels/cuda/linear_run.cuh"
#include "kernels/cuda/linear_slab.cuh"

DEVICE int32_t count_panels(const linear_args &a)
{
    return (a.op.w.n_tiles + 1) / 2;
}

/* Under a late norm, leaves in shared memory the factors of the run's first n_tokens, of which
 * those past its end repeat its last. Each of n_warps calls this, and the caller then synchronises.
 */
DEVICE void note_shrinks(const linear_args &a, const row_run &run, int32_t n_tokens,
                         int32_t shrinks_at, int32_t warp, int32_t n_warps)
{
#pragma unroll 1
    for (int32_t first = warp * SHRINKS_A_WARP; a.x_squares.addr && first < n_tokens;
         first += n_warps * SHRINKS_A_WARP) {
        int32_t token = first + lane_index() / SHRINK_LANES;
        float shrink = token_shrink(a, input_row(a, run, token));
        if (lane_index() % SHRINK_LANES == 0)
            shared<float>(shrinks_at + token * 4) = shrink;
    }
}

/* first_tile is the expert's, and shrinks_at is where first_token's factor is. Every load comes
 * before the first store, or each would wait for the one before it. */
template <bool AS_STORED = false, int N_RUNS>
DEVICE void finish_panel(const linear_args &a, float (&totals)[2][N_RUNS][4], int32_t first_tile,
                         int32_t panel, int32_t first_token, int32_t n_rows, int32_t shrinks_at)
{
    int32_t first_row = panel * TILE_ROWS + lane_index() / 4, second = count_panels(a) * TILE_ROWS;
    bool has_second = panel + count_panels(a) < a.op.w.n_tiles;
    shrinks_at -= first_token * 4;
    first_token += lane_index() % 4 * 2;

    /* The lane has a part in four rows, of which the last two repeat the first if it has one tile.
     */
    auto row_at = [&](int32_t r) { return first_row + r / 2 * has_second * second + r % 2 * 8; };
    auto for_each_sum = [&](int32_t tile, auto visit) {
        UNROLL
        for (int32_t n = 0; n < N_RUNS * 4; n++)
            visit(totals[tile][n / 4][n % 4], totals[1][n / 4][n % 4], 2 * tile + n % 4 / 2,
                  first_token + n / 4 * MMA_TOKENS + n % 2);
    };
    auto for_both_tiles = [&](auto visit) { for_each_sum(0, visit), for_each_sum(1, visit); };
    auto store = [&](float sum, float, int32_t r, int32_t token) {
        if (token < n_rows)
            tensor_row(a.op.out, token)[row_at(r)] = sum;
    };
    if (AS_STORED && a.op.w.format.factor) {
        const float factors[] = {tile_factor(a, first_tile + panel),
                                 tile_factor(a, first_tile + panel + has_second * count_panels(a))};
        for_both_tiles([&](float &sum, float, int32_t r, int32_t) {
            sum = apply_factor(a, sum, factors[r / 2]);
        });
    }
    if (a.x_squares.addr)
        for_both_tiles([&](float &sum, float, int32_t, int32_t token) {
            sum *= shared<float>(shrinks_at + token * 4);
        });
    if (a.op.w.bias.addr)
        for_both_tiles([&](float &sum, float, int32_t r, int32_t) {
            sum += global<float>(a.op.w.bias)[first_tile * TILE_ROWS + row_at(r)];
        });
    if (a.op.then == THEN_ADD) {
        const float gates[] = {row_gate(a.op, row_at(0)), row_gate(a.op, row_at(1)),
                               row_gate(a.op, row_at(2)), row_gate(a.op, row_at(3))};
        for_both_tiles([&](float &sum, float, int32_t r, int32_t token) {
            sum = fmaf(gates[r], sum, token < n_rows ? tensor_row(a.op.out, token)[row_at(r)] : 0);
        });
    } else if (a.op.then != THEN_STORE) {
        auto activated = [&](float &sum, float up, int32_t, int32_t) {
            sum = activate(a.op.then, sum, up, a.op.limit);
        };
        for_each_sum(0, activated);
        if (!then_is_gated(a.op.then))
            for_each_sum(1, activated);
    }
    for_each_sum(0, store);
    if (has_second && !then_is_gated(a.op.then))
        for_each_sum(1, store);
}

#endif
