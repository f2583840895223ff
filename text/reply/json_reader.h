/* Checks and copies one JSON value as its text arrives. A parser that builds a tree would need the
 * whole text, and would round long numbers. */
#ifndef TRELLIS_TEXT_REPLY_JSON_READER_H
#define TRELLIS_TEXT_REPLY_JSON_READER_H

#include "text/reply/table.h"

/* Fill in the syntax and zero the rest. Close `brackets` when done. */
struct json_reader {
    const struct reply_syntax *syntax;
    enum { WANT_VALUE, WANT_KEY, WANT_COLON, WANT_COMMA, IN_WORD, IN_STRING, IN_RAW_STRING } state;
    bool is_key, may_close;
    size_t word_begin;
    struct buffer brackets; /* those that must still close, innermost last */
};

/* Appends what it reads to `out`, as JSON. It also reads the dialect of a row with STRING_QUOTE. */
enum match json_reader_read(struct buffer *out, struct json_reader *r, struct cursor *c);

/* Appends marked text as it stands between the quotes of a JSON string. */
void json_reader_escape(struct buffer *out, const struct reply_syntax *syntax, struct span text);

#endif
