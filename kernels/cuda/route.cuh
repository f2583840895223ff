/* OP_ROUTE and OP_MIX.
 *
 * Grid     a block routes 32 tokens, a warp each, and gives every expert a mask of those that chose
 *          it. A routed row's number is then a count of bits. One block does it all in one kernel;
 *          several leave their masks in scratch for route_deal.
 * Scratch  a key for each token and expert, so that a score is made once.
 * Order    a total adds in index order, so equal logits give the CPU's very weights.
 * Twin     cpu/route.c, and run_mix(). */
#ifndef TRELLIS_KERNELS_CUDA_ROUTE_CUH
#define TRELLIS_KERNELS_CUDA_ROUTE_CUH

#include "kernels/cuda/device.cuh"
#include "kernels/route_math.h"

static_assert(ROUTE_TOKENS == WARP && EXPERT_LIMIT <= ROUTE_THREADS, "a bit, and a thread, each");

DEVICE route_notes &notes()
{
    return shared<route_notes>(0);
}

/* An expert's place in a token's order of preference. */
struct preference {
    int32_t key, expert;
};

DEVICE bool comes_after(preference a, preference b)
{
    return a.key < b.key || (a.key == b.key && a.expert > b.expert);
}

/* Collective over a warp. No key is INT32_MIN. */
DEVICE preference next_preferred(const int32_t *keys, int32_t n_keys, preference last)
{
    preference best = {INT32_MIN, EXPERT_LIMIT};
#pragma unroll 4
    for (int32_t e = lane_index(); e < n_keys; e += WARP) {
        preference p = {keys[e], e};
        if (comes_after(p, last) && p.key > best.key)
            best = p;
    }
    int32_t key = __reduce_max_sync(ALL_LANES, best.key);
    return {key, __reduce_min_sync(ALL_LANES, best.key == key ? best.expert : EXPERT_LIMIT)};
}

/* Collective over a warp, of which each lane has an expert: the place of a chosen one among the
 * token's choices. Moves `next` past all of them. */
DEVICE expert_choice *take_choice(expert_choice *&next, bool is_chosen)
{
    uint32_t chosen = __ballot_sync(ALL_LANES, is_chosen);
    expert_choice *mine = next + __popc(chosen & ((1U << lane_index()) - 1));
    next += __popc(chosen);
    return mine;
}

DEVICE expert_choice *choices_of(const routing &r, int32_t token)
{
    return global<expert_choice>(r.choices) + token * r.n_chosen;
}

/* Collective over a warp. */
DEVICE void score_experts(int32_t *keys, const route &op, const float *logits)
{
#pragma unroll 4
    for (int32_t e = lane_index(); e < op.routing.n_experts; e += WARP) {
        float score = route_logit(&op, logits, e);
        if (op.scoring == ROUTE_SIGMOID)
            score = route_sigmoid(score) + (op.bias.addr ? global<float>(op.bias)[e] : 0);
        keys[e] = argmax_key(score);
    }
}

/* Collective over a warp, whose lanes take a group each. */
DEVICE void drop_groups(int32_t *keys, const route &op)
{
    int32_t size = op.routing.n_experts / op.n_groups, *group_keys = keys + op.routing.n_experts;
    __syncwarp();
    for (int32_t g = lane_index(); g < op.n_groups; g += WARP)
        group_keys[g] = route_group_key(keys + g * size, size);
    preference last = {INT32_MAX, -1};
    for (int32_t i = 0; i < op.n_kept_groups; i++)
        last = next_preferred(group_keys, op.n_groups, last);
    for (int32_t g = lane_index(); g < op.n_groups; g += WARP)
        if (comes_after({group_keys[g], g}, last))
            for (int32_t i = 0; i < size; i++)
                keys[g * size + i] = ROUTE_DROPPED;
    __syncwarp();
}

/* Collective over a warp: the sum of every expert's weight. */
DEVICE float total_of_all(const route &op, const float *logits, int32_t top)
{
    float total = 0;
#pragma unroll 1
    for (int32_t e = lane_index(); e - lane_index() < op.routing.n_experts; e += WARP) {
        float weight =
            e < op.routing.n_experts ? route_weight(&op, route_logit(&op, logits, e), top) : 0;
        UNROLL
        for (int32_t lane = 0; lane < WARP; lane++)
            total += __shfl_sync(ALL_LANES, weight, lane);
    }
    return total;
}

/* Collective over a warp. Writes the token's weights, and sets its bit in the masks. Lane i holds
 * the expert that the token likes i-th best. */
DEVICE void choose_experts(const route_args &a, int32_t token)
{
    const route &op = a.op;
    const float *logits = tensor_row(op.logits, token);
    int32_t *keys = global<int32_t>(a.keys) + int64_t{token} * route_key_stride(&op);
    score_experts(keys, op, logits);
    if (route_drops_groups(&op))
        drop_groups(keys, op);

    int32_t n_chosen = op.routing.n_chosen, expert = 0, top = INT32_MIN;
    preference last = {INT32_MAX, -1};
    for (int32_t i = 0; i < n_chosen; i++) {
        last = next_preferred(keys, op.routing.n_experts, last);
        top = max(top, last.key);
        if (i == lane_index()) {
            expert = last.expert;
            atomicOr(&notes().masks[expert], 1U << warp_index());
        }
    }
    bool has_choice = lane_index() < n_chosen;
    float weight = route_weight(&op, route_logit(&op, logits, expert), top), total = 0;
    float factor = op.expert_factors.addr ? global<float>(op.expert_factors)[expert] : 1;
    int32_t place = 0;
    for (int32_t i = 0; i < n_chosen; i++)
        place += __shfl_sync(ALL_LANES, expert, i) < expert;

    if (op.among_chosen)
        for (int32_t i = 0; i < n_chosen; i++)
            total += __shfl_sync(ALL_LANES, weight,
                                 __ffs(__ballot_sync(ALL_LANES, has_choice && place == i)) - 1);
    else if (op.scoring == ROUTE_SOFTMAX)
        total = total_of_all(op, logits, top);
    if (has_choice)
        choices_of(op.routing, token)[place].weight = route_finish(&op, weight, total, factor);
}

/* Collective over a block, whose masks are noted. The thread's expert has n_rows rows, of which
 * earlier blocks have n_earlier. */
DEVICE void deal_rows(const routing &r, int32_t n_tokens, int32_t n_rows, int32_t n_earlier)
{
    int32_t expert = threadIdx.x, lane = lane_index(), end = warp_running_sum(n_rows);
    if (lane == WARP - 1)
        notes().warp_rows[warp_index()] = end;
    __syncthreads();
    end += __reduce_add_sync(ALL_LANES, lane < warp_index() ? notes().warp_rows[lane] : 0);
    notes().first_rows[expert] = end - n_rows + n_earlier;
    if (blockIdx.x == 0 && expert < r.n_experts)
        global<int32_t>(r.starts)[expert + 1] = end;
    if (blockIdx.x == 0 && expert == 0)
        global<int32_t>(r.starts)[0] = 0;
    __syncthreads();

    int32_t token = blockIdx.x * ROUTE_TOKENS + warp_index();
    if (token >= n_tokens)
        return;
    expert_choice *next = choices_of(r, token);
    uint32_t bit = 1U << warp_index();
    for (int32_t first = 0; first < r.n_experts; first += WARP) {
        uint32_t mask = notes().masks[first + lane];
        expert_choice *choice = take_choice(next, mask & bit);
        int32_t row = notes().first_rows[first + lane] + __popc(mask & (bit - 1));
        if (mask & bit) {
            choice->row = row;
            global<int32_t>(r.tokens)[row] = token;
        }
    }
}

KERNEL(ROUTE_THREADS) route_choose(const route_args a)
{
    await_earlier_kernels();
    int32_t n_tokens = count_rows(a.rows), token = blockIdx.x * ROUTE_TOKENS + warp_index();
    int32_t expert = threadIdx.x, n_experts = a.op.routing.n_experts;
    notes().masks[expert] = 0;
    __syncthreads();
    if (token < n_tokens)
        choose_experts(a, token);
    __syncthreads();
    uint32_t mask = notes().masks[expert];
    if (gridDim.x == 1)
        deal_rows(a.op.routing, n_tokens, __popc(mask), 0);
    else if (expert < n_experts)
        global<uint32_t>(a.masks)[blockIdx.x * n_experts + expert] = mask;
}

KERNEL(ROUTE_THREADS) route_deal(const route_args a)
{
    await_earlier_kernels();
    int32_t expert = threadIdx.x, n_experts = a.op.routing.n_experts, n_rows = 0, n_earlier = 0;
    uint32_t own = 0;
    if (expert < n_experts) {
#pragma unroll 16
        for (uint32_t block = 0; block < gridDim.x; block++) {
            uint32_t mask = global<uint32_t>(a.masks)[block * n_experts + expert];
            n_rows += __popc(mask);
            n_earlier += block < blockIdx.x ? __popc(mask) : 0;
            own = block == blockIdx.x ? mask : own;
        }
    }
    notes().masks[expert] = own;
    deal_rows(a.op.routing, count_rows(a.rows), n_rows, n_earlier);
}

/* The grid is (tokens, runs of columns). A lane holds a choice, so that no row waits for another.
 */
KERNEL(MIX_THREADS) mix_rows(const mix_args a)
{
    static_assert(CHOSEN_LIMIT <= WARP, "a lane for each choice");
    await_earlier_kernels();
    int32_t token = blockIdx.x, n_chosen = a.op.routing.n_chosen;
    if (token >= count_rows(a.rows))
        return;
    expert_choice held = choices_of(a.op.routing, token)[min(lane_index(), n_chosen - 1)];
    int32_t first = blockIdx.y * MIX_THREADS * MIX_HELD + threadIdx.x;
    auto has = [&](int32_t c) { return first + c * MIX_THREADS < a.op.n_columns; };
    float *out = tensor_row(a.op.out, token) + first, residuals[MIX_HELD], sums[MIX_HELD] = {};
    UNROLL
    for (int32_t c = 0; c < MIX_HELD; c++)
        residuals[c] = has(c) && !a.op.stores ? out[c * MIX_THREADS] : 0;
#pragma unroll 4
    for (int32_t i = 0; i < n_chosen; i++) {
        const float *row = tensor_row(a.op.in, __shfl_sync(ALL_LANES, held.row, i)) + first;
        float weight = __shfl_sync(ALL_LANES, held.weight, i);
        UNROLL
        for (int32_t c = 0; c < MIX_HELD; c++)
            sums[c] = fmaf(weight, has(c) ? row[c * MIX_THREADS] : 0, sums[c]);
    }
    UNROLL
    for (int32_t c = 0; c < MIX_HELD; c++)
        if (has(c))
            out[c * MIX_THREADS] = residuals[c] + sums[c];
}

#endif
