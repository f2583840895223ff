/* Recursive descent over lexemes. After a failure the parser stands at the end for good, so every
 * loop stops, and every function still returns a node. */
#ifndef TRELLIS_TEXT_JINJA_PARSER_H
#define TRELLIS_TEXT_JINJA_PARSER_H

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

struct parser {
    const struct lexeme *at;
    struct arena *arena;
    struct error *err;
    bool failed, in_loop;
    int32_t nesting, reads;
};

MUST_CHECK bool parse_template(const struct node **body, struct arena *arena,
                               const struct lexeme *lexemes, struct error *err);

void parser_fail(struct parser *p, const char *format, ...) PRINTF_LIKE(2, 3);
void parser_fail_expecting(struct parser *p, const char *what);
bool parser_sees(const struct parser *p, const char *word);
bool parser_accept(struct parser *p, const char *word);
void parser_expect(struct parser *p, const char *word);
struct value parser_name(struct parser *p);
NEVER_NULL struct node *parser_node(struct parser *p, enum node_kind kind, struct node *a);

/* Links a node at *tail, and returns the new tail. */
struct node **parser_link(struct node **tail, struct node *node);

/* Counts one more level of nesting; the caller takes it off again. */
void parser_nest(struct parser *p);

/* After `n_read` items, takes a comma or the closing bracket, and says whether an item follows. */
bool parser_more(struct parser *p, int32_t n_read, const char *close);

NEVER_NULL struct node *parse_expression(struct parser *p);

/* One expression, or a tuple of them without brackets. */
NEVER_NULL struct node *parse_tuple(struct parser *p, bool takes_if);

/* A filter's name and arguments, after the bar. */
NEVER_NULL struct node *parse_filter(struct parser *p, struct node *subject);

#endif
