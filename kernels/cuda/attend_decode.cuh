/* OP_ATTEND for steps with one token of each sequence.
 *
 * Bound by  memory: each cache byte is read once, for up to 16 query heads together.
 * Grid      (segments of all the sequences, KV heads x runs of their readers). Blocks stride over
 *           the segments, so one grid serves any lengths.
 * Block     each warp scores one page of a tile. All then take the same softmax over the tile, and
 *           each mixes a quarter of the dimensions, which keeps prefill's order in every sum.
 * Scratch   each segment's sums. The last block of a head to finish merges them. */
#ifndef TRELLIS_KERNELS_CUDA_ATTEND_DECODE_CUH
#define TRELLIS_KERNELS_CUDA_ATTEND_DECODE_CUH

#include "kernels/cuda/attend_tile.cuh"

/* A warp's dimensions are in two halves, of which heads up to 128 need only the first. */
constexpr int32_t HALF_TILES = HEAD_DIM_LIMIT / MMA_DIMS / TILE_PAGES / 2;

DEVICE int32_t warp_dim_tile(int32_t half, int32_t i)
{
    return (half * HALF_TILES + i) * TILE_PAGES + warp_index();
}

DEVICE int64_t sum_index(const attention_args &a, int32_t unit, int32_t head)
{
    return int64_t{unit} * range_size(a.op.q_heads) + head;
}

DEVICE float4 &shared_scores(const attention_args &a, int32_t run)
{
    return shared<float4>(a.scores_at + (run * WARP + lane_index()) * sizeof(float4));
}

DEVICE void store_segment(const attention_args &a, const assignment &job, int32_t unit,
                          const softmax (&state)[2], const float (&sums)[2][HALF_TILES][2][4])
{
    UNROLL
    for (int32_t r = 0; r < 2; r++) {
        softmax folded = fold_lanes(state[r]);
        int32_t head = job.heads.begin + lane_index() / 4 + 8 * r;
        if (head >= job.heads.end)
            continue;
        int64_t index = sum_index(a, unit, head);
        if (warp_index() == 0 && lane_index() % 4 == 0)
            global<float2>(a.norms)[index] = {folded.max, folded.total};
        UNROLL
        for (int32_t i = 0; i < 4 * HALF_TILES; i++) {
            int32_t half = i / 2 / HALF_TILES, tile = i / 2 % HALF_TILES;
            int32_t dim = warp_dim_tile(half, tile) * MMA_DIMS + i % 2 * 8 + lane_index() % 4 * 2;
            const float(&run)[4] = sums[half][tile][i % 2];
            if (dim < a.padded_dim)
                global<float2>(a.values)[(index * a.padded_dim + dim) / 2] = {run[2 * r],
                                                                              run[2 * r + 1]};
        }
    }
}

template <dtype TYPE>
DEVICE void attend_segment(const attention_args &a, const assignment &job, int32_t unit,
                           float factor)
{
    int32_t n_keys =
        min(job.seq.first_position + 1 - job.unit_in_seq * SEGMENT_TOKENS, SEGMENT_TOKENS);
    kv_feeder feeder(a, job, job.unit_in_seq * SEGMENT_PAGES,
                     (n_keys + PAGE_TOKENS - 1) / PAGE_TOKENS);
    load_queries<TYPE>(a, MMA_QUERIES, [&](int32_t row) -> const float * {
        int32_t head = job.heads.begin + row;
        return head < job.heads.end
                   ? tensor_row(a.op.q, job.seq.first_token) + head * a.op.keys.head_dim
                   : nullptr;
    });
    softmax state[2];
    float sums[2][HALF_TILES][2][4] = {};
#pragma unroll 1
    for (int32_t n_left = n_keys; n_left > 0; n_left -= TILE_KEYS) {
        float own[2][4], scores[TILE_RUNS][4];
        score_pages<TYPE, 1>(own, a, 0, feeder.take(a.op.keys.type) + warp_index() * page_bytes(a));
        UNROLL
        for (int32_t i = 0; i < 2; i++)
            shared_scores(a, 2 * warp_index() + i) = {own[i][0], own[i][1], own[i][2], own[i][3]};
        int32_t values_at = feeder.take(a.op.values.type);
        UNROLL
        for (int32_t run = 0; run < TILE_RUNS; run++) {
            float4 s = shared_scores(a, run);
            scores[run][0] = s.x, scores[run][1] = s.y, scores[run][2] = s.z, scores[run][3] = s.w;
        }
        tile_weights p = soften<TYPE>(state, scores, {n_left, n_left}, factor);
        UNROLL
        for (int32_t half = 0; half < 2; half++)
            if (warp_dim_tile(half, 0) * MMA_DIMS < a.padded_dim)
                mix_values<TYPE>(sums[half], a, p, values_at,
                                 [=](int32_t i) { return warp_dim_tile(half, i); });
    }
    store_segment(a, job, unit, state, sums);
}

/* A thread takes four dimensions of a head through all the segments. */
DEVICE void merge_segments(const attention_args &a, const assignment &job, range units,
                           float factor)
{
    int32_t n_quads = a.padded_dim / 4;
    for (int32_t i = threadIdx.x; i < range_size(job.heads) * n_quads; i += ATTEND_THREADS) {
        int32_t head = job.heads.begin + i / n_quads, quad = i % n_quads;
        softmax state;
        float4 sum = {};
#pragma unroll 4
        for (int32_t unit = units.begin; unit < units.end; unit++) {
            int64_t index = sum_index(a, unit, head);
            float2 norm = __ldcg(global<float2>(a.norms) + index);
            float4 next = __ldcg(global<float4>(a.values) + index * n_quads + quad);
            merger merge(state, {norm.x, norm.y}, factor);
            sum = {merge(sum.x, next.x), merge(sum.y, next.y), merge(sum.z, next.z),
                   merge(sum.w, next.w)};
        }
        float *out = tensor_row(a.op.out, job.seq.first_token) + head * a.op.values.head_dim;
        float share = output_share(a, job.kv_head, state);
        store_output(a, out, 4 * quad, {sum.x, sum.y}, share);
        store_output(a, out, 4 * quad + 2, {sum.z, sum.w}, share);
    }
}

template <dtype TYPE> DEVICE void attend_decode(const attention_args &a)
{
    const step *s = global<step>(a.rows.step);
    int32_t n_units = first_unit(s->n_pages, SEGMENT_PAGES, s->n_seqs);
    for (int32_t unit = blockIdx.x; unit < n_units; unit += gridDim.x) {
        __syncthreads(); /* everyone has read the last assignment */
        assignment job = find_assignment(a, unit, [](const step_seq &seq, int32_t i) {
            return first_unit(seq.first_page, SEGMENT_PAGES, i);
        });
        int32_t n_segments = job.seq.first_position / SEGMENT_TOKENS + 1,
                first = unit - job.unit_in_seq;
        if (job.unit_in_seq < 0 || job.unit_in_seq >= n_segments || range_size(job.heads) <= 0)
            continue;
        float factor = head_factor(a, job.kv_head);
        attend_segment<TYPE>(a, job, unit, factor);
        if (arrives_last(global<int32_t>(a.counters) + job.seq_index * gridDim.y + blockIdx.y,
                         n_segments))
            merge_segments(a, job, {first, first + n_segments}, factor);
    }
}

KERNEL(ATTEND_THREADS, 4) attend_decode_bf16(const attention_args a)
{
    attend_decode<DTYPE_BF16>(a);
}

KERNEL(ATTEND_THREADS, 4) attend_decode_f16(const attention_args a)
{
    attend_decode<DTYPE_F16>(a);
}

#endif
