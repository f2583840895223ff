/* Private to serve/openai/: what a completion has gathered for each choice, and its form as
 * OpenAI's JSON. */
#ifndef TRELLIS_SERVE_OPENAI_REPLY_H
#define TRELLIS_SERVE_OPENAI_REPLY_H

#include "serve/openai/completion.h"
#include "serve/openai/logprobs.h"
#include "text/continuation.h"

/* How much of a choice has been sent. */
struct choice_mark {
    int32_t n_tokens; /* the prompt's included; 0 before the first chunk */
    size_t n_bytes, n_characters;
};

struct completion_choice {
    struct completion *completion;
    const struct encoded_prompt *prompt;
    struct request request;
    struct continuation output;
    struct choice_mark sent;

    /* `scores` and `text_begins` are filled only if the request asks for logprobs. */
    struct logprob_table scores;
    struct id_list text_begins; /* for each generated token: the bytes of text before it */
};

/* Writing appends JSON on one line. A chunk holds what is new in a choice, and moves its mark. */
void reply_write_whole(struct buffer *out, const struct completion *c);
void reply_write_chunk(struct buffer *out, struct completion_choice *choice);
void reply_write_usage_chunk(struct buffer *out, const struct completion *c);

#endif
