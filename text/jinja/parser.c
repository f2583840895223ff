#include "text/jinja/parser.h"

#include <stdarg.h>
#include <stdio.h>

void parser_fail(struct parser *p, const char *format, ...)
{
    static const struct lexeme end = {.value = {.kind = KIND_STRING, .bytes = ""}};
    if (p->failed)
        return;
    char cause[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(cause, sizeof cause, format, args);
    va_end(args);
    error_fill(p->err, ERROR_INPUT, "line %d: %s", p->at->line, cause);
    p->failed = true;
    p->at = &end;
}

void parser_fail_expecting(struct parser *p, const char *what)
{
    struct value found = p->at->value;
    if (p->at->kind == LEXEME_WORD)
        parser_fail(p, "expected %s, but found \"%s\"", what, value_brief(found).text);
    else
        parser_fail(p, "expected %s, but found %s", what,
                    p->at->kind == LEXEME_END ? found.bytes : value_type_name(found));
}

bool parser_sees(const struct parser *p, const char *word)
{
    return p->at->kind == LEXEME_WORD && value_is_word(p->at->value, word);
}

bool parser_accept(struct parser *p, const char *word)
{
    bool seen = parser_sees(p, word);
    p->at += seen;
    return seen;
}

void parser_expect(struct parser *p, const char *word)
{
    if (parser_accept(p, word))
        return;
    char quoted[32];
    snprintf(quoted, sizeof quoted, "\"%s\"", word);
    parser_fail_expecting(p, quoted);
}

struct value parser_name(struct parser *p)
{
    if (p->at->is_name)
        return p->at++->value;
    parser_fail_expecting(p, "a name");
    return value_word("");
}

struct node *parser_node(struct parser *p, enum node_kind kind, struct node *a)
{
    struct node *node = arena_take(p->arena, 1, sizeof *node);
    *node = (struct node){.kind = kind, .line = p->at->line, .a = a, .value = value_none()};
    return node;
}

struct node **parser_link(struct node **tail, struct node *node)
{
    *tail = node;
    return &node->next;
}

void parser_nest(struct parser *p)
{
    if (++p->nesting > JINJA_MAX_NESTING)
        parser_fail(p, "tags or brackets nest past the limit of %d levels", JINJA_MAX_NESTING);
}

bool parser_more(struct parser *p, int32_t n_read, const char *close)
{
    if (n_read > 0 && !parser_accept(p, ",")) {
        parser_expect(p, close);
        return false;
    }
    return !parser_accept(p, close) && !p->failed;
}
