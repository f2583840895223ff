/* One sequence, as the scheduler sees it. */
#ifndef TRELLIS_ENGINE_SEQUENCE_H
#define TRELLIS_ENGINE_SEQUENCE_H

#include <stdint.h>
#include <sys/queue.h>

#include "base/buffer.h"
#include "engine/limits.h"
#include "kv/window_pages.h"

/* The caller fills in the fields above `pages`. */
struct sequence {
    struct id_list tokens; /* the prompt, then each token as it is chosen */
    int32_t n_scheduled;   /* positions that are in the cache, or on their way */
    int32_t first_output;  /* logits are wanted from this position on; raised as they come */
    bool is_stopped;       /* it goes into no further step */
    bool takes_no_guess;   /* neither drafts nor a placeholder */
    struct digest scope;   /* pages are shared only within one */

    /* Before position n_scored, logits are wanted only to score the next token, with n_top of the
     * likeliest. A shared page that has such scores will do instead. */
    int32_t n_scored, n_top;

    int32_t max_length;  /* the most tokens that it may come to have; no guess goes beyond */
    int32_t n_words;     /* that the sampler's lists for it take, at most */
    int32_t n_row_words; /* that each of its rows that chooses a token takes as well */

    /* The caller's guesses at the next tokens, for a sequence that lacks only its last token and
     * has no step in flight. A step takes those that fit, and drops the rest. */
    int32_t drafts[MAX_DRAFTS], n_drafts;

    struct id_list pages;       /* in the layers that keep every position */
    struct window_pages window; /* in the others, up to the same index */
    int32_t n_listed;           /* of its pages */
    int32_t n_drafted;          /* positions that are in the draft model's cache */
    int32_t last_row;           /* its last output in its latest step */
    bool is_running, is_aside;
    int32_t n_in_flight;  /* steps */
    int32_t first_scored; /* first_output when it last started */
    int32_t n_reused;     /* positions found in shared pages, until it was first preempted */
    bool was_preempted;
    TAILQ_ENTRY(sequence) queue;
};

#endif
