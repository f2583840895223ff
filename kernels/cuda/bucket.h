/* Which steps share a graph. The answer depends only on a step's counts and on the largest step, so
 * every rank of every stage finds the same, and their messages have the same sizes. */
#ifndef TRELLIS_KERNELS_CUDA_BUCKET_H
#define TRELLIS_KERNELS_CUDA_BUCKET_H

#include <string.h>

#include "base/kv_stream.h"
#include "base/range.h"
#include "kernels/sample.h"

enum { FEWEST_BUCKET_PAGES = 64 };

/* 0, 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on: under a third of a bucket's rows are idle. */
static inline int64_t bucket_rows(int32_t n)
{
    int64_t unit = 1;
    while (4 * unit < n)
        unit *= 2;
    return round_up(n, unit);
}

/* Spare pages cost only idle blocks, and a growing sequence should seldom stop for a capture. */
static inline int64_t bucket_pages(int32_t n)
{
    int64_t bound = FEWEST_BUCKET_PAGES;
    while (bound < n)
        bound *= 4;
    return bound;
}

/* The counts for which a decoding step's graph is made: at least its own, and at most `largest`. */
static inline struct step bucket_of(const struct step *step, const struct step *largest)
{
    int32_t n_seqs =
        (int32_t)min_i64(bucket_rows(step->n_seqs), min_i32(largest->n_seqs, largest->n_tokens));
    int64_t n_outputs = step->n_outputs == 0 || n_seqs == 0 ? bucket_rows(step->n_outputs) : n_seqs;
    return (struct step){n_seqs, n_seqs, (int32_t)min_i64(n_outputs, largest->n_outputs),
                         (int32_t)min_i64(bucket_pages(step->n_pages), largest->n_pages)};
}

/* Rewrites a step that checks drafts as a decoding step, in which each token is a sequence with its
 * own copy of the page list. It then runs as a graph, and its attention is divided by segments.
 * False, with nothing written, for any other step and for one that would outgrow `largest`. */
static inline bool bucket_split_step(struct step *out, const struct step *step,
                                     const struct step *largest)
{
    const struct step_seq *seqs = step_seqs(step);
    if (step_decodes(step) || step->n_tokens > largest->n_seqs)
        return false;
    int64_t n_pages = 0;
    for (const struct step_seq *seq = seqs; seq < seqs + step->n_seqs; seq++) {
        if (seq->first_position == 0 || seq->n_tokens > MAX_PENDING)
            return false;
        for (int32_t i = 0; i < seq->n_tokens; i++)
            n_pages += (seq->first_position + i) / PAGE_TOKENS + 1;
    }
    if (n_pages > largest->n_pages)
        return false;

    *out = (struct step){step->n_tokens, step->n_tokens, step->n_outputs, (int32_t)n_pages};
    memcpy(step_tokens(out), step_tokens(step),
           (size_t)(step->n_tokens + step->n_outputs) * sizeof(int32_t));
    int32_t token = 0, page = 0;
    for (const struct step_seq *seq = seqs; seq < seqs + step->n_seqs; seq++) {
        for (int32_t i = 0; i < seq->n_tokens; i++, token++) {
            int32_t position = seq->first_position + i, n = position / PAGE_TOKENS + 1;
            step_seqs(out)[token] = (struct step_seq){token, 1, position, page};
            memcpy(step_pages(out) + page, step_pages(step) + seq->first_page,
                   (size_t)n * sizeof(int32_t));
            page += n;
        }
    }
    return true;
}

#endif
