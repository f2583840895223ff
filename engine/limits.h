/* The sizes for which an engine is built. Each command asks for what its own work needs. */
#ifndef TRELLIS_ENGINE_LIMITS_H
#define TRELLIS_ENGINE_LIMITS_H

#include <stdint.h>

#include "kernels/sample.h"
#include "kv/pages.h"
#include "model/decoder.h"

struct limits {
    int32_t max_positions; /* of one sequence */
    int32_t max_seqs;      /* running at once */
    int32_t max_tokens;    /* in one step */
    bool prompt_logits;    /* whether any sequence wants logits for its prompt */
    bool whole_logits;     /* whether any wants the logits themselves, and not only scores */

    /* The cache is made for max_seqs of the longest sequences. If memory is short, worker_open()
     * lowers max_pages, and sequences then wait or give up their pages, unless seqs_hold_pages is
     * set. */
    int32_t max_pages;     /* 0 for no limit */
    int32_t max_gpu_pages; /* if not 0, replaces max_pages on GPUs, whose memory is all ours */
    bool seqs_hold_pages;
    bool caches_prefixes;

    bool overlaps_steps; /* a step is launched before the one before it has been collected */
    bool drafts_ngrams, has_draft_model;
    int32_t draft_length; /* 0 to follow acceptance and load */
};

static inline int64_t limits_pages(const struct limits *limits)
{
    int64_t n_wanted = (int64_t)limits->max_seqs * pages_for(limits->max_positions);
    return limits->max_pages > 0 ? min_i64(n_wanted, limits->max_pages) : n_wanted;
}

/* The smallest cache with which the work can be done. */
static inline int32_t limits_fewest_pages(const struct limits *limits)
{
    return (limits->seqs_hold_pages ? limits->max_seqs : 1) * pages_for(limits->max_positions);
}

/* A step lists a shared page once for each of its sequences, up to this many times the cache.
 * A GPU's attention scratch grows with that list, and sequences past it wait for the next step. */
enum { MOST_SHARING = 16 };

/* A sequence's drafts in a step, and those that a step has room for when all sequences run. */
enum { MAX_DRAFTS = MAX_PENDING - 1, MAX_STEP_DRAFTS = 192 };

/* A row of logits is far larger than a row of anything else, so a step has room to score only this
 * share of its most tokens, within these bounds. */
enum { SCORED_DIVISOR = 4, FEWEST_SCORED = 128, MOST_SCORED = 512 };

/* A GPU takes each draft as a sequence that shares its pages. */
static inline struct step limits_largest_step(const struct limits *limits)
{
    bool drafts = limits->drafts_ngrams || limits->has_draft_model;
    int64_t n_drafts =
        drafts ? min_i64((int64_t)limits->max_seqs * MAX_DRAFTS, MAX_STEP_DRAFTS) : 0;
    int32_t n_seqs = (int32_t)min_i64(limits->max_seqs + n_drafts, limits->max_tokens);
    int32_t n_scored = min_i32(max_i32(FEWEST_SCORED, limits->max_tokens / SCORED_DIVISOR),
                               min_i32(limits->max_tokens, MOST_SCORED));
    int64_t n_pages = (int64_t)n_seqs * pages_for(limits->max_positions);
    int64_t sharing = limits->caches_prefixes || drafts ? MOST_SHARING : 1;
    return (struct step){n_seqs, limits->max_tokens,
                         max_i32(n_seqs, limits->prompt_logits ? n_scored : 0),
                         (int32_t)min_i64(min_i64(n_pages, INT32_MAX / PAGE_TOKENS),
                                          limits_pages(limits) * sharing)};
}

static inline struct decoder_limits limits_of_decoder(const struct limits *limits)
{
    return (struct decoder_limits){limits_largest_step(limits), limits->max_positions,
                                   min_i32(limits->max_seqs, limits->max_tokens),
                                   limits->whole_logits};
}

#endif
