/* OP_LINEAR or OP_EXPERTS for many tokens: linear_prepare, then a product with bias and what
 * follows fused in.
 *
 * Bound by  the tensor cores, and for integers by the three f32 instructions that scale each dot.
 * Grid      (runs of tokens, runs of 4 panels). Tokens go fastest, so the blocks that are resident
 *           together share their weights in L2. A panel is tiles i and i + n/2, as on the CPU.
 * Block     4 x 2 warps, each with a panel and half of the tokens. Slabs pass through a ring of
 *           stages in shared memory, filled by cp.async. */
#ifndef TRELLIS_KERNELS_CUDA_LINEAR_MANY_CUH
#define TRELLIS_KERNELS_CUDA_LINEAR_MANY_CUH

#include "kernels/cuda/linear_prepare.cuh"
#include "kernels/cuda/linear_run.cuh"
#include "kernels/cuda/linear_slab.cuh"

constexpr int32_t MANY_TILES = 2 * MANY_PANELS;

/* The layout of a stage. */
template <dtype TYPE, int N_TOKENS> struct stage {
    static constexpr int32_t W = 0, X = MANY_TILES * SLAB_BYTES<TYPE>,
                             W_SCALES = X + N_TOKENS * SLAB_ROW_BYTES,
                             X_SCALES = W_SCALES + MANY_TILES * SCALE_BYTES,
                             BYTES = X_SCALES + N_TOKENS * 4;
};

DEVICE int32_t count_panels(const linear_args &a)
{
    return (a.op.w.n_tiles + 1) / 2;
}

/* The block's tile number `index`. Past the end it repeats the last, whose sums are dropped. */
DEVICE int32_t block_tile(const linear_args &a, int32_t index)
{
    int32_t panel = blockIdx.y * MANY_PANELS + index / 2;
    return min(panel + index % 2 * count_panels(a), a.op.w.n_tiles - 1);
}

/* One thread's copies, which move on by a slab each time. Tokens past the run's last repeat it, and
 * their sums are dropped too. Scales go by words, because a run's tokens may lie anywhere. */
template <dtype TYPE, int N_TOKENS> struct slab_feeder {
    using layout = stage<TYPE, N_TOKENS>;
    static constexpr int32_t SLAB_PIECES = SLAB_BYTES<TYPE> / PIECE_BYTES;
    static constexpr int32_t W_COPIES = MANY_TILES * SLAB_PIECES / MANY_THREADS;
    static constexpr int32_t X_PIECES = N_TOKENS * ROW_PIECES;
    static constexpr int32_t X_COPIES = (X_PIECES + MANY_THREADS - 1) / MANY_THREADS;
    static constexpr int32_t TILE_SCALE_WORDS = SCALE_BYTES / WORD_BYTES;
    static constexpr int32_t W_SCALE_WORDS = MANY_TILES * TILE_SCALE_WORDS;
    const uint4 *w[W_COPIES], *x[X_COPIES];
    const float *scales;
    int32_t scale_step;

    __device__ slab_feeder(const linear_args &a, const row_run &run)
    {
        int32_t thread = threadIdx.x;
        auto first_slab = [&](int32_t index) {
            return int64_t{run.first_tile + block_tile(a, index)} * a.n_slabs;
        };
        UNROLL
        for (int32_t i = 0; i < W_COPIES; i++) {
            int32_t piece = i * MANY_THREADS + thread;
            w[i] = global<uint4>(a.op.w.data) + first_slab(piece / SLAB_PIECES) * SLAB_PIECES +
                   piece % SLAB_PIECES;
        }
        UNROLL
        for (int32_t i = 0; i < X_COPIES; i++) {
            int32_t row = input_row(a, run, (i * MANY_THREADS + thread) / ROW_PIECES);
            x[i] = global<uint4>(a.x) + row * ROW_PIECES + thread % ROW_PIECES;
        }
        /* The first threads take the weights' scales, and the next ones the tokens'. */
        bool for_weights = thread < W_SCALE_WORDS;
        scales = for_weights ? global<float>(a.op.w.scales) +
                                   first_slab(thread / TILE_SCALE_WORDS) * TILE_SCALE_WORDS +
                                   thread % TILE_SCALE_WORDS
                             : x_scale_at(a, 0, input_row(a, run, thread - W_SCALE_WORDS));
        scale_step = for_weights ? TILE_SCALE_WORDS : a.scale_slab_step;
    }

    __device__ __forceinline__ void request(const linear_args &a, int32_t at)
    {
        int32_t thread = threadIdx.x;
        UNROLL
        for (int32_t i = 0; i < W_COPIES; i++) {
            copy_piece(at + layout::W + (i * MANY_THREADS + thread) * PIECE_BYTES, w[i]);
            w[i] += SLAB_PIECES;
        }
        UNROLL
        for (int32_t i = 0; i < X_COPIES; i++) {
            if (X_PIECES >= MANY_THREADS || thread < X_PIECES)
                copy_piece(at + layout::X + i * MANY_THREADS * PIECE_BYTES +
                               token_piece_offset(thread),
                           x[i]);
            x[i] += a.token_stride * ROW_PIECES;
        }
        if (IS_INTEGER<TYPE> && thread < W_SCALE_WORDS + N_TOKENS)
            copy_small(at + layout::W_SCALES + thread * WORD_BYTES, scales);
        scales += scale_step;
    }
};

/* Every load comes before the first store, or each would wait for the one before it. */
template <int N_RUNS>
DEVICE void finish_panel(const linear_args &a, float (&totals)[2][N_RUNS][4], int32_t panel,
                         int32_t first_token, int32_t n_rows)
{
    int32_t first_row = panel * TILE_ROWS + lane_index() / 4, second = count_panels(a) * TILE_ROWS;
    bool has_second = panel + count_panels(a) < a.op.w.n_tiles;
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
    if (a.op.w.bias.addr)
        for_both_tiles([&](float &sum, float, int32_t r, int32_t) {
            sum += global<float>(a.op.w.bias)[row_at(r)];
        });
    if (a.op.then == THEN_ADD) {
        const float gates[] = {row_gate(a.op, row_at(0)), row_gate(a.op, row_at(1)),
                               row_gate(a.op, row_at(2)), row_gate(a.op, row_at(3))};
        for_both_tiles([&](float &sum, float, int32_t r, int32_t token) {
            sum = fmaf(gates[r], sum, token < n_rows ? tensor_row(a.op.out, token)[row_at(r)] : 0);
        });
    } else if (a.op.then != THEN_STORE) {
        auto activated = [&](float &sum, float, int32_t, int32_t) {
            sum = activate(a.op.then, sum);
        };
        for_each_sum(0, activated);
        if (a.op.then == THEN_SWIGLU)
            for_each_sum(0, [](float &gate, float up, int32_t, int32_t) { gate *= up; });
        else
            for_each_sum(1, activated);
    }
    for_each_sum(0, store);
    if (has_second && a.op.then != THEN_SWIGLU)
        for_each_sum(1, store);
}

template <dtype TYPE, int N_TOKENS, int N_STAGES> DEVICE void linear_many(const linear_args &a)
{
    using layout = stage<TYPE, N_TOKENS>;
    constexpr int32_t N_RUNS = N_TOKENS / 2 / MMA_TOKENS;
    row_run run = is_routed(a) ? routed_run<N_TOKENS>(a, blockIdx.x)
                               : dense_run(count_rows(a.rows), blockIdx.x, N_TOKENS);
    if (run.n_rows <= 0)
        return;
    slab_feeder<TYPE, N_TOKENS> feeder(a, run);
    for (int32_t s = 0; s < N_STAGES - 1; s++) {
        if (s < a.n_slabs)
            feeder.request(a, s * layout::BYTES);
        commit_copies();
    }

    int32_t tile = warp_index() % MANY_PANELS * 2,
            token = warp_index() / MANY_PANELS * (N_TOKENS / 2);
    float totals[2][N_RUNS][4] = {};
    int32_t at = 0, free_at = (N_STAGES - 1) * layout::BYTES;
    for (int32_t s = 0; s < a.n_slabs;) {
        float chunk[2][N_RUNS][4] = {};
#pragma unroll 1
        for (int32_t end = min(s + slabs_in_chunk(dtype_bytes(TYPE)), a.n_slabs); s < end; s++) {
            /* The barrier shows everyone this slab, and shows that everyone has left the last. */
            wait_for_copies<N_STAGES - 2>();
            __syncthreads();
            if (token < run.n_rows)
                multiply_slab<TYPE>(chunk,
                                    {at + layout::W + tile * SLAB_BYTES<TYPE>,
                                     at + layout::W_SCALES + tile * SCALE_BYTES,
                                     at + layout::X + token * SLAB_ROW_BYTES,
                                     at + layout::X_SCALES + token * 4},
                                    run.n_rows - token);
            if (s + N_STAGES - 1 < a.n_slabs)
                feeder.request(a, free_at);
            commit_copies();
            free_at = at;
            at = at == (N_STAGES - 1) * layout::BYTES ? 0 : at + layout::BYTES;
        }
        UNROLL
        for (int32_t i = 0; i < 2 * N_RUNS * 4; i++)
            totals[i / 4 / N_RUNS][i / 4 % N_RUNS][i % 4] +=
                chunk[i / 4 / N_RUNS][i / 4 % N_RUNS][i % 4];
    }
    int32_t panel = blockIdx.y * MANY_PANELS + tile / 2;
    if (panel < count_panels(a) && token < run.n_rows)
        finish_panel(a, totals, panel, run.first_row + token, run.first_row + run.n_rows);
}

#define DEFINE_LINEAR_PREPARE(name, TYPE)                                                          \
    KERNEL(PREPARE_THREADS, 4) linear_prepare_##name(const linear_args a)                          \
    {                                                                                              \
        int32_t token = blockIdx.x * (PREPARE_THREADS / WARP) + warp_index();                      \
        if (token < count_rows(a.rows))                                                            \
            prepare_chunks<TYPE>(a, token, {0, a.n_chunks});                                       \
    }

DEFINE_LINEAR_PREPARE(bf16, DTYPE_BF16)
DEFINE_LINEAR_PREPARE(f16, DTYPE_F16)
DEFINE_LINEAR_PREPARE(int8, DTYPE_INT8) /* and for int4 weights */

#define DEFINE_LINEAR_MANY(name, TYPE)                                                             \
    KERNEL(MANY_THREADS, 2) linear_narrow_##name(const linear_args a)                              \
    {                                                                                              \
        linear_many<TYPE, NARROW_TOKENS, NARROW_STAGES>(a);                                        \
    }                                                                                              \
    KERNEL(MANY_THREADS, 1) linear_wide_##name(const linear_args a)                                \
    {                                                                                              \
        linear_many<TYPE, WIDE_TOKENS, WIDE_STAGES>(a);                                            \
    }

DEFINE_LINEAR_MANY(bf16, DTYPE_BF16)
DEFINE_LINEAR_MANY(f16, DTYPE_F16)
DEFINE_LINEAR_MANY(int8, DTYPE_INT8)
DEFINE_LINEAR_MANY(int4, DTYPE_INT4)

#endif
