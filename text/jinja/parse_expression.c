/* Expressions, from the tightest binding to the loosest. */
#include "text/jinja/builtin.h"
#include "text/jinja/parser.h"

const char *const operation_symbols[] = {"+",  "-",  "~", "*",  "/", "//", "%",  "**",
                                         "==", "!=", "<", "<=", ">", ">=", "in", "not in"};

/* Strings that stand side by side are one. */
static struct node *parse_literal(struct parser *p)
{
    struct node *node = parser_node(p, NODE_CONSTANT, NULL);
    node->value = p->at++->value;
    if (node->value.kind != KIND_STRING)
        return node;
    struct buffer joined = {0};
    for (p->at--; p->at->kind == LEXEME_LITERAL && p->at->value.kind == KIND_STRING; p->at++)
        buffer_append(&joined, p->at->value.bytes, p->at->value.n);
    node->value = value_string(arena_copy(p->arena, joined.data, joined.size), joined.size);
    buffer_close(&joined);
    return node;
}

static struct node *parse_name(struct parser *p)
{
    struct node *node = parser_node(p, NODE_CONSTANT, NULL);
    if (parser_accept(p, "true") || parser_accept(p, "True")) {
        node->value = value_boolean(true);
    } else if (parser_accept(p, "false") || parser_accept(p, "False")) {
        node->value = value_boolean(false);
    } else if (!parser_accept(p, "none") && !parser_accept(p, "None")) {
        p->reads |= (parser_sees(p, "varargs") ? READS_VARARGS : 0) |
                    (parser_sees(p, "kwargs") ? READS_KWARGS : 0) |
                    (parser_sees(p, "caller") ? READS_CALLER : 0);
        node->kind = NODE_NAME;
        node->value = parser_name(p);
    }
    return node;
}

static struct node *parse_primary(struct parser *p)
{
    if (p->at->kind == LEXEME_LITERAL)
        return parse_literal(p);
    if (p->at->is_name)
        return parse_name(p);
    struct node *node = parser_node(p, NODE_TUPLE, NULL), **tail = &node->list;
    if (parser_accept(p, "(")) {
        node = parser_sees(p, ")") ? node : parse_tuple(p, true);
        parser_expect(p, ")");
    } else if (parser_accept(p, "[")) {
        node->kind = NODE_LIST;
        for (int32_t n = 0; parser_more(p, n, "]"); n++)
            tail = parser_link(tail, parse_expression(p));
    } else if (parser_accept(p, "{")) {
        node->kind = NODE_DICT;
        for (int32_t n = 0; parser_more(p, n, "}"); n++) {
            tail = parser_link(tail, parse_expression(p));
            parser_expect(p, ":");
            tail = parser_link(tail, parse_expression(p));
        }
    } else {
        parser_fail_expecting(p, "an expression");
    }
    return node;
}

/* A call's arguments, from after the opening bracket. */
static struct node *parse_arguments(struct parser *p)
{
    struct node *list = NULL, **tail = &list;
    bool after_keyword = false;
    for (int32_t n = 0; parser_more(p, n, ")"); n++) {
        bool unpacks_list = parser_accept(p, "*");
        bool unpacks = unpacks_list || parser_accept(p, "**");
        struct node *argument = parse_expression(p);
        if (unpacks) {
            argument = parser_node(p, NODE_UNPACK, argument);
            argument->op = unpacks_list ? DO_MULTIPLY : DO_POWER;
        } else if (argument->kind == NODE_NAME && parser_accept(p, "=")) {
            argument->kind = NODE_KEYWORD;
            argument->a = parse_expression(p);
            after_keyword = true;
        } else if (after_keyword) {
            parser_fail(p, "an argument without a name follows one with a name");
        }
        tail = parser_link(tail, argument);
    }
    return list;
}

static struct node *parse_call(struct parser *p, struct node *callee)
{
    struct node *node = parser_node(p, NODE_CALL, callee);
    node->list = parse_arguments(p);
    return node;
}

static struct node *parse_bound(struct parser *p)
{
    bool absent = parser_sees(p, ":") || parser_sees(p, "]");
    return absent ? parser_node(p, NODE_CONSTANT, NULL) : parse_expression(p);
}

static struct node *parse_subscript(struct parser *p, struct node *subject)
{
    struct node *node = parser_node(p, NODE_ITEM, subject);
    node->b = parser_sees(p, ":") ? parse_bound(p) : parse_expression(p);
    if (parser_accept(p, ":")) {
        node->kind = NODE_SLICE;
        struct node **tail = parser_link(parser_link(&node->list, node->b), parse_bound(p));
        *tail = parser_accept(p, ":") ? parse_bound(p) : parser_node(p, NODE_CONSTANT, NULL);
    }
    parser_expect(p, "]");
    return node;
}

static struct node *parse_postfix(struct parser *p, struct node *node)
{
    for (;;) {
        if (parser_accept(p, "(")) {
            node = parse_call(p, node);
        } else if (parser_accept(p, "[")) {
            node = parse_subscript(p, node);
        } else if (!parser_accept(p, ".")) {
            return node;
        } else if (p->at->value.kind == KIND_INTEGER) {
            node = parser_node(p, NODE_ITEM, node);
            node->b = parse_literal(p);
        } else {
            node = parser_node(p, NODE_ATTRIBUTE, node);
            node->value = parser_name(p);
        }
    }
}

struct node *parse_filter(struct parser *p, struct node *subject)
{
    struct node *node = parser_node(p, NODE_FILTER, subject);
    node->value = parser_name(p);
    node->builtin = builtin_filter(node->value);
    if (parser_accept(p, "("))
        node->list = parse_arguments(p);
    return node;
}

/* A test's one argument needs no brackets: `x is divisibleby 3`. */
static struct node *parse_test(struct parser *p, struct node *subject)
{
    bool negated = parser_accept(p, "not");
    struct node *node = parser_node(p, NODE_TEST, subject);
    node->value = parser_name(p);
    node->builtin = builtin_find(jinja_tests, node->value);
    bool goes_on = parser_sees(p, "else") || parser_sees(p, "or") || parser_sees(p, "and");
    if (parser_accept(p, "("))
        node->list = parse_arguments(p);
    else if ((p->at->is_name && !goes_on) || p->at->kind == LEXEME_LITERAL || parser_sees(p, "[") ||
             parser_sees(p, "{"))
        node->list = parse_postfix(p, parse_primary(p));
    return negated ? parser_node(p, NODE_NOT, node) : node;
}

static struct node *parse_signed(struct parser *p)
{
    bool is_minus = parser_accept(p, "-");
    if (!is_minus && !parser_accept(p, "+"))
        return parse_postfix(p, parse_primary(p));
    parser_nest(p);
    struct node *node = parser_node(p, NODE_SIGN, parse_signed(p));
    node->op = is_minus ? DO_SUBTRACT : DO_ADD;
    p->nesting--;
    return node;
}

static struct node *parse_filtered(struct parser *p)
{
    struct node *node = parse_signed(p);
    for (;;) {
        if (parser_accept(p, "|"))
            node = parse_filter(p, node);
        else if (parser_accept(p, "is"))
            node = parse_test(p, node);
        else if (parser_accept(p, "("))
            node = parse_call(p, node);
        else
            return node;
    }
}

/* Takes one of the operators in [first, end), and makes its node; or returns NULL. */
static struct node *accept_operator(struct parser *p, int first, int end, struct node *left)
{
    for (int op = first; op < end; op++)
        if (parser_accept(p, op == DO_NOT_IN ? "not" : operation_symbols[op])) {
            if (op == DO_NOT_IN)
                parser_expect(p, "in");
            struct node *node = parser_node(p, NODE_BINARY, left);
            node->op = (enum operation)op;
            return node;
        }
    return NULL;
}

/* Every level groups from the left; in Jinja, unlike Python, so does **. */
static struct node *parse_arithmetic(struct parser *p, int level)
{
    static const int firsts[] = {DO_ADD, DO_JOIN, DO_MULTIPLY, DO_POWER, DO_EQUAL};
    if (firsts[level] == DO_EQUAL)
        return parse_filtered(p);
    struct node *left = parse_arithmetic(p, level + 1);
    for (struct node *node; (node = accept_operator(p, firsts[level], firsts[level + 1], left));) {
        node->b = parse_arithmetic(p, level + 1);
        left = node;
    }
    return left;
}

static struct node *parse_comparison(struct parser *p)
{
    struct node *left = parse_arithmetic(p, 0), *links = NULL, **tail = &links;
    for (struct node *link; (link = accept_operator(p, DO_EQUAL, DO_NOT_IN + 1, NULL));) {
        link->b = parse_arithmetic(p, 0);
        tail = parser_link(tail, link);
    }
    if (!links)
        return left;
    struct node *node = parser_node(p, NODE_COMPARISON, left);
    node->list = links;
    return node;
}

static struct node *parse_not(struct parser *p)
{
    if (!parser_accept(p, "not"))
        return parse_comparison(p);
    parser_nest(p);
    struct node *node = parser_node(p, NODE_NOT, parse_not(p));
    p->nesting--;
    return node;
}

static struct node *parse_and(struct parser *p)
{
    struct node *node = parse_not(p);
    while (parser_accept(p, "and")) {
        node = parser_node(p, NODE_AND, node);
        node->b = parse_not(p);
    }
    return node;
}

static struct node *parse_or(struct parser *p)
{
    parser_nest(p);
    struct node *node = parse_and(p);
    while (parser_accept(p, "or")) {
        node = parser_node(p, NODE_OR, node);
        node->b = parse_and(p);
    }
    p->nesting--;
    return node;
}

struct node *parse_expression(struct parser *p)
{
    struct node *node = parse_or(p);
    while (parser_accept(p, "if")) {
        node = parser_node(p, NODE_CONDITIONAL, node);
        node->b = parse_or(p);
        parser_nest(p);
        node->c = parser_accept(p, "else") ? parse_expression(p) : NULL;
        p->nesting--;
    }
    return node;
}

struct node *parse_tuple(struct parser *p, bool takes_if)
{
    struct node *first = takes_if ? parse_expression(p) : parse_or(p);
    if (!parser_sees(p, ","))
        return first;
    struct node *node = parser_node(p, NODE_TUPLE, NULL), **tail = parser_link(&node->list, first);
    while (parser_accept(p, ",") && !parser_sees(p, ")") && !parser_sees(p, "}}") &&
           !parser_sees(p, "%}"))
        tail = parser_link(tail, takes_if ? parse_expression(p) : parse_or(p));
    return node;
}
