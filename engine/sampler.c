#include "engine/sampler.h"

#include <math.h>
#include <stdlib.h>

#include "base/number.h"
#include "base/random.h"
#include "base/range.h"

bool logits_are_finite(const float *logits, int32_t n)
{
    uint32_t any_infinite = 0;
    for (int32_t i = 0; i < n; i++)
        any_infinite |= (f32_bits(logits[i]) & 0x7F800000) == 0x7F800000;
    return !any_infinite;
}

/* An integer that orders as the float does, with -0 equal to 0; a maximum of these vectorises. */
static int32_t order_key(float x)
{
    int32_t size = (int32_t)(f32_bits(x) & 0x7FFFFFFF), sign = -(int32_t)(f32_bits(x) >> 31);
    return (size ^ sign) - sign;
}

static int32_t most_likely(const float *logits, int32_t n)
{
    enum { RUN = 256 };
    int32_t best = INT32_MIN, id = 0;
    for (int32_t first = 0; first < n; first += RUN) {
        int32_t largest = INT32_MIN;
        for (int32_t i = first; i < min_i32(first + RUN, n); i++)
            largest = max_i32(largest, order_key(logits[i]));
        if (largest > best) {
            best = largest;
            id = first;
        }
    }
    while (order_key(logits[id]) != best)
        id++;
    return id;
}

double logits_logprob(const float *logits, int32_t n, int32_t id)
{
    float max = logits[most_likely(logits, n)];
    double total = 0;
    for (int32_t i = 0; i < n; i++)
        total += expf(logits[i] - max);
    return (double)logits[id] - max - log(total);
}

static int compare_candidates(const void *a, const void *b)
{
    const struct candidate *x = a, *y = b;
    return x->weight != y->weight ? (x->weight < y->weight ? 1 : -1) : x->id - y->id;
}

static double total_weight(const struct candidate *c, int32_t n)
{
    double total = 0;
    for (int32_t i = 0; i < n; i++)
        total += c[i].weight;
    return total;
}

/* Sorts to the front, likeliest first, enough candidates to hold `count` of them or `weight` in
 * all. Lowering a bar in stages spares sorting the whole vocabulary. */
static int32_t sort_likeliest(struct candidate *c, int32_t n, int32_t count, double weight)
{
    int32_t n_front = 0;
    for (int shift = 4; n_front < count && total_weight(c, n_front) < weight; shift += 4) {
        float bar = ldexpf(1, -shift);
        for (int32_t i = n_front; i < n; i++) {
            struct candidate here = c[i];
            if (here.weight >= bar) {
                c[i] = c[n_front];
                c[n_front++] = here;
            }
        }
    }
    qsort(c, (size_t)n_front, sizeof *c, compare_candidates);
    return min_i32(n_front, count);
}

/* How many of the first candidates it takes to pass `weight`; all n if they never do. */
static int32_t count_to_pass(const struct candidate *c, int32_t n, double weight)
{
    int32_t count = 0;
    for (double sum = 0; count < n && sum <= weight; count++)
        sum += c[count].weight;
    return count;
}

int32_t logits_sample(const float *logits, int32_t n, const struct sampling *sampling,
                      int32_t position, struct candidate *scratch)
{
    int32_t best = most_likely(logits, n);
    if (sampling->temperature == 0)
        return best;
    for (int32_t i = 0; i < n; i++) {
        float exponent = (float)(((double)logits[i] - logits[best]) / sampling->temperature);
        scratch[i] = (struct candidate){expf(exponent), i};
    }
    if (sampling->top_k > 0 && sampling->top_k < n)
        n = sort_likeliest(scratch, n, sampling->top_k, INFINITY);
    if (sampling->top_p < 1) {
        double wanted = sampling->top_p * total_weight(scratch, n);
        n = sort_likeliest(scratch, n, n, wanted);
        n = count_to_pass(scratch, n, nextafter(wanted, 0));
    }
    double point = random_unit(sampling->seed, (uint64_t)position) * total_weight(scratch, n);
    return scratch[count_to_pass(scratch, n, point) - 1].id;
}
