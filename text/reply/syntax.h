/* How one model writes tool calls and reasoning. A syntax does not change, so threads may share it.
 */
#ifndef TRELLIS_TEXT_REPLY_SYNTAX_H
#define TRELLIS_TEXT_REPLY_SYNTAX_H

#include "text/chat/chat.h"

/* The values of --tool-call-parser and --reasoning-parser. */
struct parser_names {
    const char *tool_calls, *reasoning;
};

struct reply_syntax;

/* Finds from the template each kind that has no name in `given`. A name that is not known is an
 * error. The syntax borrows the tokenizer, to decode with. */
MUST_CHECK bool reply_syntax_open(struct reply_syntax **out, const struct chat *chat,
                                  struct tokenizer *tokenizer, struct parser_names given,
                                  struct error *err);
void reply_syntax_close(struct reply_syntax *syntax);

/* Each name is NULL if the syntax has none of that kind. */
struct parser_names reply_syntax_names(const struct reply_syntax *syntax);

/* The added tokens that its markers hold. A grammar can ask for these only by their ids. */
const struct id_list *reply_syntax_marker_ids(const struct reply_syntax *syntax);

/* Appends the token with which the model awaits the results of its calls, if it has one of its own.
 * Many checkpoints leave that out of their stop tokens. The syntax may be NULL. */
void reply_syntax_stop_ids(struct id_list *ids, const struct reply_syntax *syntax);

/* Whether reasoning and the answer would run together in a text that leaves out special tokens. */
bool reply_syntax_needs_special(const struct reply_syntax *syntax);

#endif
