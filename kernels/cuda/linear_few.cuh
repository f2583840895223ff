/* OP_LINEAR for a few tokens, in one kernel: norm, quantisation, product, bias and what follows.
 *
 * Bound by  memory. A warp asks for its whole 8 or 16 KB of weights before it does anything else,
 *           and the input is prepared while they are on their way.
 * Grid      (row blocks x chunks, gate and up, runs of 32 tokens). A warp has one tile and one
 *           chunk, so that a narrow cut still fills the chip.
 * Input     prepared once, by whichever blocks claim the pieces. Only a running block can hold a
 *           claim, so waiting for them is safe in any order of scheduling.
 * Scratch   one float for each (chunk, token, row). The last block of a run of rows adds them. */
#ifndef TRELLIS_KERNELS_CUDA_LINEAR_FEW_CUH
#define TRELLIS_KERNELS_CUDA_LINEAR_FEW_CUH

#include "kernels/cuda/linear_prepare.cuh"
#include "kernels/cuda/linear_slab.cuh"

/* A block's share of the work, and of shared memory: [warp][slab] of weights, [slab][token] of the
 * input, and their scales likewise. */
struct few_block {
    int32_t row_block, chunk, first_slab, n_slabs;
    int32_t n_output_tiles, tile;
    bool has_tile;
    int32_t first_token, n_tokens, token_room;
    slab at;
};

template <dtype TYPE> DEVICE few_block describe_block(const linear_args &a)
{
    const int32_t room = slabs_in_chunk(dtype_bytes(TYPE)), n_warps = blockDim.x / WARP;
    few_block b;
    b.row_block = blockIdx.x / a.n_chunks;
    b.chunk = blockIdx.x % a.n_chunks;
    b.first_slab = b.chunk * room;
    b.n_slabs = min(room, a.n_slabs - b.first_slab);
    b.n_output_tiles = a.op.w.n_tiles / gridDim.y;
    b.tile = b.row_block * n_warps + warp_index();
    b.has_tile = b.tile < b.n_output_tiles;
    b.tile += blockIdx.y * b.n_output_tiles;
    b.first_token = blockIdx.z * FEW_TOKENS;
    b.n_tokens = 0;
    b.token_room = (min(a.token_stride, FEW_TOKENS) + MMA_TOKENS - 1) / MMA_TOKENS * MMA_TOKENS;
    b.at.w = warp_index() * room * SLAB_BYTES;
    b.at.x = n_warps * room * SLAB_BYTES;
    b.at.x_scales = b.at.x + room * b.token_room * SLAB_ROW_BYTES;
    b.at.w_scales = b.at.x_scales + room * b.token_room * 4 + warp_index() * room * SCALE_BYTES;
    return b;
}

template <dtype TYPE> DEVICE void request_weights(const linear_args &a, const few_block &b)
{
    int64_t first = int64_t{b.tile} * a.n_slabs + b.first_slab;
    int32_t offset = lane_index() * PIECE_BYTES;
    const uint8_t *data = global<uint8_t>(a.op.w.data) + first * SLAB_BYTES + offset;
#pragma unroll 8
    for (int32_t i = 0; i < 2 * b.n_slabs; i++)
        copy_piece(b.at.w + i * FRAGMENT_BYTES + offset, data + i * FRAGMENT_BYTES);
    if (TYPE == DTYPE_INT8 && offset < b.n_slabs * SCALE_BYTES)
        copy_piece(b.at.w_scales + offset,
                   global<uint8_t>(a.op.w.scales) + first * SCALE_BYTES + offset);
}

/* Collective over a warp. The first blocks of the grid normally start first, so the rest only watch
 * for a while, which keeps thousands of atomics off one address. */
template <dtype TYPE> DEVICE void await_input(const linear_args &a, int32_t n_rows)
{
    constexpr int32_t PATIENT_TURNS = 32, TURN_NS = 100;
    int32_t *counters = global<int32_t>(a.counters);
    int32_t claims_a_token = (a.n_chunks + a.chunks_a_claim - 1) / a.chunks_a_claim;
    int32_t n_claims = n_rows * claims_a_token;
    bool is_early = blockIdx.x < n_claims && blockIdx.y + blockIdx.z == 0, may_claim = true;
    for (int32_t turn = 0;; turn++) {
        while (may_claim && (is_early || turn >= PATIENT_TURNS)) {
            int32_t claim = lane_index() == 0 ? atomicAdd(&counters[COUNTER_CLAIMED], 1) : 0;
            claim = __shfl_sync(ALL_LANES, claim, 0);
            may_claim = claim < n_claims;
            if (!may_claim)
                break;
            int32_t first = claim % claims_a_token * a.chunks_a_claim;
            prepare_chunks<TYPE>(a, claim / claims_a_token,
                                 {first, min(first + a.chunks_a_claim, a.n_chunks)});
            __threadfence();
            __syncwarp();
            if (lane_index() == 0)
                atomicAdd(&counters[COUNTER_PREPARED], 1);
        }
        if (__all_sync(ALL_LANES, load_acquire(&counters[COUNTER_PREPARED]) == n_claims))
            return;
        __nanosleep(TURN_NS);
    }
}

template <dtype TYPE> DEVICE void request_input(const linear_args &a, const few_block &b)
{
    int64_t first = int64_t{b.first_slab} * a.token_stride + b.first_token;
    int32_t n_pieces = b.token_room * ROW_PIECES;
    for (int32_t i = threadIdx.x; i < b.n_slabs * n_pieces; i += blockDim.x) {
        int32_t slab = i / n_pieces, piece = i % n_pieces;
        bool wanted = piece < b.n_tokens * ROW_PIECES;
        int64_t from = (first + slab * a.token_stride) * ROW_PIECES + (wanted ? piece : 0);
        copy_piece(b.at.x + token_piece_offset(i), global<uint4>(a.x) + from, wanted);
    }
    if constexpr (TYPE == DTYPE_INT8) {
#pragma unroll 2
        for (int32_t i = threadIdx.x; i < b.n_slabs * b.token_room; i += blockDim.x) {
            int32_t slab = i / b.token_room, token = i % b.token_room;
            const float *scale = global<float>(a.x_scales) + first + slab * a.token_stride + token;
            shared<float>(b.at.x_scales + i * 4) = token < b.n_tokens ? __ldcg(scale) : 0;
        }
    }
}

DEVICE float *partial_at(const linear_args &a, int32_t chunk, int32_t token, int32_t row)
{
    return global<float>(a.partials) +
           (int64_t{chunk} * a.token_stride + token) * a.op.w.n_tiles * TILE_ROWS + row;
}

template <dtype TYPE> DEVICE void multiply_chunk(const linear_args &a, const few_block &b)
{
    for (int32_t first = 0; first < b.n_tokens; first += MMA_TOKENS) {
        float sums[1][1][4] = {};
#pragma unroll 4
        for (int32_t s = 0; s < b.n_slabs; s++) {
            int32_t entry = s * b.token_room + first;
            multiply_slab<TYPE>(sums,
                                {b.at.w + s * SLAB_BYTES, b.at.w_scales + s * SCALE_BYTES,
                                 b.at.x + entry * SLAB_ROW_BYTES, b.at.x_scales + entry * 4},
                                MMA_TOKENS);
        }
        UNROLL
        for (int32_t i = 0; i < 4; i++) {
            int32_t token = first + lane_index() % 4 * 2 + i % 2;
            int32_t row = b.tile * TILE_ROWS + lane_index() / 4 + i / 2 * 8;
            if (token < b.n_tokens)
                *partial_at(a, b.chunk, b.first_token + token, row) = sums[0][0][i];
        }
    }
}

DEVICE float whole_sum(const linear_args &a, int32_t token, int32_t row)
{
    float total = 0;
#pragma unroll 8
    for (int32_t chunk = 0; chunk < a.n_chunks; chunk++)
        total += __ldcg(partial_at(a, chunk, token, row));
    return a.op.w.bias.addr ? total + global<float>(a.op.w.bias)[row] : total;
}

DEVICE void finish_rows(const linear_args &a, const few_block &b)
{
    int32_t block_rows = blockDim.x / WARP * TILE_ROWS, n_rows = b.n_output_tiles * TILE_ROWS;
    int32_t row = b.row_block * block_rows + threadIdx.x % block_rows;
    for (int32_t i = threadIdx.x / block_rows; i < b.n_tokens && row < n_rows;
         i += WARP / TILE_ROWS) {
        int32_t token = b.first_token + i;
        float *out = tensor_row(a.op.out, token) + row;
        float residual = a.op.then == THEN_ADD ? *out : 0, sum = whole_sum(a, token, row);
        if (a.op.then == THEN_SWIGLU)
            *out = swiglu_scalar(sum, whole_sum(a, token, row + n_rows));
        else if (a.op.then == THEN_ADD)
            *out = fmaf(row_gate(a.op, row), sum, residual);
        else
            *out = a.op.then == THEN_STORE ? sum : activate(a.op.then, sum);
    }
}

/* When the last run of rows is finished, every block is past the wait for the input. */
DEVICE void count_finished(int32_t *counters, int32_t n_expected)
{
    if (atomicAdd(&counters[COUNTER_FINISHED], 1) < n_expected - 1)
        return;
    __threadfence();
    atomicExch(&counters[COUNTER_CLAIMED], 0);
    atomicExch(&counters[COUNTER_PREPARED], 0);
    atomicExch(&counters[COUNTER_FINISHED], 0);
}

template <dtype TYPE> DEVICE void linear_few(const linear_args &a)
{
    int32_t n_rows = count_rows(a.rows), *counters = global<int32_t>(a.counters);
    few_block b = describe_block<TYPE>(a);
    if (b.has_tile)
        request_weights<TYPE>(a, b);
    b.n_tokens = min(n_rows - b.first_token, FEW_TOKENS);
    if (b.n_tokens > 0) {
        if (warp_index() == 0)
            await_input<TYPE>(a, n_rows);
        __syncthreads();
        request_input<TYPE>(a, b);
    }
    commit_copies();
    wait_for_copies<0>();
    if (b.n_tokens <= 0)
        return;
    __syncthreads();
    if (b.has_tile)
        multiply_chunk<TYPE>(a, b);

    int32_t *arrivals = &counters[COUNTER_FIRST_BLOCK + blockIdx.z * a.n_row_blocks + b.row_block];
    if (!arrives_last(arrivals, a.n_chunks * gridDim.y))
        return;
    finish_rows(a, b);
    if (threadIdx.x == 0)
        count_finished(counters, a.n_row_blocks * ((n_rows + FEW_TOKENS - 1) / FEW_TOKENS));
}

#define DEFINE_LINEAR_FEW(name, TYPE)                                                              \
    KERNEL(FEW_MAX_THREADS, 6) linear_few_##name(const linear_args a)                              \
    {                                                                                              \
        linear_few<TYPE>(a);                                                                       \
    }

DEFINE_LINEAR_FEW(bf16, DTYPE_BF16)
DEFINE_LINEAR_FEW(f16, DTYPE_F16)
DEFINE_LINEAR_FEW(int8, DTYPE_INT8)

#endif
