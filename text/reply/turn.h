/* What a request asks of the assistant's turn, and the grammar that holds a model to it. */
#ifndef TRELLIS_TEXT_REPLY_TURN_H
#define TRELLIS_TEXT_REPLY_TURN_H

#include "text/reply/syntax.h"

enum { NO_THINKING_BUDGET = -1 };

/* All that it points to is borrowed. */
struct turn {
    const struct reply_syntax *syntax;
    const struct id_list *prompt; /* its end tells whether the turn starts inside reasoning */
    int32_t thinking_budget;      /* the most tokens of reasoning */

    /* The functions that may be called, or NULL. It maps each name to an object with "parameters",
     * which is a schema of an object, and with "strict" if the request gave it. */
    json_t *functions;
    bool needs_call, allows_one_call;

    json_t *format; /* the answer's grammar, from text/grammar/grammar.h, or NULL for any text */

    /* The prompt ends inside the assistant's message, perhaps well into its reasoning. */
    bool is_continued;
};

/* Appends the grammar of the whole turn, as grammar_write() does, or nothing if the turn needs
 * none. The grammar ends before the stop token. An error names the field that cannot be enforced.
 */
MUST_CHECK bool turn_write_grammar(struct buffer *out, const struct turn *turn, struct error *err);

#endif
