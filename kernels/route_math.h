/* The arithmetic of OP_ROUTE, which both back ends share so that they choose the same experts. */
#ifndef TRELLIS_KERNELS_ROUTE_MATH_H
#define TRELLIS_KERNELS_ROUTE_MATH_H

#include "kernels/exp2.h"
#include "kernels/op.h"

/* The key of an expert whose group is not kept. It is below that of every score. */
enum { ROUTE_DROPPED = -ARGMAX_NOT_FINITE };

SHARED_INLINE bool route_drops_groups(const struct route *op)
{
    return op->n_kept_groups > 0 && op->n_kept_groups < op->n_groups;
}

SHARED_INLINE float route_logit(const struct route *op, const float *row, int32_t expert)
{
    int32_t part = (int32_t)round_up(op->routing.n_experts, TILE_ROWS);
    return op->n_parts > 1 ? row[expert] + row[part + expert] + row[2 * part + expert]
                           : row[expert];
}

/* NaN for a logit that is not finite. */
SHARED_INLINE float route_sigmoid(float logit)
{
    float power = exp2_within_limit(held_within(logit * -LOG2_E, EXP2_LIMIT));
    return 1 / (1 + power) + logit * 0;
}

/* The inverse of argmax_key(), but for the signs of zero and of what is not finite. */
SHARED_INLINE float route_score_of(int32_t key)
{
    return key < 0 ? -f32_from_bits((uint32_t)-key) : f32_from_bits((uint32_t)key);
}

/* The key of the sum of a group's two largest scores. */
SHARED_INLINE int32_t route_group_key(const int32_t *keys, int32_t n)
{
    int32_t first = ROUTE_DROPPED, second = ROUTE_DROPPED;
    for (int32_t i = 0; i < n; i++) {
        second = max_i32(second, min_i32(first, keys[i]));
        first = max_i32(first, keys[i]);
    }
    return argmax_key(route_score_of(first) + route_score_of(second));
}

/* A weight before it is normalised. `top` is the largest key of the token. */
SHARED_INLINE float route_weight(const struct route *op, float logit, int32_t top)
{
    float best = route_score_of(top);
    float weight =
        op->scoring == ROUTE_SIGMOID ? route_sigmoid(logit) : softmax_weight(logit, best, LOG2_E);
    return weight + best * 0;
}

/* Processors differ in the sign of the NaN that they make, so it is cleared. No weight is negative
 * before its factor. */
SHARED_INLINE float route_finish(const struct route *op, float weight, float total,
                                 float expert_factor)
{
    bool normalises = op->among_chosen || op->scoring == ROUTE_SOFTMAX;
    float share = f32_from_bits(f32_size_bits(normalises ? weight / total : weight));
    return share * (op->factor != 0 ? op->factor : 1) * expert_factor;
}

#endif
