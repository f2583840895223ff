/* It shares only the hash with the kernels, and takes its functions from the C library. */
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "kernels/sample_math.h"
#include "tests/conformance/sample.h"

static int compare_tokens(const void *a, const void *b)
{
    const struct ranked_token *x = a, *y = b;
    return x->logit != y->logit ? (x->logit < y->logit ? 1 : -1) : x->id - y->id;
}

void sample_formula_sort(struct ranked_token *out, const struct sample_problem *p)
{
    for (int32_t id = 0; id < p->n_tokens; id++)
        out[id] = (struct ranked_token){p->logits[id], id};
    qsort(out, (size_t)p->n_tokens, sizeof *out, compare_tokens);
}

/* Minus infinity for a banned token. Each edit rounds to f32, which decides what ties. */
static double edited_logit(const struct sample_problem *p, int32_t id)
{
    const struct sample_row *row = p->row;
    const struct token_edit *edits = (const struct token_edit *)&p->words[row->first_edit];
    float logit = p->logits[id];
    bool is_seen = false;
    int32_t n_output = 0;
    for (int32_t i = 0; i < row->n_edits; i++)
        if (edits[i].id == id) {
            logit += edits[i].bias;
            is_seen = edits[i].count > 0;
            n_output = edits[i].count - is_seen;
        }
    for (int32_t i = 0; i < row->n_pending; i++)
        n_output += token_resolve(p->words[row->first_pending + i], p->earlier_ids) == id;
    if (isinf(logit) ||
        (row->first_mask >= 0 && !((uint32_t)p->words[row->first_mask + id / 32] >> id % 32 & 1)))
        return -INFINITY;
    if (is_seen || n_output > 0)
        logit = logit > 0 ? logit / row->repetition : logit * row->repetition;
    if (n_output > 0)
        logit -= row->presence + row->frequency * (float)n_output;
    return fmaxf(fminf(logit, FLT_MAX), -FLT_MAX);
}

static double weight_of(const struct ranked_token *sorted, int32_t i, const struct sample_row *row)
{
    return exp2((sorted[i].logit - sorted[0].logit) * row->sharpness);
}

int32_t sample_formula_cut(struct ranked_token *out, const struct sample_problem *p)
{
    const struct sample_row *row = p->row;
    for (int32_t id = 0; id < p->n_tokens; id++)
        out[id] = (struct ranked_token){edited_logit(p, id), id};
    qsort(out, (size_t)p->n_tokens, sizeof *out, compare_tokens);

    int32_t n = row->sharpness == 0 ? 1 : row->top_k > 0 ? row->top_k : p->n_tokens, n_left = 1;
    while (n > 1 && isinf(out[n - 1].logit))
        n--;
    double total = 0, before = 1;
    for (int32_t i = 0; i < n; i++)
        total += weight_of(out, i, row);
    while (n_left < n && (row->top_p == 1 || before < row->top_p * total) &&
           weight_of(out, n_left, row) >= row->min_p)
        before += weight_of(out, n_left++, row);
    return n_left;
}

int32_t sample_formula_draw(const struct ranked_token *left, int32_t n,
                            const struct sample_row *row)
{
    int32_t winner = 0;
    double best = -INFINITY;
    for (int32_t i = 0; i < n; i++) {
        double uniform = ldexp((double)noise_of(noise_stream(row), left[i].id) + 0.5, -64);
        double score = (left[i].logit - left[0].logit) * row->sharpness - log2(-log1p(-uniform));
        if (score > best) {
            best = score;
            winner = i;
        }
    }
    return left[winner].id;
}
