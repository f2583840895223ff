/* The sizes for which an engine is built. Each command asks for what its own work needs. */
#ifndef TRELLIS_ENGINE_LIMITS_H
#define TRELLIS_ENGINE_LIMITS_H

#include <stdint.h>

#include "kernels/sample.h"
#include "kv/format.h"
#include "kv/window_pages.h"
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
    int32_t draft_length;  /* 0 to follow acceptance and load */
    int32_t max_in_flight; /* steps */

    /* Layers with a sliding window have a pool of their own, and max_pages is for the others.
     * worker_set_limits() sets the first two, or leaves them 0 with keeps_all_pages. */
    int32_t window;
    int32_t window_share;     /* those layers' part of a token's bytes, out of WHOLE_SHARE */
    int32_t max_window_pages; /* 0 for no limit */
    bool keeps_all_pages;
    bool fills_memory; /* their prefix cache also gets the memory that nothing else can use */
    int64_t draft_token_bytes; /* a draft model's cache lies in the pages of the full layers */
};

enum { WHOLE_SHARE = 1024 };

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

/* The window pages that sequences can hold while steps feed them. Each has a page more than a
 * window for its guesses, and one that holds its pages also has the window to go back to. */
static inline int64_t limits_busy_window_pages(const struct limits *limits, int32_t n_seqs,
                                               int32_t n_steps)
{
    int64_t n_each = (limits->seqs_hold_pages ? 2 : 1) * window_span(limits->window) + 1;
    return n_seqs * n_each + (int64_t)n_steps * pages_for(limits->max_tokens);
}

/* The prefix cache gets room for a window for each sequence, and for at least this many. It gets a
 * quarter as many bytes as the full layers have if that is more. */
enum { FEWEST_CACHED_WINDOWS = 16, CACHED_WINDOWS_DIVISOR = 4 };

static inline int64_t limits_window_pages(const struct limits *limits)
{
    if (limits->window == 0)
        return 0;
    int64_t n_full = limits_pages(limits), share = limits->window_share;
    int64_t n = limits_busy_window_pages(limits, limits->max_seqs, limits->max_in_flight);
    if (limits->caches_prefixes && limits->fills_memory)
        n = n_full;
    else if (limits->caches_prefixes)
        n += max_i64((int64_t)max_i32(limits->max_seqs, FEWEST_CACHED_WINDOWS) *
                         window_span(limits->window),
                     n_full * (WHOLE_SHARE - share) / (CACHED_WINDOWS_DIVISOR * share));
    return min_i64(min_i64(n, n_full),
                   limits->max_window_pages > 0 ? limits->max_window_pages : INT32_MAX);
}

static inline int64_t limits_fewest_window_pages(const struct limits *limits)
{
    return limits->seqs_hold_pages ? limits_window_pages(limits)
                                   : limits_busy_window_pages(limits, 1, 1);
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
    n_pages = min_i64(min_i64(n_pages, INT32_MAX / PAGE_TOKENS), limits_pages(limits) * sharing);
    int64_t n_window_pages = limits->window ? limits_busy_window_pages(limits, n_seqs, 1) : 0;
    return (struct step){n_seqs, limits->max_tokens,
                         max_i32(n_seqs, limits->prompt_logits ? n_scored : 0), (int32_t)n_pages,
                         .n_window_pages = (int32_t)min_i64(n_window_pages, n_pages)};
}

static inline struct decoder_limits limits_of_decoder(const struct limits *limits)
{
    return (struct decoder_limits){limits_largest_step(limits), limits->max_positions,
                                   min_i32(limits->max_seqs, limits->max_tokens),
                                   limits->whole_logits};
}

#endif
