/* Tags. Each parser starts after its tag's name, and stops before the last %}. */
#include <string.h>

#include "base/range.h"
#include "text/jinja/parser.h"

static struct node *parse_statements(struct parser *p);

/* Parses from an opening tag's %} to the name of the tag that ends or divides its body. */
static struct node *parse_body(struct parser *p)
{
    parser_accept(p, ":");
    parser_expect(p, "%}");
    parser_nest(p);
    struct node *body = parse_statements(p);
    p->nesting--;
    return body;
}

static void expect_end(struct parser *p, const char *end, const struct node *opened)
{
    if (!parser_accept(p, end))
        parser_fail(p, "expected %s for the tag on line %d, but found %s", end, opened->line,
                    value_brief(p->at->value).text);
}

/* A body that yields a value, which break and continue cannot leave. */
static void parse_closed_body(struct parser *p, struct node *node, const char *end)
{
    bool in_loop = p->in_loop;
    p->in_loop = false;
    node->body = parse_body(p);
    p->in_loop = in_loop;
    expect_end(p, end, node);
}

static struct node *parse_target(struct parser *p, bool takes_attribute);

static struct node *parse_one_target(struct parser *p, bool takes_attribute)
{
    if (parser_accept(p, "(")) {
        parser_nest(p);
        struct node *inner = parse_target(p, false);
        p->nesting--;
        parser_expect(p, ")");
        return inner;
    }
    struct node *node = parser_node(p, NODE_NAME, NULL);
    node->value = parser_name(p);
    if (takes_attribute && parser_accept(p, ".")) {
        node = parser_node(p, NODE_ATTRIBUTE, node);
        node->value = parser_name(p);
    }
    return node;
}

static struct node *parse_target(struct parser *p, bool takes_attribute)
{
    struct node *first = parse_one_target(p, takes_attribute);
    if (!parser_sees(p, ","))
        return first;
    struct node *node = parser_node(p, NODE_TUPLE, NULL), **tail = parser_link(&node->list, first);
    while (parser_accept(p, ",") && !parser_sees(p, ")"))
        tail = parser_link(tail, parse_one_target(p, takes_attribute));
    return node;
}

static void parse_if(struct parser *p, struct node *node)
{
    struct node **tail = &node->list;
    do {
        struct node *branch = parser_node(p, NODE_IF, parse_tuple(p, false));
        branch->body = parse_body(p);
        tail = parser_link(tail, branch);
    } while (parser_accept(p, "elif"));
    if (parser_accept(p, "else")) {
        *tail = parser_node(p, NODE_IF, NULL);
        (*tail)->body = parse_body(p);
    }
    expect_end(p, "endif", node);
}

static void parse_for(struct parser *p, struct node *node)
{
    node->a = parse_target(p, false);
    parser_expect(p, "in");
    node->b = parse_tuple(p, false);
    node->c = parser_accept(p, "if") ? parse_expression(p) : NULL;
    if (parser_sees(p, "recursive"))
        parser_fail(p, "recursive loops are not supported");
    bool in_loop = p->in_loop;
    p->in_loop = true;
    node->body = parse_body(p);
    p->in_loop = in_loop;
    if (parser_accept(p, "else"))
        node->list = parse_body(p);
    expect_end(p, "endfor", node);
}

static struct node *parse_filtered_body(struct parser *p, bool starts_with_filter, const char *end)
{
    struct node *capture = parser_node(p, NODE_CAPTURE, NULL);
    struct node *node = starts_with_filter ? parse_filter(p, capture) : capture;
    while (parser_accept(p, "|"))
        node = parse_filter(p, node);
    parse_closed_body(p, capture, end);
    return node;
}

static void parse_set(struct parser *p, struct node *node)
{
    node->a = parse_target(p, true);
    node->b =
        parser_accept(p, "=") ? parse_tuple(p, true) : parse_filtered_body(p, false, "endset");
}

static void parse_filter_block(struct parser *p, struct node *node)
{
    node->a = parse_filtered_body(p, true, "endfilter");
}

/* This tag marks the assistant's text for training, and renders as its body. */
static void parse_generation(struct parser *p, struct node *node)
{
    node->a = parser_node(p, NODE_CAPTURE, NULL);
    parse_closed_body(p, node->a, "endgeneration");
}

static void parse_with(struct parser *p, struct node *node)
{
    for (struct node **tail = &node->list; !parser_sees(p, "%}") && !p->failed;) {
        if (node->list)
            parser_expect(p, ",");
        struct node *binding = parser_node(p, NODE_SET, parse_target(p, false));
        parser_expect(p, "=");
        binding->b = parse_expression(p);
        tail = parser_link(tail, binding);
    }
    node->body = parse_body(p);
    expect_end(p, "endwith", node);
}

/* A macro's parameters, from after the opening bracket. */
static void parse_parameters(struct parser *p, struct node *macro)
{
    struct node **tail = &macro->list;
    for (int32_t n = 0; parser_more(p, n, ")"); n++) {
        struct node *parameter = parser_node(p, NODE_NAME, NULL);
        parameter->value = parser_name(p);
        parameter->a = parser_accept(p, "=") ? parse_expression(p) : NULL;
        tail = parser_link(tail, parameter);
    }
}

static void parse_macro_body(struct parser *p, struct node *macro, const char *end)
{
    int32_t outer_reads = p->reads;
    p->reads = 0;
    parse_closed_body(p, macro, end);
    macro->reads = p->reads;
    p->reads |= outer_reads;
}

static void parse_macro(struct parser *p, struct node *node)
{
    node->a = parser_node(p, NODE_NAME, NULL);
    node->b = parser_node(p, NODE_MACRO, NULL);
    node->a->value = node->b->value = parser_name(p);
    parser_expect(p, "(");
    parse_parameters(p, node->b);
    parse_macro_body(p, node->b, "endmacro");
}

/* The body becomes a macro, passed to the call as `caller`. */
static void parse_call_block(struct parser *p, struct node *node)
{
    struct node *macro = parser_node(p, NODE_MACRO, NULL);
    struct node *argument = parser_node(p, NODE_KEYWORD, macro);
    argument->value = macro->value = value_word("caller");
    if (parser_accept(p, "("))
        parse_parameters(p, macro);
    node->a = parse_expression(p);
    if (node->a->kind != NODE_CALL)
        parser_fail(p, "a call tag needs a call");
    argument->next = node->a->list;
    node->a->list = argument;
    parse_macro_body(p, macro, "endcall");
}

static void parse_print(struct parser *p, struct node *node)
{
    node->a = parse_expression(p);
}

static void parse_loop_control(struct parser *p, struct node *node)
{
    if (!p->in_loop)
        parser_fail(p, "%s must be directly inside a loop",
                    node->kind == NODE_BREAK ? "break" : "continue");
}

static struct node *parse_tag(struct parser *p)
{
    static const struct {
        const char *name;
        enum node_kind kind;
        void (*parse)(struct parser *p, struct node *node);
    } tags[] = {
        {"if", NODE_IF, parse_if},
        {"for", NODE_FOR, parse_for},
        {"set", NODE_SET, parse_set},
        {"macro", NODE_SET, parse_macro},
        {"call", NODE_PRINT, parse_call_block},
        {"filter", NODE_PRINT, parse_filter_block},
        {"generation", NODE_PRINT, parse_generation},
        {"print", NODE_PRINT, parse_print},
        {"with", NODE_WITH, parse_with},
        {"break", NODE_BREAK, parse_loop_control},
        {"continue", NODE_CONTINUE, parse_loop_control},
    };
    struct node *node = parser_node(p, NODE_PRINT, NULL);
    for (int32_t i = 0; i < COUNT_OF(tags); i++)
        if (parser_accept(p, tags[i].name)) {
            node->kind = tags[i].kind;
            tags[i].parse(p, node);
            parser_expect(p, "%}");
            return node;
        }
    if (p->at->is_name)
        parser_fail(p, "the tag \"%s\" is not supported", value_brief(p->at->value).text);
    parser_fail_expecting(p, "the name of a tag");
    return node;
}

static bool sees_end_of_body(const struct parser *p)
{
    struct value name = p->at->value;
    return parser_sees(p, "else") || parser_sees(p, "elif") ||
           (p->at->is_name && name.n >= 3 && memcmp(name.bytes, "end", 3) == 0);
}

static struct node *parse_statements(struct parser *p)
{
    struct node *body = NULL, **tail = &body;
    while (p->at->kind != LEXEME_END) {
        if (parser_accept(p, "{%")) {
            if (sees_end_of_body(p))
                break;
            tail = parser_link(tail, parse_tag(p));
            continue;
        }
        struct node *node = parser_node(p, NODE_PRINT, NULL);
        if (parser_accept(p, "{{")) {
            node->a = parse_tuple(p, true);
            parser_expect(p, "}}");
        } else {
            node->a = parser_node(p, NODE_CONSTANT, NULL);
            node->a->value = p->at++->value;
        }
        tail = parser_link(tail, node);
    }
    return body;
}

bool parse_template(const struct node **body, struct arena *arena, const struct lexeme *lexemes,
                    struct error *err)
{
    struct parser p = {.at = lexemes, .arena = arena, .err = err};
    *body = parse_statements(&p);
    if (p.at->kind != LEXEME_END)
        parser_fail(&p, "this %s belongs to no open tag", value_brief(p.at->value).text);
    return !p.failed;
}
