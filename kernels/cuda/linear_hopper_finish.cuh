/* The end of a tile of linear_hopper.cuh: from each warp's totals to the output. */
#ifndef TRELLIS_KERNELS_CUDA_LINEAR_HOPPER_FINISH_CUH
#define TRELLIS_KERNELS_CUDA_LINEAR_HOPPER_FINISH_CUH

#include "kernels/cuda/linear_hopper_tiles.cuh"

/* Collective over the two warps of a panel. Each has one tile for 2 * N_RUNS runs of tokens, and
 * gets both tiles for its half of them. */
template <int N_RUNS>
DEVICE void trade_halves(float (&panel)[2][N_RUNS][4], const float *totals, int32_t warp)
{
    auto sync = [=] { asm volatile("bar.sync %0, 64;" : : "r"(1 + warp / 2) : "memory"); };
    auto traded = [](int32_t by, int32_t run) -> float4 & {
        int32_t place = (by * HOPPER_TRADED_RUNS + run) * WARP + lane_index();
        return shared<float4>(NOTE_AT(traded) + place * sizeof(float4));
    };
    bool is_second = warp % 2;
    sync();
    UNROLL
    for (int32_t run = 0; run < N_RUNS; run++) {
        auto given = [&](int32_t i) {
            float early = totals[4 * run + i], late = totals[4 * (N_RUNS + run) + i];
            return is_second ? early : late;
        };
        traded(warp, run) = {given(0), given(1), given(2), given(3)};
    }
    sync();
    UNROLL
    for (int32_t run = 0; run < N_RUNS; run++) {
        float4 four = traded(warp ^ 1, run);
        const float got[] = {four.x, four.y, four.z, four.w};
        UNROLL
        for (int32_t i = 0; i < 4; i++) {
            float early = totals[4 * run + i], late = totals[4 * (N_RUNS + run) + i];
            panel[0][run][i] = is_second ? got[i] : early;
            panel[1][run][i] = is_second ? late : got[i];
        }
    }
}

/* finish_panel() for a gated activation without a bias. A division ends in a branch, so activate()
 * after activate() is one long chain, which two warps of a scheduler cannot hide. Here all the
 * divisors come first. `token` counts from the run's first. */
template <int N_RUNS>
DEVICE void finish_gated(const linear_args &a, float (&sums)[2][N_RUNS][4], int32_t panel,
                         int32_t token)
{
    const hopper_notes &notes = shared<hopper_notes>(0);
    token += lane_index() % 4 * 2;
    auto token_of = [](int32_t n) { return n / 4 * MMA_TOKENS + n % 2; };
    float gates[4 * N_RUNS], ups[4 * N_RUNS], divisors[4 * N_RUNS];
    UNROLL
    for (int32_t n = 0; n < 4 * N_RUNS; n++) {
        float shrink = a.x_squares.addr ? notes.shrinks[token + token_of(n)] : 1;
        gates[n] = activation_input(a.op.then, sums[0][n / 4][n % 4] * shrink, a.op.limit);
        ups[n] = activation_up(a.op.then, sums[1][n / 4][n % 4] * shrink, a.op.limit);
        divisors[n] = activation_divisor(a.op.then, gates[n]);
    }
    pin(divisors);
    UNROLL
    for (int32_t n = 0; n < 4 * N_RUNS; n++)
        gates[n] = gates[n] / divisors[n] * ups[n];
    pin(gates);
    int32_t row = panel * TILE_ROWS + lane_index() / 4;
    int32_t first_row = notes.first_row + token, n_tokens = notes.n_rows - token;
    UNROLL
    for (int32_t i = 0; i < 2 * N_RUNS; i++) {
        int32_t n = i / 2 * 4 + i % 2;
        float *out = tensor_row(a.op.out, first_row + token_of(n)) + row;
        if (token_of(n) < n_tokens)
            out[0] = gates[n], out[8] = gates[n + 2];
    }
}

/* Goes in rounds of up to 64 tokens, whose totals move to the front. All at once would be 100 KB of
 * code. */
template <typename S>
DEVICE void finish_tile(const linear_args &a, float (&totals)[S::N_SUMS], int32_t warp)
{
    constexpr int32_t HALF_RUNS = S::N_TOKENS / 2 / MMA_TOKENS;
    constexpr int32_t N_RUNS = HALF_RUNS < HOPPER_TRADED_RUNS ? HALF_RUNS : HOPPER_TRADED_RUNS;
    constexpr int32_t ROUND_TOKENS = 2 * N_RUNS * MMA_TOKENS, ROUND_SUMS = ROUND_TOKENS / 2;
    const hopper_notes &notes = shared<hopper_notes>(0);
    int32_t panel = notes.first_panel + warp / 2;
    if (warp / 2 >= a.block_panels || panel >= count_panels(a))
        return;
#pragma unroll 1
    for (int32_t first = 0; first < S::N_TOKENS && first < notes.n_rows; first += ROUND_TOKENS) {
        float sums[2][N_RUNS][4];
        trade_halves(sums, totals, warp);
        int32_t token = first + warp % 2 * (ROUND_TOKENS / 2);
        if (then_is_gated(a.op.then) && !a.op.w.bias.addr)
            finish_gated(a, sums, panel, token);
        else if (token < notes.n_rows)
            finish_panel(a, sums, notes.first_tile, panel, notes.first_row + token,
                         notes.first_row + notes.n_rows, NOTE_AT(shrinks) + token * 4);
        UNROLL
        for (int32_t i = ROUND_SUMS; i < S::N_SUMS; i++)
            totals[i - ROUND_SUMS] = totals[i];
    }
}

#endif
