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

/* A warp's share of a slice of the values. */
constexpr int32_t WARP_TILES = SLICE_DIMS / MMA_DIMS / TILE_PAGES;

DEVICE int32_t warp_dim_tile(int32_t slice, int32_t i)
{
    return (slice * WARP_TILES + i) * TILE_PAGES + warp_index();
}

DEVICE int64_t sum_index(const attention_args &a, int32_t unit, int32_t head)
{
    return int64_t{unit} * range_size(a.op.q_heads) + head;
}

DEVICE float4 &shared_scores(const attention_args &a, int32_t run)
{
    return shared<float4>(a.scores_at + (run * WARP + lane_index()) * sizeof(float4));
}

DEVICE void store_norms(const attention_args &a, const assignment &job, int32_t unit,
                        const softmax (&state)[2])
{
    UNROLL
    for (int32_t r = 0; r < 2; r++) {
        softmax folded = fold_lanes(state[r]);
        int32_t head = job.heads.begin + lane_index() / 4 + 8 * r;
        if (head < job.heads.end && warp_index() == 0 && lane_index() % 4 == 0)
            global<float2>(a.norms)[sum_index(a, unit, head)] = {folded.max, folded.total};
    }
}

DEVICE void store_sums(const attention_args &a, const assignment &job, int32_t unit,
                       const float (&sums)[WARP_TILES][2][4], int32_t slice)
{
    UNROLL
    for (int32_t r = 0; r < 2; r++) {
        int32_t head = job.heads.begin + lane_index() / 4 + 8 * r;
        if (head >= job.heads.end)
            continue;
        float2 *to = global<float2>(a.values) + sum_index(a, unit, head) * a.padded_out / 2;
        UNROLL
        for (int32_t i = 0; i < 2 * WARP_TILES; i++) {
            int32_t dim = warp_dim_tile(slice, i / 2) * MMA_DIMS + i % 2 * 8 + lane_index() % 4 * 2;
            if (dim < a.padded_out)
                to[dim / 2] = {sums[i / 2][i % 2][2 * r], sums[i / 2][i % 2][2 * r + 1]};
        }
    }
}

template <dtype TYPE>
DEVICE void load_decode_queries(const attention_args &a, const assignment &job)
{
    load_queries<TYPE>(a, MMA_QUERIES, [&](int32_t row) -> const float * {
        int32_t head = job.heads.begin + row;
        return head < job.heads.end
                   ? tensor_row(a.op.q, job.seq.first_token) + head * a.op.keys.head_dim
                   : nullptr;
    });
}

template <dtype TYPE>
DEVICE void attend_segment(const attention_args &a, const assignment &job, int32_t unit, range keys,
                           float factor)
{
    kv_feeder feeder(a, job, keys);
    load_decode_queries<TYPE>(a, job);
    softmax state[2];
    constexpr int32_t N_SLICES = HEAD_DIM_LIMIT / SLICE_DIMS;
    float sums[N_SLICES][WARP_TILES][2][4] = {};
#pragma unroll 1
    for (int32_t key = tile_start(keys.begin); key < keys.end; key += TILE_KEYS) {
        float own[2][4], scores[TILE_RUNS][4];
        score_pages<TYPE, 1>(own, a, 0, feeder.take(a.op.keys) + warp_index() * page_bytes(a));
        UNROLL
        for (int32_t i = 0; i < 2; i++)
            shared_scores(a, 2 * warp_index() + i) = {own[i][0], own[i][1], own[i][2], own[i][3]};
        int32_t values_at = feeder.take(a.op.values);
        UNROLL
        for (int32_t run = 0; run < TILE_RUNS; run++) {
            float4 s = shared_scores(a, run);
            scores[run][0] = s.x, scores[run][1] = s.y, scores[run][2] = s.z, scores[run][3] = s.w;
        }
        tile_weights p = soften<TYPE>(state, scores, {keys, keys}, key, factor);
        UNROLL
        for (int32_t slice = 0; slice < N_SLICES; slice++)
            if (warp_dim_tile(slice, 0) * MMA_DIMS < a.padded_dim)
                mix_values<TYPE>(sums[slice], p, values_at, a.padded_dim,
                                 [=](int32_t i) { return warp_dim_tile(slice, i); });
    }
    store_norms(a, job, unit, state);
    UNROLL
    for (int32_t slice = 0; slice < N_SLICES; slice++)
        store_sums(a, job, unit, sums[slice], slice);
}

/* A thread takes four dimensions of a head through all the segments. */
DEVICE void merge_segments(const attention_args &a, const assignment &job, range units,
                           float factor)
{
    head_output output(a, job.kv_head);
    int32_t n_quads = (output.width + 3) / 4;
    for (int32_t i = threadIdx.x; i < range_size(job.heads) * n_quads; i += ATTEND_THREADS) {
        int32_t head = job.heads.begin + i / n_quads, quad = i % n_quads;
        softmax state;
        float4 sum = {};
#pragma unroll 4
        for (int32_t unit = units.begin; unit < units.end; unit++) {
            int64_t index = sum_index(a, unit, head);
            float2 norm = __ldcg(global<float2>(a.norms) + index);
            float4 next = __ldcg(global<float4>(a.values) + index * (a.padded_out / 4) + quad);
            merger merge(state, {norm.x, norm.y}, factor);
            sum = {merge(sum.x, next.x), merge(sum.y, next.y), merge(sum.z, next.z),
                   merge(sum.w, next.w)};
        }
        float *out = tensor_row(a.op.out, job.seq.first_token) + head * a.out_width;
        float share = output.scale / state.total;
        output.store(out, 4 * quad, {sum.x, sum.y}, share);
        output.store(out, 4 * quad + 2, {sum.z, sum.w}, share);
    }
}

/* Collective over a block. attend(job, unit, keys, factor) leaves a segment's sums in the scratch.
 */
template <typename Attend> DEVICE void decode_segments(const attention_args &a, Attend attend)
{
    const step *s = global<step>(a.rows.step);
    int32_t n_units = first_unit(s->n_pages, SEGMENT_PAGES, s->n_seqs);
    for (int32_t unit = blockIdx.x; unit < n_units; unit += gridDim.x) {
        __syncthreads(); /* everyone has read the last assignment */
        assignment job = find_assignment(a, unit, [](const step_seq &seq, int32_t i) {
            return first_unit(seq.first_page, SEGMENT_PAGES, i);
        });
        range keys = attention_keys(&a.op, job.seq.first_position);
        range segments = {keys.begin / SEGMENT_TOKENS, (keys.end - 1) / SEGMENT_TOKENS + 1};
        if (!range_has(segments, job.unit_in_seq) || range_size(job.heads) <= 0)
            continue;
        float factor = head_factor(a, job.kv_head);
        attend(job, unit, overlap(keys, segment_keys(job.unit_in_seq)), factor);
        int32_t first = unit - job.unit_in_seq;
        if (arrives_last(global<int32_t>(a.counters) + job.seq_index * gridDim.y + blockIdx.y,
                         range_size(segments)))
            merge_segments(a, job, {first + segments.begin, first + segments.end}, factor);
    }
}

template <dtype TYPE> DEVICE void attend_decode(const attention_args &a)
{
    decode_segments(a, [&](const assignment &job, int32_t unit, range keys, float factor) {
        attend_segment<TYPE>(a, job, unit, keys, factor);
    });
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
