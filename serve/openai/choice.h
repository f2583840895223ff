/* Private to serve/openai/: one choice of a completion, and what it makes of its tokens. */
#ifndef TRELLIS_SERVE_OPENAI_CHOICE_H
#define TRELLIS_SERVE_OPENAI_CHOICE_H

#include <sys/queue.h>

#include "engine/request.h"
#include "serve/openai/completion.h"
#include "serve/openai/logprobs.h"
#include "text/reply/parser.h"

/* How much of a choice has been sent. */
struct choice_mark {
    int32_t n_tokens;             /* the prompt's included; 0 before the first chunk */
    size_t n_bytes, n_characters; /* of a completion's text */
    int32_t n_parts, n_calls;     /* of a chat's reply, that have begun */
    size_t n_part_bytes;          /* of the last of those parts */
    int32_t n_events;             /* of a response */
};

struct completion_choice {
    struct completion *completion;
    const struct encoded_prompt *prompt;
    atomic_bool is_over; /* it takes no more tokens, whatever the engine still does */

    /* Filled by the engine thread, if the request asks for logprobs. Rows past `tokens` are not
     * part of the choice. */
    struct logprob_table scores;
    struct error *grammar_failure; /* likewise, before its end is recorded */

    /* For the engine thread alone. */
    struct request request;
    struct runner *runner;
    bool is_running;
    TAILQ_ENTRY(completion_choice) link;

    /* For the output thread alone, until the completion is done. */
    struct id_list tokens; /* the prompt's included */
    enum finish_reason finish;
    struct continuation output;
    struct reply_parser *parser; /* of `output`; NULL on the route of completions */
    struct id_list text_begins;  /* with logprobs: the bytes of text before each generated token */
    struct choice_mark sent;
};

/* The output thread gives a choice each token until it is over, and in any case the engine's end of
 * it, which may free the completion. Both return true if they have made a choice be over that the
 * engine may still be running. */
bool choice_take_token(struct completion_choice *choice, int32_t id, enum finish_reason finish);
bool choice_take_end(struct completion_choice *choice, enum finish_reason finish, int32_t n_reused);

/* The id of a choice's call with this index: nine letters or digits, as Mistral's templates demand.
 * The same prompt and seed give the same ids, and without sampling the seed has no part. */
struct call_id {
    char text[10];
};
struct call_id choice_call_id(const struct completion_choice *choice, int32_t index);

#endif
