/* Private to serve/: what a call has gathered for each choice, and its form as OpenAI's JSON. */
#ifndef TRELLIS_SERVE_REPLY_H
#define TRELLIS_SERVE_REPLY_H

#include "serve/call.h"
#include "text/continuation.h"

struct scored_token {
    struct scores scores;
    size_t text_begin; /* for a generated token: the bytes of text before it */
};

/* How much of a choice has been sent. */
struct choice_mark {
    int32_t n_tokens; /* the prompt's included; 0 before the first chunk */
    size_t n_bytes, n_characters;
};

struct choice_run {
    struct call *call;
    const struct query_prompt *prompt;
    struct request request;
    struct continuation said;

    struct scored_token *scored; /* [position - first_scored], if the query has logprobs */
    int32_t first_scored, scored_capacity;
    struct choice_mark sent;
};

/* These give new objects. A chunk holds what is new in the choice, and moves its mark. */
json_t *reply_whole(const struct call *c);
json_t *reply_chunk(struct choice_run *choice);
json_t *reply_usage_chunk(const struct call *c);

#endif
