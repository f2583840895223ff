/* OP_LINEAR or OP_EXPERTS for up to 32 tokens, in one kernel: norm, quantisation, product, bias and
 * what follows.
 *
 * Bound by  memory. A warp asks for its whole 4, 8 or 16 KB of weights as soon as it knows their
 *           expert, and the input is prepared while they are on their way.
 * Grid      (row blocks x chunks, gate and up, experts). A warp has one tile and one chunk, so
 *           that a narrow cut still fills the chip.
 * Input     prepared by a gather, or else once, by whichever blocks claim the pieces. Only a
 *           running block can hold a claim, so waiting for them is safe in any order of scheduling.
 * Scratch   one float for each (chunk, token, row). The last block of a run of rows adds them, for
 *           all tokens side by side. */
#ifndef TRELLIS_KERNELS_CUDA_LINEAR_FEW_CUH
#define TRELLIS_KERNELS_CUDA_LINEAR_FEW_CUH

#include "kernels/cuda/linear_prepare.cuh"
#include "kernels/cuda/linear_run.cuh"
#include "kernels/cuda/linear_stored.cuh"

/* A block's share of the work, and of shared memory: [warp][slab] of weights, [slab][token] of the
 * input, and then the scales of each. */
struct few_block {
    int32_t row_block, chunk, first_slab, n_slabs;
    int32_t n_output_tiles, tile;
    bool has_tile;
    row_run run;
    slab at;
};

template <dtype TYPE, bool AS_STORED> DEVICE few_block describe_block(const linear_args &a)
{
    const int32_t room = slabs_in_chunk(format<TYPE>::INPUT), n_warps = blockDim.x / WARP;
    few_block b;
    b.row_block = blockIdx.x / a.n_chunks;
    b.chunk = blockIdx.x % a.n_chunks;
    b.first_slab = b.chunk * room;
    b.n_slabs = min(room, a.n_slabs - b.first_slab);
    b.n_output_tiles = a.op.w.n_tiles >> (gridDim.y - 1); /* a quotient would keep a register */
    b.tile = b.row_block * n_warps + warp_index();
    b.has_tile = b.tile < b.n_output_tiles;
    b.tile += blockIdx.y * b.n_output_tiles;
    b.run = {};
    b.at.w = warp_index() * room * SLAB_BYTES<TYPE>;
    b.at.x = n_warps * room * SLAB_BYTES<TYPE>;
    b.at.x_scales = b.at.x + room * a.token_room * SLAB_ROW_BYTES;
    b.at.w_scales = b.at.x_scales + (IS_INTEGER<TYPE> ? room * a.token_room * 4 : 0) +
                    warp_index() * (AS_STORED ? a.scales.room : room * SCALE_BYTES);
    return b;
}

template <dtype TYPE, bool AS_STORED>
DEVICE void request_weights(const linear_args &a, const few_block &b)
{
    int64_t first = int64_t{b.run.first_tile + b.tile} * a.n_slabs + b.first_slab;
    int32_t offset = lane_index() * PIECE_BYTES;
    const uint8_t *data = global<uint8_t>(a.op.w.data) + first * SLAB_BYTES<TYPE> + offset;
#pragma unroll 8
    for (int32_t i = 0; i < SLAB_BYTES<TYPE> / FRAGMENT_BYTES * b.n_slabs; i++)
        copy_piece(b.at.w + i * FRAGMENT_BYTES + offset, data + i * FRAGMENT_BYTES);
    if constexpr (AS_STORED)
        request_windows<WARP, true>(a, b.at.w_scales, tile_scales(a, b.run.first_tile + b.tile),
                                    b.chunk * CHUNK_COLUMNS, lane_index());
    else if (IS_INTEGER<TYPE> && offset < b.n_slabs * SCALE_BYTES)
        copy_piece(b.at.w_scales + offset,
                   global<uint8_t>(a.op.w.scales) + first * SCALE_BYTES + offset);
}

/* Collective over a warp. The first blocks of the grid normally start first, so the rest only watch
 * for a while, which keeps thousands of atomics off one address. */
template <dtype TYPE> DEVICE void await_input(const linear_args &a, int32_t n_rows)
{
    constexpr int32_t PATIENT_TURNS = 32, TURN_NS = 100;
    int32_t *counters = global<int32_t>(a.counters);
    int32_t n_claims = n_rows * claims_a_token(&a);
    uint32_t place = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    bool is_early = place < n_claims, may_claim = true;
    for (int32_t turn = 0;; turn++) {
        while (may_claim && (is_early || turn >= PATIENT_TURNS)) {
            int32_t claim = lane_index() == 0 ? atomicAdd(&counters[COUNTER_CLAIMED], 1) : 0;
            claim = __shfl_sync(ALL_LANES, claim, 0);
            may_claim = claim < n_claims;
            if (!may_claim)
                break;
            prepare_claim<format<TYPE>::INPUT, 8>(a, claim);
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

/* The input's scales lie as [8 tokens][slab][token], so that a warp's stores meet each bank once.
 */
DEVICE int32_t few_scale_offset(int32_t slab, int32_t token)
{
    return ((token / MMA_TOKENS * CHUNK_GROUPS + slab) * MMA_TOKENS + token % MMA_TOKENS) * 4;
}

/* A thread keeps to one piece of a token, whose row it looks up once. Only whole mma operands of
 * the run are filled. */
template <dtype TYPE> DEVICE void request_input(const linear_args &a, const few_block &b)
{
    int32_t piece = lane_index() % ROW_PIECES, n_warps = blockDim.x / WARP;
    for (int32_t first = 0; first < b.run.n_rows; first += MMA_TOKENS) {
        int32_t token = first + lane_index() / ROW_PIECES, row = input_row(a, b.run, token);
        bool wanted = token < b.run.n_rows;
#pragma unroll 2
        for (int32_t s = warp_index(); s < b.n_slabs; s += n_warps)
            copy_piece(b.at.x + token_piece(s * a.token_room + token, piece) * PIECE_BYTES,
                       prepared_piece(a, b.first_slab + s, row, piece), wanted);
        if constexpr (IS_INTEGER<TYPE>) {
#pragma unroll 2
            for (int32_t s = warp_index() * ROW_PIECES + piece; s < b.n_slabs;
                 s += n_warps * ROW_PIECES)
                shared<float>(b.at.x_scales + few_scale_offset(s, token)) =
                    wanted ? __ldcg(group_value(a, a.x_scales, b.first_slab + s, row)) : 0;
        }
    }
}

DEVICE float *partial_at(const linear_args &a, int32_t chunk, int32_t token, int32_t row)
{
    return global<float>(a.partials) +
           (int64_t{chunk} * a.partial_stride + token) * a.op.w.n_tiles * TILE_ROWS + row;
}

/* Half of a lane's sums belong to odd tokens. If the run IS_LONE, those are never stored, so the
 * compiler drops the instructions that scale them. */
template <dtype TYPE, bool AS_STORED, bool IS_LONE>
DEVICE void multiply_chunk(const linear_args &a, const few_block &b)
{
    scale_place stored = place_in_windows(a, b.at.w_scales, b.chunk * CHUNK_COLUMNS);
    for (int32_t first = 0; first < (IS_LONE ? 1 : b.run.n_rows); first += MMA_TOKENS) {
        float sums[1][1][4] = {};
        with_slab_loop<TYPE, AS_STORED>(a, [&](auto loop) {
#pragma unroll(!AS_STORED ? 4 : IS_INTEGER <TYPE> ? 1 : 2)
            for (int32_t s = 0; s < b.n_slabs; s++) {
                int32_t entry = s * a.token_room + first;
                stored.column = s * SLAB_COLUMNS<TYPE>;
                loop.multiply(sums, a,
                              {b.at.w + s * SLAB_BYTES<TYPE>, b.at.w_scales + s * SCALE_BYTES,
                               b.at.x + entry * SLAB_ROW_BYTES,
                               b.at.x_scales + few_scale_offset(s, first), stored},
                              MMA_TOKENS);
            }
        });
        UNROLL
        for (int32_t i = 0; i < 4; i += IS_LONE ? 2 : 1) {
            int32_t token = first + lane_index() % 4 * 2 + i % 2;
            int32_t row = b.tile * TILE_ROWS + lane_index() / 4 + i / 2 * 8;
            if (token < b.run.n_rows)
                *partial_at(a, b.chunk, b.run.first_row + token, row) = sums[0][0][i];
        }
    }
}

DEVICE float *shrink_at(const linear_args &a, const few_block &b, int32_t token)
{
    return global<float>(a.shrinks) + b.row_block * a.partial_stride + b.run.first_row + token;
}

/* The blocks of a run of rows share out a late norm's factors, while their input is on its way. */
DEVICE void store_shrinks(const linear_args &a, const few_block &b)
{
    int32_t n_warps = blockDim.x / WARP;
#pragma unroll 1
    for (int32_t first = (b.chunk * n_warps + warp_index()) * SHRINKS_A_WARP; first < b.run.n_rows;
         first += a.n_chunks * n_warps * SHRINKS_A_WARP) {
        int32_t token = first + lane_index() / SHRINK_LANES;
        float shrink = token_shrink(a, input_row(a, b.run, token));
        if (lane_index() % SHRINK_LANES == 0 && token < b.run.n_rows)
            *shrink_at(a, b, token) = shrink;
    }
}

/* A thread finishes four rows of every eighth token. */
constexpr int32_t FINISHED_TOKENS = FEW_TOKENS / MMA_TOKENS;

DEVICE int32_t finished_token(int32_t i)
{
    return i * MMA_TOKENS + lane_index() / 4;
}

/* Adds the chunks of these rows, and under a gate of the rows of the second half. As many as shared
 * memory holds are on their way at once, and a thread reads only what it asked for. */
template <int IN_FLIGHT>
DEVICE void add_chunks(float4 (&sums)[2][FINISHED_TOKENS], const linear_args &a, const few_block &b,
                       int32_t row)
{
    int32_t n_halves = gridDim.y, slot_bytes = blockDim.x * PIECE_BYTES;
    int32_t n_slots = (b.run.n_rows + MMA_TOKENS - 1) / MMA_TOKENS;
    int32_t n_at_once = a.note_at / (n_halves * n_slots * slot_bytes);
    int64_t chunk_floats = int64_t{a.partial_stride} * a.op.w.n_tiles * TILE_ROWS;
#pragma unroll 1
    for (int32_t first = 0; first < a.n_chunks; first += n_at_once) {
        int32_t n = min(n_at_once, a.n_chunks - first);
        auto for_each_sum = [&](auto visit) {
            int32_t at = threadIdx.x * PIECE_BYTES;
            UNROLL
            for (int32_t half = 0; half < 2 && half < n_halves; half++) {
                UNROLL
                for (int32_t i = 0; i < FINISHED_TOKENS && finished_token(i) < b.run.n_rows; i++)
                    visit(half, i, at + (half * n_slots + i) * n * slot_bytes);
            }
        };
        for_each_sum([&](int32_t half, int32_t i, int32_t at) {
            const float *from = partial_at(a, first, b.run.first_row + finished_token(i),
                                           row + half * b.n_output_tiles * TILE_ROWS);
#pragma unroll 2
            for (int32_t c = 0; c < n; c++)
                copy_piece(at + c * slot_bytes, from + c * chunk_floats);
        });
        commit_copies();
        wait_for_copies<0>();
        for_each_sum([&](int32_t half, int32_t i, int32_t at) {
            float4 &sum = sums[half][i];
#pragma unroll IN_FLIGHT
            for (int32_t c = 0; c < n; c++) {
                float4 next = shared<float4>(at + c * slot_bytes);
                sum = {sum.x + next.x, sum.y + next.y, sum.z + next.z, sum.w + next.w};
            }
        });
    }
}

/* Takes the totals of four rows, which count from the first expert's first, through the matrix's
 * factor, a late norm's and the bias. Adding minus zero changes nothing. */
template <bool AS_STORED>
DEVICE void complete_sums(float4 (&sums)[FINISHED_TOKENS], const linear_args &a, int32_t row,
                          float factor, const float (&shrinks)[FINISHED_TOKENS], int32_t n_tokens)
{
    const float *at = global<float>(a.op.w.bias) + row;
    float4 bias =
        a.op.w.bias.addr ? float4{at[0], at[1], at[2], at[3]} : float4{-0.0F, -0.0F, -0.0F, -0.0F};
    UNROLL
    for (int32_t i = 0; i < FINISHED_TOKENS && i * MMA_TOKENS < n_tokens; i++) {
        float4 &s = sums[i];
        if (AS_STORED && a.op.w.format.factor)
            s = {apply_factor(a, s.x, factor), apply_factor(a, s.y, factor),
                 apply_factor(a, s.z, factor), apply_factor(a, s.w, factor)};
        s = {s.x * shrinks[i] + bias.x, s.y * shrinks[i] + bias.y, s.z * shrinks[i] + bias.z,
             s.w * shrinks[i] + bias.w};
    }
}

template <bool AS_STORED> DEVICE void finish_rows(const linear_args &a, const few_block &b)
{
    int32_t row = (b.tile - blockIdx.y * b.n_output_tiles) * TILE_ROWS + lane_index() % 4 * 4;
    float4 sums[2][FINISHED_TOKENS] = {};
    float shrinks[FINISHED_TOKENS];
    auto out_at = [&](int32_t i) {
        return reinterpret_cast<float4 *>(
            tensor_row(a.op.out, b.run.first_row + finished_token(i)) + row);
    };
    auto stored_row = [&](int32_t half) {
        return (noted_first_tile(a) + half * b.n_output_tiles) * TILE_ROWS + row;
    };
    /* The residual waits where a gate's second half would. */
    UNROLL
    for (int32_t i = 0; i < FINISHED_TOKENS; i++) {
        bool exists = finished_token(i) < b.run.n_rows;
        shrinks[i] = exists && a.x_squares.addr ? __ldcg(shrink_at(a, b, finished_token(i))) : 1;
        if (exists && a.op.then == THEN_ADD)
            sums[1][i] = *out_at(i);
    }
    /* Lanes take turns, so that one register holds the factors of both halves. */
    bool has_factor = AS_STORED && a.op.w.format.factor;
    float factors =
        has_factor ? tile_factor(a, stored_row(lane_index() & (gridDim.y - 1)) / TILE_ROWS) : 1;
    add_chunks<AS_STORED ? 2 : 4>(sums, a, b, row);
    UNROLL
    for (int32_t half = 0; half < 2 && half < gridDim.y; half++)
        complete_sums<AS_STORED>(sums[half], a, stored_row(half),
                                 has_factor ? __shfl_sync(ALL_LANES, factors, half) : 1, shrinks,
                                 b.run.n_rows);
    UNROLL
    for (int32_t i = 0; i < FINISHED_TOKENS; i++) {
        auto finished = [&](float sum, float other, int32_t r) {
            if (a.op.then == THEN_ADD)
                return fmaf(row_gate(a.op, r), sum, other);
            return a.op.then == THEN_STORE ? sum : activate(a.op.then, sum, other, a.op.limit);
        };
        float4 s = sums[0][i], other = sums[1][i];
        if (finished_token(i) < b.run.n_rows)
            *out_at(i) = {finished(s.x, other.x, row), finished(s.y, other.y, row + 1),
                          finished(s.z, other.z, row + 2), finished(s.w, other.w, row + 3)};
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

template <dtype TYPE, bool AS_STORED> DEVICE void linear_few(const linear_args &a)
{
    int32_t n_rows = count_rows(a.rows), *counters = global<int32_t>(a.counters);
    few_block b = describe_block<TYPE, AS_STORED>(a);
    if (is_routed(a)) {
        await_earlier_kernels();
        b.run = routed_run<FEW_TOKENS>(a, blockIdx.z);
        if (b.run.n_rows <= 0)
            return;
    }
    if (b.has_tile)
        request_weights<TYPE, AS_STORED>(a, b);
    if (!is_routed(a))
        await_earlier_kernels();
    if (n_rows == 0) {
        commit_copies();
        wait_for_copies<0>();
        return;
    }
    if (warp_index() == 0 && !a.op.follows_gather)
        await_input<TYPE>(a, n_rows);
    __syncthreads();
    /* Preparing the input leaves no registers to hold the run in. */
    b.run = is_routed(a) ? shared<row_run>(a.note_at) : dense_run(n_rows, blockIdx.z, FEW_TOKENS);
    request_input<TYPE>(a, b);
    commit_copies();
    if (a.x_squares.addr && blockIdx.y == 0)
        store_shrinks(a, b);
    wait_for_copies<0>();
    __syncthreads();
    b.run.n_rows = warp_uniform<AS_STORED>(b.run.n_rows);
    if (warp_uniform<AS_STORED>(b.has_tile)) {
        if (AS_STORED && format<TYPE>::BITS == 4 && b.run.n_rows == 1)
            multiply_chunk<TYPE, AS_STORED, true>(a, b);
        else
            multiply_chunk<TYPE, AS_STORED, false>(a, b);
    }

    int32_t *arrivals = &counters[COUNTER_FIRST_BLOCK + blockIdx.z * a.n_row_blocks + b.row_block];
    if (!arrives_last(arrivals, a.n_chunks * gridDim.y))
        return;
    if (b.has_tile)
        finish_rows<AS_STORED>(a, b);
    if (threadIdx.x == 0 && !a.op.follows_gather)
        count_finished(counters, a.n_row_blocks * b.run.n_runs);
}

#define DEFINE_LINEAR_FEW(name, TYPE, INPUT, BITS, MAX_THREADS, MIN_BLOCKS, AS_STORED)             \
    KERNEL(MAX_THREADS, MIN_BLOCKS) linear_few_##name(const linear_args a)                         \
    {                                                                                              \
        linear_few<TYPE, AS_STORED>(a);                                                            \
    }

EACH_CUDA_FORMAT(DEFINE_LINEAR_FEW, false)
EACH_STORED_FORMAT(DEFINE_LINEAR_FEW, true)

#endif
