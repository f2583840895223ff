/* What makes a linear kernel serve OP_EXPERTS too: a block multiplies one run of rows.
 *
 * OP_LINEAR's runs are consecutive tokens. OP_EXPERTS cuts each expert's routed rows into runs, and
 * numbers them without gaps, so an expert that nobody chose has no block. */
#ifndef TRELLIS_KERNELS_CUDA_LINEAR_RUN_CUH
#define TRELLIS_KERNELS_CUDA_LINEAR_RUN_CUH

#include "kernels/cuda/device.cuh"

struct __align__(RUN_NOTE_BYTES) row_run
{
    int32_t first_tile;        /* of its expert */
    int32_t first_row, n_rows; /* of the output; n_rows is not above 0 past the last run */
    int32_t n_runs;            /* of the whole step */
};

DEVICE bool is_routed(const linear_args &a)
{
    return a.n_experts > 0;
}

DEVICE row_run dense_run(int32_t n_rows, int32_t index, int32_t size)
{
    return {0, index * size, min(n_rows - index * size, size), (n_rows + size - 1) / size};
}

/* Collective over a warp. Leaves the run in shared memory. */
template <int SIZE> DEVICE void note_routed_run(const linear_args &a, int32_t index)
{
    constexpr int32_t IN_FLIGHT = 4;
    int32_t lane = lane_index(), n_runs = 0, n_rows = 0;
    row_run found = {};
#pragma unroll 1
    for (int32_t first = 0; first < a.n_experts; first += IN_FLIGHT * WARP) {
        int32_t ends[IN_FLIGHT];
        UNROLL
        for (int32_t i = 0; i < IN_FLIGHT; i++)
            ends[i] = global<int32_t>(a.starts)[min(first + i * WARP + lane + 1, a.n_experts)];
        UNROLL
        for (int32_t i = 0; i < IN_FLIGHT; i++) {
            int32_t before = __shfl_up_sync(ALL_LANES, ends[i], 1), begin = lane ? before : n_rows;
            int32_t n_own = (ends[i] - begin + SIZE - 1) / SIZE;
            int32_t runs_end = n_runs + warp_running_sum(n_own), own = index - (runs_end - n_own);
            if (own >= 0 && own < n_own)
                found = {(first + i * WARP + lane) * a.op.w.n_tiles, begin + own * SIZE,
                         min(ends[i] - begin - own * SIZE, SIZE)};
            n_runs = __shfl_sync(ALL_LANES, runs_end, WARP - 1);
            n_rows = __shfl_sync(ALL_LANES, ends[i], WARP - 1);
        }
    }
    found.n_runs = n_runs;
    if (index < n_runs ? found.n_rows > 0 : lane == 0)
        shared<row_run>(a.note_at) = found;
}

/* Collective over a block. */
template <int SIZE> DEVICE row_run routed_run(const linear_args &a, int32_t index)
{
    if (warp_index() == 0)
        note_routed_run<SIZE>(a, index);
    __syncthreads();
    return shared<row_run>(a.note_at);
}

/* That of the block's run. Reading it back at the end leaves the loops before a register more. */
DEVICE int32_t noted_first_tile(const linear_args &a)
{
    return is_routed(a) ? shared<row_run>(a.note_at).first_tile : 0;
}

/* The prepared row that the run's row i reads. Past its end, the last repeats. */
DEVICE int32_t input_row(const linear_args &a, const row_run &run, int32_t i)
{
    int32_t row = run.first_row + min(i, run.n_rows - 1);
    return a.tokens.addr ? global<int32_t>(a.tokens)[row] : row;
}

#endif
