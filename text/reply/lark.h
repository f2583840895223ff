/* Writes a syntax's patterns as Lark, for llguidance.
 *
 * Its lexer takes the longest lexeme and never goes back. So free text and the marker that ends it
 * must be one lexeme, unless that marker is a token. */
#ifndef TRELLIS_TEXT_REPLY_LARK_H
#define TRELLIS_TEXT_REPLY_LARK_H

#include "text/reply/table.h"

/* The terminals ANY and GAP are always defined. */
struct lark {
    const struct reply_syntax *syntax;
    struct buffer text;
    json_t *grammars; /* the named grammars that the text refers to */
    int32_t n_names;
    size_t n_schema_nodes; /* read so far; references can multiply them */
};

void lark_open(struct lark *l, const struct reply_syntax *syntax);

/* Appends the whole grammar to `out`, unless that is NULL. */
void lark_close(struct lark *l, struct buffer *out);

/* Each function below appends an expression to `rule`. */

/* `word` stands for NAME or KEY; NULL means any key. A NULL pattern adds nothing. */
void lark_pattern(struct buffer *rule, struct lark *l, const char *pattern, const char *word);

/* The text that the terminal expression `text` matches, and then the pattern. If `is_open_ended`,
 * the text may hold the pattern, and ends where it first does. */
void lark_text_until(struct buffer *rule, struct lark *l, const char *text, bool is_open_ended,
                     const char *pattern, const char *word);

/* Takes over the grammar. */
void lark_subgrammar(struct buffer *rule, struct lark *l, json_t *grammar);

/* Closes `body`, which becomes a rule, and gives the number N of its name rN. */
int32_t lark_define(struct lark *l, struct buffer *body);

#endif
