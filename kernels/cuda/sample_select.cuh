/* How a block of the sampler finds a row's likeliest tokens, for top-k and for the scores. Every
 * function is collective over the block. */
#ifndef TRELLIS_KERNELS_CUDA_SAMPLE_SELECT_CUH
#define TRELLIS_KERNELS_CUDA_SAMPLE_SELECT_CUH

#include "kernels/cuda/sample_tokens.cuh"

struct survey {
    float own_max;    /* of this thread's tokens, or -INFINITY if it has none */
    int32_t first_id; /* of the block's likeliest token, or -1 if a logit is not finite */
};

DEVICE survey survey_run(const token_set &run)
{
    candidate first = {-INFINITY, 0};
    float zero = 0; /* or NaN, once it meets NaN or infinity */
    for_each_token(run, [&](candidate token) {
        zero = fmaf(token.logit, 0, zero);
        if (token.logit > first.logit)
            first = token;
    });
    uint64_t keyed = first.logit > -INFINITY ? keyed_token(first) : 0;
    return {first.logit, block_best_id(zero == 0 ? keyed : keyed_id(UINT32_MAX, -1))};
}

/* A set with the run's first k tokens and their ties, of those that reach `least`. They all reach
 * the k-th largest of the threads' maxima, so only about k threads read their tokens again. */
DEVICE token_set list_likeliest(list_space to, const token_set &run, float own_max, int32_t k,
                                float least)
{
    if (is_short(run) || k > blockDim.x)
        return run;
    uint32_t own_key = own_max > -INFINITY ? logit_key(own_max) : 0, key = 0;
#pragma unroll 1
    for (uint32_t bit = 1U << 31; bit; bit >>= 1)
        key |= __syncthreads_count(own_key >= (key | bit)) >= k ? bit : 0;
    if (key > logit_key(least))
        least = logit_of_key(key);
    return list_passing(to, run, own_max >= least,
                        [=](candidate token) { return token.logit >= least; });
}

/* The id of the first token that comes after `last`, or -1. */
DEVICE int32_t find_next(const token_set &set, candidate last)
{
    uint64_t next = 0;
    for_each_token(set, [&](candidate token) {
        if (comes_before(last, token))
            next = max(next, keyed_token(token));
    });
    return block_best_id(next);
}

/* `out` starts empty. */
DEVICE void find_tops(tops &out, list_space scratch, const token_set &run, survey found,
                      int32_t most)
{
    token_set set = most > 1 ? list_likeliest(scratch, run, found.own_max, most, -FLT_MAX) : run;
    for (int32_t id = found.first_id, n = 1; id >= 0; n++) {
        candidate last = token_of(set, id);
        if (threadIdx.x == 0)
            out.tokens[out.n++] = last;
        id = n < most ? find_next(set, last) : -1;
    }
}

/* A lane follows each slice's tops. */
DEVICE void merge_tops(tops &out, const sample_note *slices, int32_t most)
{
    static_assert(SAMPLE_SLICES <= WARP, "a lane takes each slice");
    if (warp_index() > 0)
        return;
    const tops &own = slices[min(threadIdx.x, gridDim.y - 1)].offer.tops;
    int32_t n_own = threadIdx.x < gridDim.y ? own.n : 0, n_taken = 0, n = 0;
    for (; n < most; n++) {
        uint64_t head = n_taken < n_own ? keyed_token(own.tokens[n_taken]) : 0;
        uint64_t best = warp_greatest(head);
        if (best == 0)
            break;
        if (head == best)
            out.tokens[n] = own.tokens[n_taken++];
    }
    if (threadIdx.x == 0)
        out.n = n;
}

/* Counts the keys that start with key_prefix by this byte of theirs. Increments by one take a
 * single instruction for a warp, however many of its lanes share a bin. */
template <typename Key> DEVICE void count_keys(const token_set &set, int32_t byte, Key key_of)
{
    sample_block &b = block_notes();
    for (int32_t bin = threadIdx.x; bin < KEY_BINS; bin += blockDim.x)
        b.note.counts[bin] = 0;
    __syncthreads();
    uint32_t first_bin = b.state.key_prefix * KEY_BINS, shift = 8 * (KEY_BYTES - 1 - byte);
    for_each_token(set, [&](candidate token) {
        uint32_t bin = (key_of(token) >> shift) - first_bin;
        if (bin < KEY_BINS)
            atomicAdd(reinterpret_cast<uint32_t *>(b.note.counts) + bin, 1U);
    });
    __syncthreads();
}

/* sample_merge_counts() by a warp, in which each lane takes a run of bins, from the highest. */
DEVICE void merge_counts(const sample_note *notes, int32_t n_members)
{
    constexpr int32_t HELD = KEY_BINS / WARP;
    sample_state &s = block_notes().state;
    if (warp_index() == 0) {
        int32_t counts[HELD] = {}, total = 0, highest = KEY_BINS - 1 - HELD * lane_index();
        for (int32_t m = 0; m < n_members; m++) {
            UNROLL
            for (int32_t i = 0; i < HELD; i++) {
                counts[i] += notes[m].counts[highest - i];
                total += notes[m].counts[highest - i];
            }
        }
        int32_t n_seen = warp_running_sum(total) - total, n_bins_above = 0, n_above = 0;
        UNROLL
        for (int32_t i = 0; i < HELD; i++) {
            n_seen += counts[i];
            if (n_seen < s.n_wanted && highest - i > 0) {
                n_bins_above++;
                n_above = n_seen;
            }
        }
        n_bins_above = __reduce_add_sync(ALL_LANES, n_bins_above);
        n_above = __reduce_max_sync(ALL_LANES, n_above);
        __syncwarp();
        if (lane_index() == 0) {
            s.key_prefix = s.key_prefix * KEY_BINS + (KEY_BINS - 1 - n_bins_above);
            s.n_wanted -= n_above;
        }
    }
    __syncthreads();
}

/* If the top k end among this member's ties, the same selection goes on over their ids. */
DEVICE void find_limit(const token_set &set, const sample_note *notes, int32_t self)
{
    sample_block &b = block_notes();
    if (threadIdx.x == 0) {
        b.state.n_wanted = sample_set_limit(&b.state, notes, self);
        b.state.key_prefix = 0;
    }
    __syncthreads();
    if (b.state.n_wanted == 0)
        return;
    float tied = b.state.limit.logit;
#pragma unroll 1
    for (int32_t byte = 0; byte < KEY_BYTES; byte++) {
        count_keys(set, byte, [=](candidate token) {
            return token.logit == tied ? ~static_cast<uint32_t>(token.id) : 0;
        });
        merge_counts(&b.note, 1);
    }
    if (threadIdx.x == 0)
        b.state.limit.id = ~b.state.key_prefix + 1;
    __syncthreads();
}

#endif
