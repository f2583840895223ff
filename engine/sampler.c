#include "engine/sampler.h"

#include <math.h>
#include <stdlib.h>

#include "base/random.h"
#include "base/range.h"

double logits_logprob(const struct logits *logits, int32_t id)
{
    float max = logits->values[logits->best];
    double total = 0;
    for (int32_t i = 0; i < logits->n; i++)
        total += expf(logits->values[i] - max);
    return (double)logits->values[id] - max - log(total);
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

int32_t logits_sample(const struct logits *logits, const struct sampling *sampling,
                      int32_t position, struct candidate *scratch)
{
    if (sampling->temperature == 0)
        return logits->best;
    int32_t n = logits->n;
    double max = logits->values[logits->best];
    for (int32_t i = 0; i < n; i++)
        scratch[i] =
            (struct candidate){expf((float)((logits->values[i] - max) / sampling->temperature)), i};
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
