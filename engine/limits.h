/* The sizes for which an engine is built. Each command asks for what its own work needs. */
#ifndef TRELLIS_ENGINE_LIMITS_H
#define TRELLIS_ENGINE_LIMITS_H

#include <stdint.h>

#include "kernels/step.h"
#include "kv/pages.h"

struct limits {
    int32_t max_positions; /* of one sequence */
    int32_t max_seqs;      /* running at once; the cache holds this many of the longest */
    int32_t max_tokens;    /* in one step */
    bool prompt_logits;    /* whether any sequence wants logits for its prompt */
};

static inline int64_t limits_pages(const struct limits *limits)
{
    return (int64_t)limits->max_seqs * pages_for(limits->max_positions);
}

static inline struct step limits_largest_step(const struct limits *limits)
{
    int32_t n_seqs = min_i32(limits->max_seqs, limits->max_tokens);
    return (struct step){n_seqs, limits->max_tokens,
                         limits->prompt_logits ? limits->max_tokens : n_seqs,
                         n_seqs * pages_for(limits->max_positions)};
}

#endif
