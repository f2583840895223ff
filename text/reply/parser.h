/* Divides an assistant's turn into reasoning, text and tool calls, as its tokens arrive. What it
 * has given out stands, so a stream of it adds up to the whole. */
#ifndef TRELLIS_TEXT_REPLY_PARSER_H
#define TRELLIS_TEXT_REPLY_PARSER_H

#include "text/continuation.h"
#include "text/reply/turn.h"

enum part_kind { PART_REASONING, PART_TEXT, PART_CALL };

/* Its text is valid UTF-8, and for a call it is the arguments, as JSON. Only a call's text may be
 * empty, and only while more of it may come or if the turn was cut off. */
struct reply_part {
    enum part_kind kind;
    const char *name; /* of a call's function */
    struct buffer text;
};

/* Parts are only added, and only the last one grows. */
struct reply {
    struct reply_part *parts;
    int32_t n_parts, n_calls;
    int32_t n_reasoning_tokens;
    bool has_cut_call; /* the turn ended inside a call that had been given out */
    bool is_complete;  /* it has the one call that it may have, so no further token is wanted */
};

struct reply_parser;

/* Borrows the turn, and a continuation that has had no token yet. */
struct reply_parser *reply_parser_open(const struct turn *turn, const struct continuation *output);
void reply_parser_close(struct reply_parser *parser);

/* Call this after each continuation_push(), with the same id. `is_last` must also be true if a stop
 * string has ended the text. No call follows that, or one that has made the reply complete. */
void reply_parser_push(struct reply_parser *parser, int32_t id, bool is_last);

/* The reply so far, at an address that lasts as long as the parser. */
const struct reply *reply_parser_reply(const struct reply_parser *parser);

#endif
