#include "engine/sampler.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "base/range.h"
#include "base/series.h"
#include "kernels/exp2.h"

/* 2^x for x <= 0, and 0 below the limit. It has no branch and no fused product, so that it
 * vectorises on any processor, to the same bits. */
static inline float weight_of(float x)
{
    const float terms[] = EXP2_TERMS;
    uint32_t is_within = f32_size_bits(x) <= f32_bits(EXP2_LIMIT);
    x = f32_from_bits(pick_bits((int)is_within, f32_bits(x), 0));
    float rounded = x + EXP2_ROUNDER, fraction = x - (rounded - EXP2_ROUNDER), p = terms[0];
    for (int i = 1; i < 6; i++)
        p = p * fraction + terms[i];
    return p * f32_from_bits(pick_bits((int)is_within, f32_bits(rounded) << 23, 0));
}

static double log_of_total(const struct logits *logits)
{
    enum { RUN = 256, N_CHAINS = 8 };
    float max = logits->values[logits->best];
    double totals[N_CHAINS] = {0}, total = 0;
    for (int32_t first = 0; first < logits->n; first += RUN) {
        float weights[RUN] = {0};
        int32_t n = min_i32(logits->n - first, RUN);
        for (int32_t i = 0; i < n; i++)
            weights[i] = weight_of((logits->values[first + i] - max) * LOG2_E);
        for (int32_t i = 0; i < RUN; i += N_CHAINS)
            for (int32_t chain = 0; chain < N_CHAINS; chain++)
                totals[chain] += weights[i + chain];
    }
    for (int32_t chain = 0; chain < N_CHAINS; chain++)
        total += totals[chain];
    return max + (total > 1 ? series_log(total) : 0);
}

double logits_logprob(const struct logits *logits, int32_t id)
{
    return logits->values[id] - log_of_total(logits);
}

void logits_score(struct scores *out, const struct logits *logits, int32_t id, int32_t n_top)
{
    const float *values = logits->values;
    int32_t top[MAX_TOP_SCORES + 1] = {logits->best}, n = 0;
    n_top = min_i32(n_top, logits->n);
    for (int32_t i = 0; n_top > 1 && i < logits->n; i++) {
        int32_t at = n;
        for (; at > 0 && values[top[at - 1]] < values[i]; at--)
            top[at] = top[at - 1];
        top[at] = i;
        n = min_i32(n + 1, n_top);
    }
    double log_total = log_of_total(logits);
    *out = (struct scores){values[id] - log_total, n_top};
    for (int32_t i = 0; i < n_top; i++) {
        out->top_ids[i] = top[i];
        out->top_logprobs[i] = values[top[i]] - log_total;
    }
}

struct logits logits_adjust(float *room, int32_t *counts, const struct logits *logits,
                            const struct sampling *sampling, const struct id_list *tokens,
                            int32_t n_prompt)
{
    memcpy(room, logits->values, (size_t)logits->n * sizeof *room);
    for (int32_t i = 0; i < sampling->n_biases; i++)
        room[sampling->biases[i].id] += sampling->biases[i].bias;

    /* A count is 1 for a token seen at all, plus its times in the output. */
    for (int32_t i = 0; i < tokens->n; i++)
        counts[tokens->ids[i]] = max_i32(counts[tokens->ids[i]], 1) + (i >= n_prompt);
    float repetition = sampling->repetition_penalty != 0 ? sampling->repetition_penalty : 1;
    for (int32_t i = 0; i < tokens->n; i++) {
        int32_t id = tokens->ids[i], n_output = counts[id] - 1;
        if (n_output >= 0)
            room[id] = room[id] > 0 ? room[id] / repetition : room[id] * repetition;
        if (n_output > 0)
            room[id] -= sampling->presence_penalty + sampling->frequency_penalty * (float)n_output;
        room[id] = fmaxf(fminf(room[id], FLT_MAX), -FLT_MAX);
        counts[id] = 0;
    }

    for (int32_t i = 0; i < sampling->n_bans; i++)
        if (tokens->n - n_prompt < sampling->bans[i].n_tokens)
            room[sampling->bans[i].id] = -FLT_MAX;

    struct logits adjusted = {room, logits->n, 0};
    for (int32_t i = 1; i < logits->n; i++)
        adjusted.best = room[i] > room[adjusted.best] ? i : adjusted.best;
    return adjusted;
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
    if (sampling->temperature == 0 || sampling->top_p == 0)
        return logits->best;
    int32_t n = logits->n;
    const float *values = logits->values;
    float max = values[logits->best],
          sharpness = (float)fmin(LOG2_E / sampling->temperature, FLT_MAX);
    for (int32_t i = 0; i < n; i++)
        scratch[i] = (struct candidate){weight_of((values[i] - max) * sharpness), i};
    if (sampling->top_k > 0 && sampling->top_k < n)
        n = sort_likeliest(scratch, n, sampling->top_k, INFINITY);
    if (sampling->top_p < 1) {
        double wanted = sampling->top_p * total_weight(scratch, n);
        n = sort_likeliest(scratch, n, n, wanted);
        n = count_to_pass(scratch, n, nextafter(wanted, 0));
    }
    for (int32_t i = 0; sampling->min_p > 0 && i < n; i++)
        scratch[i].weight = scratch[i].weight < sampling->min_p ? 0 : scratch[i].weight;
    double point = random_unit(sampling->seed, (uint64_t)position) * total_weight(scratch, n);
    return scratch[count_to_pass(scratch, n, point) - 1].id;
}
