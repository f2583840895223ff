/* One sequence of work for the engine: a prompt, how to go on from it, and where results go. */
#ifndef TRELLIS_ENGINE_REQUEST_H
#define TRELLIS_ENGINE_REQUEST_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "engine/constraint.h"
#include "engine/ngrams.h"
#include "engine/sampler.h"
#include "engine/scheduler.h"

#define NOT_FINITE_CAUSES                                                                          \
    "the weights are damaged, or an f16 cache overflowed (try --kv-cache-dtype bf16), or on a "    \
    "GPU the input of f16 weights did (try --quantization int8)"

enum finish_reason {
    FINISH_NOT_YET,
    FINISH_STOP,     /* at a stop token, which is no part of the text */
    FINISH_COMPLETE, /* its grammar allows nothing more */
    FINISH_LENGTH,
    FINISH_CANCELLED,
    FINISH_NOT_FINITE, /* its logits held NaN; without on_finish, that ends the run instead */
    FINISH_GRAMMAR_FAILED,
};

/* Counts of drafts, in which older ones fade. */
struct acceptance {
    float n_tried, n_held;
};

/* What speculation keeps for one request. */
struct drafting {
    struct ngrams ngrams;
    struct acceptance acceptance; /* of the draft model */
    int32_t n_from_model;         /* the sequence's latest drafts, if the draft model made them */
};

/* The caller fills in the fields above `finish`, and zeroes the rest. A callback that fails ends
 * the run with its error. */
struct request {
    const int32_t *prompt;
    int32_t n_prompt;
    int32_t max_tokens; /* 0 only scores the prompt */
    struct sampling sampling;
    const struct id_list *stop_ids; /* may be NULL */
    struct grammar_source grammar;  /* to follow if it has a text, which is read only on adding */
    struct digest scope;            /* it shares prefixes only with requests of the same scope */
    bool streams;                   /* someone waits for each token, so steps are kept short */

    /* If set, called with the whole logits of every position that is fed to the model, in order.
     * With skips_prompt_logits, the prompt's last position is the first. It needs
     * limits.whole_logits. */
    bool (*on_logits)(struct request *r, int32_t position, const float *logits, struct error *err);
    bool skips_prompt_logits;

    /* If set, called in order for each of the prompt's tokens from the second, before any is
     * chosen. Unlike on_logits, it lets the request use cached prefixes. Both callbacks need
     * limits.prompt_logits to see the prompt. */
    void (*on_prompt_token)(struct request *r, int32_t index, const struct scores *scores);

    /* If set, called for each token chosen, once it is the last of sequence.tokens. `scores` is
     * NULL without wants_scores. `finish` is set for the last token; the callback may set it. */
    bool (*on_token)(struct request *r, int32_t id, const struct scores *scores, struct error *err);
    bool wants_scores;
    int32_t n_top; /* for the scores of both callbacks: at most MAX_TOP_SCORES */

    /* If set, called once the engine has let go of the request, which it may then close. It may add
     * or cancel requests, as may every callback. */
    void (*on_finish)(struct request *r);
    void *context;

    /* Keeps the cache after finishing, for engine_repeat(). */
    bool holds_cache;

    enum finish_reason finish;
    struct error *grammar_failure; /* with FINISH_GRAMMAR_FAILED; owned */
    struct sequence sequence;      /* callers may read only its `tokens` and `n_reused` */
    struct sampler sampler;
    struct drafting drafting;
    struct constraint constraint;
};

static inline struct request *request_of(struct sequence *seq)
{
    return (struct request *)((char *)seq - offsetof(struct request, sequence));
}

static inline bool request_sees_prompt(const struct request *r)
{
    return r->on_prompt_token || (r->on_logits && !r->skips_prompt_logits);
}

/* Makes it unfinished, with its prompt as its only tokens. */
void request_begin(struct request *r);
void request_keep_grammar_failure(struct request *r, const struct error *failure);

/* Frees what is only needed while the request runs. */
void request_forget_history(struct request *r);
void request_close(struct request *r);

#endif
