/* From a template's source to lexemes, with trim_blocks and lstrip_blocks applied. */
#ifndef TRELLIS_TEXT_JINJA_LEXER_H
#define TRELLIS_TEXT_JINJA_LEXER_H

#include "text/jinja/value.h"

enum lexeme_kind {
    LEXEME_END,
    LEXEME_TEXT,
    LEXEME_WORD,    /* a name, an operator, or one of {{ }} {% %} */
    LEXEME_LITERAL, /* a string or a number */
};

struct lexeme {
    enum lexeme_kind kind;
    bool is_name;
    int32_t line;
    struct value value;
};

/* The last item is LEXEME_END. Release `items` with free(); their strings lie in the arena. */
struct lexemes {
    struct lexeme *items;
    size_t n, capacity;
};

MUST_CHECK bool lexer_run(struct lexemes *out, struct arena *arena, const char *source, size_t n,
                          struct error *err);

/* literal.c. Both read a literal at *at, in a source that ends with a NUL, and move past it. */
MUST_CHECK bool literal_read_string(struct value *out, struct arena *arena, const char **at,
                                    const char *end, struct error *err);
MUST_CHECK bool literal_read_number(struct value *out, const char **at, bool may_be_float,
                                    struct error *err);

#endif
