/* OP_LINEAR or OP_EXPERTS in two kernels: linear_prepare, unless a gather has done that, and then a
 * product with bias and what follows fused in. No partial sum leaves a block.
 *
 * Bound by  memory up to about 100 tokens. Past that the tensor cores, and for integers the three
 *           f32 instructions that scale each dot.
 * Grid      (runs of tokens, runs of panels). Tokens go fastest, so the blocks that are resident
 *           together share their weights in L2.
 * Block     one of linear_blocks.h. Each team has a ring of stages in shared memory, filled by
 *           cp.async. Small blocks have several teams, so that few rows still fill the chip.
 * Order     after each round, in which every team takes a chunk, the chunks are added left to
 *           right. The teams divide that work by runs of tokens. */
#ifndef TRELLIS_KERNELS_CUDA_LINEAR_MANY_CUH
#define TRELLIS_KERNELS_CUDA_LINEAR_MANY_CUH

#include "kernels/cuda/linear_blocks.h"
#include "kernels/cuda/linear_finish.cuh"
#include "kernels/cuda/linear_prepare.cuh"
#include "kernels/cuda/linear_run.cuh"
#include "kernels/cuda/linear_stored.cuh"

/* A struct linear_block, and what follows from it. */
template <dtype WEIGHTS, bool STORED, int PANELS, int SIDES, int RUNS, int TEAMS, int SLABS>
struct many_block {
    static constexpr dtype TYPE = WEIGHTS;
    static constexpr bool AS_STORED = STORED;
    static constexpr int32_t N_PANELS = PANELS, N_RUNS = RUNS, N_TEAMS = TEAMS,
                             N_SLABS = STORED ? 1 : SLABS;
    static constexpr int32_t N_TILES = 2 * PANELS, N_TOKENS = SIDES * RUNS * MMA_TOKENS;
    static constexpr int32_t TEAM_THREADS = PANELS * SIDES * WARP, THREADS = TEAMS * TEAM_THREADS;
    static constexpr int32_t CHUNK_SLABS = CHUNK_GROUPS * (IS_INTEGER<TYPE> ? 1 : 2);

    /* An SM has 128 registers each for 512 threads. The largest warps need more. */
    static constexpr bool IS_LARGE = RUNS == 8 || (RUNS == 4 && IS_INTEGER<TYPE>);
    static constexpr int32_t MIN_BLOCKS = ((IS_LARGE ? 256 : 512) + THREADS - 1) / THREADS;

    /* The teams that keep totals, and the runs that each of them has. */
    static constexpr int32_t N_OWNERS = TEAMS < RUNS ? TEAMS : RUNS, OWN_RUNS = RUNS / N_OWNERS;

    /* A slab in shared memory. Scales that are as stored come after its SLAB_ROOM. */
    static constexpr int32_t W = 0, X = N_TILES * SLAB_BYTES<TYPE>,
                             W_SCALES = X + N_TOKENS * SLAB_ROW_BYTES,
                             X_SCALES = W_SCALES + (STORED ? 0 : N_TILES * SCALE_BYTES),
                             SLAB_ROOM = IS_INTEGER<TYPE> ? X_SCALES + N_TOKENS * 4 : W_SCALES;

    DEVICE int32_t stage_bytes(const linear_args &a)
    {
        return N_SLABS * SLAB_ROOM + (STORED ? N_TILES * a.scales.room : 0);
    }

    DEVICE int32_t team()
    {
        return TEAMS == 1 ? 0 : threadIdx.x / TEAM_THREADS;
    }

    DEVICE int32_t team_thread()
    {
        return TEAMS == 1 ? threadIdx.x : threadIdx.x % TEAM_THREADS;
    }

    DEVICE void sync_team()
    {
        if constexpr (TEAMS == 1)
            __syncthreads();
        else if constexpr (TEAM_THREADS == WARP)
            __syncwarp();
        else
            asm volatile("bar.sync %0, %1;" : : "r"(team() + 1), "n"(TEAM_THREADS) : "memory");
    }
};

/* One thread's copies, which move on through its team's slabs. Tiles past the matrix's last and
 * tokens past the run's last repeat it, and their sums are dropped. Scales go by words, because a
 * run's tokens may lie anywhere. */
template <typename B> struct slab_feeder {
    static constexpr int32_t THREADS = B::TEAM_THREADS;
    static constexpr int32_t SLAB_PIECES = SLAB_BYTES<B::TYPE> / PIECE_BYTES;
    static constexpr int32_t W_COPIES = B::N_TILES * SLAB_PIECES / THREADS;
    static constexpr int32_t X_PIECES = B::N_TOKENS * ROW_PIECES;
    static constexpr int32_t X_COPIES = (X_PIECES + THREADS - 1) / THREADS;
    static constexpr int32_t TILE_SCALE_WORDS = SCALE_BYTES / WORD_BYTES;
    static constexpr int32_t W_SCALE_WORDS = B::AS_STORED ? 0 : B::N_TILES * TILE_SCALE_WORDS;
    static constexpr int32_t SCALE_WORDS = W_SCALE_WORDS + B::N_TOKENS;
    static constexpr int32_t SCALE_COPIES = (SCALE_WORDS + THREADS - 1) / THREADS;
    static constexpr int32_t TILE_THREADS = THREADS / B::N_TILES;
    const uint4 *w[W_COPIES], *x[X_COPIES];
    const float *scales[SCALE_COPIES];
    const uint8_t *stored_scales; /* of one tile */
    int32_t slab;

    /* The place of the thread's copy number i among its team's. */
    DEVICE int32_t place(int32_t i)
    {
        return i * THREADS + B::team_thread();
    }

    __device__ __forceinline__ slab_feeder(const linear_args &a, const row_run &run) : slab(0)
    {
        auto tile_at = [&](int32_t index) {
            int32_t tile = blockIdx.y * B::N_PANELS + index / 2 + index % 2 * count_panels(a);
            return run.first_tile + min(tile, a.op.w.n_tiles - 1);
        };
        auto first_slab = [&](int32_t index) { return int64_t{tile_at(index)} * a.n_slabs; };
        stored_scales = tile_scales(a, tile_at(place(0) / TILE_THREADS));
        UNROLL
        for (int32_t i = 0; i < W_COPIES; i++)
            w[i] = global<uint4>(a.op.w.data) + first_slab(place(i) / SLAB_PIECES) * SLAB_PIECES +
                   place(i) % SLAB_PIECES;
        UNROLL
        for (int32_t i = 0; i < X_COPIES; i++)
            x[i] = prepared_piece(a, 0, input_row(a, run, place(i) / ROW_PIECES),
                                  place(i) % ROW_PIECES);
        /* The first words are the weights' scales, and the next ones the tokens'. */
        UNROLL
        for (int32_t i = 0; i < SCALE_COPIES; i++)
            scales[i] =
                place(i) < W_SCALE_WORDS
                    ? global<float>(a.op.w.scales) +
                          first_slab(place(i) / TILE_SCALE_WORDS) * TILE_SCALE_WORDS +
                          place(i) % TILE_SCALE_WORDS
                    : group_value(a, a.x_scales, 0, input_row(a, run, place(i) - W_SCALE_WORDS));
        advance(a, B::team() * B::CHUNK_SLABS);
    }

    __device__ __forceinline__ void advance(const linear_args &a, int32_t n)
    {
        slab += n;
        UNROLL
        for (int32_t i = 0; i < W_COPIES; i++)
            w[i] += n * SLAB_PIECES;
        UNROLL
        for (int32_t i = 0; i < X_COPIES; i++)
            x[i] += int64_t{n} * (a.slab_bytes / PIECE_BYTES);
        UNROLL
        for (int32_t i = 0; i < SCALE_COPIES; i++)
            scales[i] += n * (place(i) < W_SCALE_WORDS ? TILE_SCALE_WORDS : a.group_step);
    }

    __device__ __forceinline__ void request_slab(const linear_args &a, int32_t at) const
    {
        int32_t first_piece = token_piece(place(0) / ROW_PIECES, place(0) % ROW_PIECES);
        UNROLL
        for (int32_t i = 0; i < W_COPIES; i++)
            copy_piece(at + B::W + place(i) * PIECE_BYTES, w[i]);
        UNROLL
        for (int32_t i = 0; i < X_COPIES; i++)
            if (X_PIECES >= THREADS || place(i) < X_PIECES)
                copy_piece(at + B::X + (i * THREADS + first_piece) * PIECE_BYTES, x[i]);
        UNROLL
        for (int32_t i = 0; i < SCALE_COPIES; i++)
            if (IS_INTEGER<B::TYPE> && place(i) < SCALE_WORDS)
                copy_small(at + B::W_SCALES + place(i) * WORD_BYTES, scales[i]);
        if constexpr (B::AS_STORED)
            request_windows<TILE_THREADS, false>(
                a, at + B::SLAB_ROOM + place(0) / TILE_THREADS * a.scales.room, stored_scales,
                slab * SLAB_COLUMNS<B::TYPE>, place(0) % TILE_THREADS);
    }

    /* A stage is one group of copies, even past the last slab. */
    __device__ __forceinline__ void request_stage(const linear_args &a, int32_t at)
    {
        UNROLL
        for (int32_t i = 0; i < B::N_SLABS; i++) {
            if (slab < a.n_slabs)
                request_slab(a, at + i * B::SLAB_ROOM);
            bool ends_chunk = i == B::N_SLABS - 1 && (slab + 1) % B::CHUNK_SLABS == 0;
            advance(a, ends_chunk ? 1 + (B::N_TEAMS - 1) * B::CHUNK_SLABS : 1);
        }
        commit_copies();
    }
};

/* Waits for the oldest stage of a ring that has asked for all but one. */
DEVICE void wait_for_stage(int32_t n_stages)
{
    if (n_stages == 4)
        wait_for_copies<2>();
    else if (n_stages == 3)
        wait_for_copies<1>();
    else if (n_stages >= 6)
        wait_for_copies<4>();
    else
        wait_for_copies<0>();
}

/* Collective over a block: totals += each team's chunk in turn. A team past the last chunk brings
 * zeros, which change nothing, because a total that starts at +0 is never -0. */
template <typename B>
DEVICE void add_round(float (&totals)[2][B::OWN_RUNS][4], const float (&chunk)[2][B::N_RUNS][4],
                      int32_t handed_at)
{
    constexpr int32_t N_SUMS = 2 * B::N_RUNS,
                      N_AT_ONCE = N_SUMS < HANDED_SUMS ? N_SUMS : HANDED_SUMS;
    auto handed = [=](int32_t team, int32_t i) -> float4 & {
        int32_t place = (team * HANDED_SUMS + i) * B::TEAM_THREADS + B::team_thread();
        return shared<float4>(handed_at + place * sizeof(float4));
    };
    /* Sum number n belongs to team n % N_OWNERS, as its own number n / N_OWNERS. */
    UNROLL
    for (int32_t first = 0; first < N_SUMS; first += N_AT_ONCE) {
        if constexpr (B::N_TEAMS > 1) {
            __syncthreads();
            UNROLL
            for (int32_t i = 0; i < N_AT_ONCE; i++) {
                int32_t own = (first + i) / B::N_OWNERS;
                const auto &s = chunk[own % 2][i % B::N_OWNERS * B::OWN_RUNS + own / 2];
                handed(B::team(), i) = {s[0], s[1], s[2], s[3]};
            }
            __syncthreads();
        }
        UNROLL
        for (int32_t i = 0; i < N_AT_ONCE; i += B::N_OWNERS) {
            int32_t own = (first + i) / B::N_OWNERS;
            const auto &s = chunk[own % 2][own / 2];
            auto &total = totals[own % 2][own / 2];
            UNROLL
            for (int32_t team = 0; team < B::N_TEAMS && B::team() < B::N_OWNERS; team++) {
                float4 next =
                    B::N_TEAMS > 1 ? handed(team, i + B::team()) : float4{s[0], s[1], s[2], s[3]};
                total[0] += next.x, total[1] += next.y, total[2] += next.z, total[3] += next.w;
            }
        }
    }
}

/* Collective over a warp: chunk += slab number s, which lies `here`. */
template <typename B>
DEVICE void add_slab(float (&chunk)[2][B::N_RUNS][4], const linear_args &a, int32_t here, int32_t s,
                     int32_t tile, range tokens)
{
    slab at = {
        here + B::W + tile * SLAB_BYTES<B::TYPE>, here + B::W_SCALES + tile * SCALE_BYTES,
        here + B::X + tokens.begin * SLAB_ROW_BYTES, here + B::X_SCALES + tokens.begin * 4,
        place_in_windows(a, here + B::SLAB_ROOM + tile * a.scales.room, s * SLAB_COLUMNS<B::TYPE>)};
    with_slab_loop<B::TYPE, B::AS_STORED>(
        a, [&](auto loop) { loop.multiply(chunk, a, at, tokens.end - tokens.begin); });
}

template <typename B> DEVICE void linear_many(const linear_args &a)
{
    await_earlier_kernels();
    row_run run = is_routed(a) ? routed_run<B::N_TOKENS>(a, blockIdx.x)
                               : dense_run(count_rows(a.rows), blockIdx.x, B::N_TOKENS);
    run.n_rows = warp_uniform<B::AS_STORED>(run.n_rows);
    if (run.n_rows <= 0)
        return;
    const int32_t team = warp_uniform<B::AS_STORED>(B::team()), stage_bytes = B::stage_bytes(a);
    const int32_t ring_bytes = a.n_stages * stage_bytes, ring_at = team * ring_bytes;
    const int32_t last_at = ring_at + ring_bytes - stage_bytes;
    slab_feeder<B> feeder(a, run);
#pragma unroll 1
    for (int32_t at = ring_at; at < last_at; at += stage_bytes)
        feeder.request_stage(a, at);
    const int32_t shrinks_at = a.note_at + RUN_NOTE_BYTES;
    note_shrinks(a, run, B::N_TOKENS, shrinks_at, warp_index(), B::THREADS / WARP);

    int32_t warp = warp_uniform<B::AS_STORED>(B::team_thread() / WARP),
            tile = warp % B::N_PANELS * 2;
    int32_t token = warp / B::N_PANELS * B::N_RUNS * MMA_TOKENS;
    float totals[2][B::OWN_RUNS][4] = {};
    int32_t at = ring_at, free_at = last_at;
    for (int32_t round = 0; round < a.n_chunks; round += B::N_TEAMS) {
        float chunk[2][B::N_RUNS][4] = {};
        int32_t s = (round + team) * B::CHUNK_SLABS;
#pragma unroll 1
        for (int32_t end = min(s + B::CHUNK_SLABS, a.n_slabs); s < end; s += B::N_SLABS) {
            /* The barrier shows the team this stage, and shows that it has left the last. */
            wait_for_stage(a.n_stages);
            B::sync_team();
            UNROLL
            for (int32_t i = 0; i < B::N_SLABS; i++) {
                /* 16-bit slabs come in pairs. */
                bool exists = i == 0 || (i == 1 && !IS_INTEGER<B::TYPE>) || s + i < end;
                if (exists && token < run.n_rows)
                    add_slab<B>(chunk, a, at + i * B::SLAB_ROOM, s + i, tile, {token, run.n_rows});
                if (i == 0)
                    feeder.request_stage(a, free_at);
            }
            free_at = at;
            at = at == last_at ? ring_at : at + stage_bytes;
        }
        add_round<B>(totals, chunk, B::N_TEAMS * ring_bytes);
    }
    int32_t panel = blockIdx.y * B::N_PANELS + tile / 2;
    token += B::team() * B::OWN_RUNS * MMA_TOKENS;
    if (panel < count_panels(a) && B::team() < B::N_OWNERS && token < run.n_rows)
        finish_panel<B::AS_STORED>(a, totals, noted_first_tile(a), panel, run.first_row + token,
                                   run.first_row + run.n_rows, shrinks_at + token * 4);
}

/* There is a kernel for each type of input, which serves all the formats that take it. */
#define DEFINE_LINEAR_PREPARE(name, TYPE)                                                          \
    KERNEL(PREPARE_THREADS, 4) linear_prepare_##name(const linear_args a)                          \
    {                                                                                              \
        int32_t claim = blockIdx.x * (PREPARE_THREADS / WARP) + warp_index();                      \
        await_earlier_kernels();                                                                   \
        if (claim < count_rows(a.rows) * claims_a_token(&a))                                       \
            prepare_claim<TYPE, 16>(a, claim);                                                     \
    }

DEFINE_LINEAR_PREPARE(bf16, DTYPE_BF16)
DEFINE_LINEAR_PREPARE(f16, DTYPE_F16)
DEFINE_LINEAR_PREPARE(int8, DTYPE_INT8)

#define DEFINE_BLOCK(name, ...)                                                                    \
    KERNEL((__VA_ARGS__::THREADS), (__VA_ARGS__::MIN_BLOCKS))                                      \
    name(const linear_args a)                                                                      \
    {                                                                                              \
        linear_many<__VA_ARGS__>(a);                                                               \
    }

#define DEFINE_IN_FORMAT(name, TYPE, INPUT, BITS, THREADS, BLOCKS, block, ...)                     \
    DEFINE_BLOCK(linear_##block##_##name, many_block<TYPE, false, __VA_ARGS__>)
#define DEFINE_LINEAR_MANY(unused, ...) EACH_CUDA_FORMAT(DEFINE_IN_FORMAT, __VA_ARGS__)

EACH_LINEAR_BLOCK(DEFINE_LINEAR_MANY, )

#define NAME_BLOCK(unused, name, ...)                                                              \
    template <dtype TYPE> using stored_##name = many_block<TYPE, true, __VA_ARGS__>;
#define DEFINE_AS_STORED(name, TYPE, INPUT, BITS, THREADS, BLOCKS, block)                          \
    DEFINE_BLOCK(linear_##block##_##name, stored_##block<TYPE>)
#define DEFINE_STORED_MANY(unused, block) EACH_STORED_FORMAT(DEFINE_AS_STORED, block)

EACH_LINEAR_BLOCK(NAME_BLOCK, )
EACH_STORED_BLOCK(DEFINE_STORED_MANY, )

#endif
