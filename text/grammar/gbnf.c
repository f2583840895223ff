/* Reads GBNF into productions. A rule that ends in itself, A ::= x A | y, is restated as
 * A ::= x* y. That often leaves no recursion, and otherwise spares the Earley parser an item in
 * each row for every earlier round. */
#include "text/grammar/gbnf.h"

#include <jansson.h>
#include <stdlib.h>

#include "text/grammar/productions.h"

enum { MAX_NESTING = 100, MAX_COUNT = 1000 * 1000, NONE = -1 };

#define DIGITS "0123456789"
#define NAME_CHARS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_-" DIGITS

/* An expression in the rule A, as nodes: whole = loop A | exit. Either of those may be NONE. */
struct expression {
    int32_t whole, loop, exit;
};

struct parser {
    struct span text;
    size_t at;
    struct error *err;
    struct productions out;
    json_t *rules; /* their nodes, by name */
    int32_t rule;  /* the one being defined */
};

static int32_t add_node(struct parser *p, struct node node)
{
    buffer_append(&p->out.nodes, &node, sizeof node);
    return (int32_t)(p->out.nodes.size / sizeof node) - 1;
}

static int32_t add_parent(struct parser *p, struct node node, const int32_t *children, int32_t n)
{
    if (n == 1 && node.kind != NODE_REPEAT)
        return children[0];
    if (n == 0)
        return node.kind == NODE_CHOICE ? NONE : add_node(p, (struct node){NODE_LITERAL});
    node.begin = (size_t)p->out.children.n;
    node.end = node.begin + (size_t)n;
    for (int32_t i = 0; i < n; i++)
        id_list_push(&p->out.children, children[i]);
    return add_node(p, node);
}

static int32_t add_pair(struct parser *p, int32_t first, int32_t second)
{
    return second == NONE
               ? NONE
               : add_parent(p, (struct node){NODE_SEQUENCE}, (int32_t[]){first, second}, 2);
}

static int32_t add_repeat(struct parser *p, int32_t child, int32_t min, int32_t max)
{
    return add_parent(p, (struct node){NODE_REPEAT, .min = min, .max = max}, &child,
                      max != 0 && child != NONE);
}

#define fail(p, ...) (error_fill((p)->err, ERROR_INPUT, __VA_ARGS__), name_line(p), error_false())

static void name_line(const struct parser *p)
{
    size_t line = 1;
    for (size_t i = 0; i < p->at; i++)
        line += p->text.data[i] == '\n';
    error_add_context(p->err, "line %zu of the GBNF", line);
}

static bool is_at_one_of(const struct parser *p, const char *chars)
{
    return p->at < p->text.size && p->text.data[p->at] && strchr(chars, p->text.data[p->at]);
}

static bool take(struct parser *p, const char *word)
{
    bool found = span_starts_with(span_part(p->text, p->at, p->text.size),
                                  (struct span){word, strlen(word)});
    p->at += found ? strlen(word) : 0;
    return found;
}

static struct span take_all(struct parser *p, const char *chars)
{
    size_t begin = p->at;
    while (is_at_one_of(p, chars))
        p->at++;
    return span_part(p->text, begin, p->at);
}

/* Skips comments too, and the byte order mark that a file may begin with. */
static void skip_space(struct parser *p)
{
    while (take_all(p, " \t\r\n").size > 0 || take(p, "\xEF\xBB\xBF") || is_at_one_of(p, "#"))
        if (take(p, "#"))
            while (p->at < p->text.size && !is_at_one_of(p, "\r\n"))
                p->at++;
}

/* A rule lasts until the next begins, however its lines are broken. */
static bool is_at_definition(struct parser p)
{
    bool has_name = take_all(&p, NAME_CHARS).size > 0;
    skip_space(&p);
    return has_name && take(&p, "::=");
}

static int32_t take_rule(struct parser *p)
{
    size_t at = p->at;
    struct span name = take_all(p, NAME_CHARS);
    if (!json_object_getn(p->rules, name.data, name.size))
        json_object_setn_new(p->rules, name.data, name.size,
                             json_integer(add_node(p, (struct node){NODE_RULE, .at = at})));
    return (int32_t)json_integer_value(json_object_getn(p->rules, name.data, name.size));
}

/* Reports a rule by the name that stands at `at`. */
static bool fail_rule(struct parser *p, size_t at, const char *fault)
{
    p->at = at;
    struct span name = take_all(p, NAME_CHARS);
    return fail(p, "the rule \"%.*s\" %s", name.size < 100 ? (int)name.size : 100, name.data,
                fault);
}

static bool parse_hex(int32_t *code, struct parser *p, size_t n_digits)
{
    char digits[9] = "";
    for (size_t i = 0; i < n_digits; i++) {
        if (!is_at_one_of(p, DIGITS "abcdefABCDEF"))
            return fail(p, "an escape needs %zu hexadecimal digits", n_digits);
        digits[i] = p->text.data[p->at++];
    }
    unsigned long long value = strtoull(digits, NULL, 16);
    *code = value <= 0x10FFFF ? (int32_t)value : -1;
    return utf8proc_codepoint_valid(*code) ||
           fail(p, "the escape of %s is no Unicode character", digits);
}

static bool parse_char(int32_t *code, struct parser *p)
{
    static const char letters[] = "abefnrtv0", controls[] = "\a\b\033\f\n\r\t\v";
    bool is_escape = take(p, "\\");
    if (is_escape && is_at_one_of(p, "xuU"))
        return parse_hex(code, p, take(p, "x") ? 2 : take(p, "u") ? 4 : (p->at++, 8));
    if (is_escape && !is_at_one_of(p, letters) &&
        !is_at_one_of(p, " !\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~"))
        return fail(p, "it has an unknown escape; write \\\\ for a backslash, and a class such as "
                       "[0-9] for \\d");
    *code = is_escape && is_at_one_of(p, letters)
                ? controls[strchr(letters, p->text.data[p->at]) - letters]
                : span_code(p->text, p->at);
    p->at = span_after(p->text, p->at);
    return true;
}

static bool parse_literal_char(struct parser *p)
{
    int32_t code;
    uint8_t bytes[4];
    if (!parse_char(&code, p))
        return false;
    buffer_append(&p->out.texts, bytes, (size_t)utf8proc_encode_char(code, bytes));
    return true;
}

static bool parse_class_range(struct parser *p)
{
    int32_t low, high;
    if (!parse_char(&low, p))
        return false;
    buffer_format(&p->out.texts, "\\x{%X}", low);
    if (p->at + 1 >= p->text.size || p->text.data[p->at + 1] == ']' || !take(p, "-"))
        return true;
    if (!parse_char(&high, p))
        return false;
    buffer_format(&p->out.texts, "-\\x{%X}", high);
    return low <= high || fail(p, "the range from U+%04X to U+%04X runs backwards", low, high);
}

/* A literal is kept as its text, and a class as the inside of a regex's class. */
static bool parse_leaf(int32_t *out, struct parser *p)
{
    size_t opening = p->at, begin = p->out.texts.size;
    bool is_any = take(p, ".") || take(p, "[^]"),
         is_literal = !is_any && p->text.data[p->at++] == '"';
    if (is_any)
        buffer_format(&p->out.texts, "\\s\\S");
    else if (!is_literal && take(p, "^"))
        buffer_format(&p->out.texts, "^");
    while (!is_any && !take(p, is_literal ? "\"" : "]")) {
        if (p->at == p->text.size) {
            p->at = opening;
            return fail(p, "its %c is never closed", p->text.data[opening]);
        }
        if (!(is_literal ? parse_literal_char(p) : parse_class_range(p)))
            return false;
    }
    *out = add_node(
        p, (struct node){is_literal ? NODE_LITERAL : NODE_CLASS, begin, p->out.texts.size});
    return is_literal || p->out.texts.size > begin ||
           fail(p, "the class [] is empty; write \\] for a bracket");
}

/* Leaves the count as it is if there are no digits. */
static void take_count(int32_t *count, struct parser *p)
{
    skip_space(p);
    struct span digits = take_all(p, DIGITS);
    for (size_t i = 0; i < digits.size && (i == 0 || *count <= MAX_COUNT); i++)
        *count = (i > 0 ? *count * 10 : 0) + digits.data[i] - '0';
    skip_space(p);
}

static bool parse_counts(int32_t *min, int32_t *max, struct parser *p)
{
    char sign = p->text.data[p->at++];
    *min = sign == '+';
    *max = sign == '?' ? 1 : UNBOUNDED;
    if (sign != '{')
        return true;
    take_count(max, p);
    *min = *max == UNBOUNDED ? 0 : *max;
    bool has_comma = take(p, ",");
    if (has_comma) {
        *max = UNBOUNDED;
        take_count(max, p);
    }
    if ((!has_comma && *max == UNBOUNDED) || !take(p, "}") || *min > MAX_COUNT ||
        *max > MAX_COUNT || (*max != UNBOUNDED && *max < *min))
        return fail(p, "a repetition must be {M}, {M,} or {M,N}, with M <= N <= %d", MAX_COUNT);
    return true;
}

static bool parse_choice(struct expression *out, struct parser *p, int32_t depth);

static bool parse_atom(struct expression *out, struct parser *p, int32_t depth)
{
    size_t opening = p->at;
    if (take(p, "(")) {
        if (!parse_choice(out, p, depth + 1))
            return false;
        if (take(p, ")"))
            return true;
        p->at = opening;
        return fail(p, "its ( is never closed");
    }
    int32_t id;
    if (is_at_one_of(p, NAME_CHARS))
        id = take_rule(p);
    else if (is_at_one_of(p, "<!"))
        return fail(p, "tokens such as <think> are not supported; write the grammar in Lark");
    else if (!is_at_one_of(p, "\"[."))
        return fail(p, "it has \"%.*s\" where a literal, a class, a rule's name or a group belongs",
                    (int)(span_after(p->text, p->at) - p->at), p->text.data + p->at);
    else if (!parse_leaf(&id, p))
        return false;
    *out = id == p->rule ? (struct expression){id, add_node(p, (struct node){NODE_LITERAL}), NONE}
                         : (struct expression){id, NONE, id};
    return true;
}

static bool parse_item(struct expression *out, struct parser *p, int32_t depth)
{
    if (!parse_atom(out, p, depth))
        return false;
    for (skip_space(p); is_at_one_of(p, "*+?{"); skip_space(p)) {
        int32_t min, max;
        if (!parse_counts(&min, &max, p))
            return false;
        int32_t whole = add_repeat(p, out->whole, min, max);
        *out = min == 0 && max == 1 && out->loop != NONE
                   ? (struct expression){whole, out->loop, add_repeat(p, out->exit, 0, 1)}
                   : (struct expression){whole, NONE, whole};
    }
    return true;
}

static bool parse_sequence(struct expression *out, struct parser *p, int32_t depth)
{
    struct id_list items = {0};
    struct expression last = {NONE, NONE, NONE};
    bool ok = true;
    skip_space(p);
    while (ok && p->at < p->text.size && !is_at_one_of(p, "|)") && !is_at_definition(*p)) {
        ok = parse_item(&last, p, depth);
        id_list_push(&items, last.whole);
    }
    int32_t whole = add_parent(p, (struct node){NODE_SEQUENCE}, items.ids, items.n);
    *out = (struct expression){whole, NONE, whole};
    if (last.loop != NONE) {
        int32_t head = add_parent(p, (struct node){NODE_SEQUENCE}, items.ids, items.n - 1);
        out->loop = add_pair(p, head, last.loop);
        out->exit = add_pair(p, head, last.exit);
    }
    id_list_close(&items);
    return ok;
}

static int32_t finish_choice(struct parser *p, struct id_list *alternatives)
{
    int32_t id = add_parent(p, (struct node){NODE_CHOICE}, alternatives->ids, alternatives->n);
    id_list_close(alternatives);
    return id;
}

static bool parse_choice(struct expression *out, struct parser *p, int32_t depth)
{
    if (depth > MAX_NESTING)
        return fail(p, "groups are nested over %d deep, which is the limit", MAX_NESTING);
    struct id_list wholes = {0}, loops = {0}, exits = {0};
    bool ok;
    do {
        struct expression e;
        ok = parse_sequence(&e, p, depth);
        id_list_push(&wholes, e.whole);
        if (e.loop != NONE)
            id_list_push(&loops, e.loop);
        if (e.exit != NONE)
            id_list_push(&exits, e.exit);
    } while (ok && take(p, "|"));
    out->whole = finish_choice(p, &wholes);
    out->loop = finish_choice(p, &loops);
    out->exit = finish_choice(p, &exits);
    return ok;
}

static bool parse_rule(struct parser *p)
{
    size_t at = p->at;
    if (!is_at_definition(*p))
        return fail(p, "%s",
                    is_at_one_of(p, ")") ? "its ) closes no group"
                                         : "a rule must begin with a name and ::=");
    p->rule = take_rule(p);
    if (productions_node(&p->out, p->rule)->end > 0)
        return fail_rule(p, at, "is defined twice; join the two with |");
    skip_space(p);
    p->at += strlen("::=");
    struct expression e;
    if (!parse_choice(&e, p, 0))
        return false;
    if (e.exit == NONE)
        return fail_rule(p, at, "can never end, since each alternative ends in the rule itself");
    id_list_push(&p->out.children, e.loop == NONE
                                       ? e.whole
                                       : add_pair(p, add_repeat(p, e.loop, 0, UNBOUNDED), e.exit));
    productions_node(&p->out, p->rule)->begin = (size_t)p->out.children.n - 1;
    productions_node(&p->out, p->rule)->end = (size_t)p->out.children.n;
    return true;
}

static bool parse_grammar(struct parser *p)
{
    skip_space(p);
    while (p->at < p->text.size)
        if (!parse_rule(p))
            return false;
    const char *name;
    json_t *id;
    json_object_foreach (p->rules, name, id) {
        const struct node *rule = productions_node(&p->out, (int32_t)json_integer_value(id));
        if (rule->end == 0)
            return fail_rule(p, rule->at, "is not defined");
    }
    return json_object_get(p->rules, "root") ||
           error_input(p->err, "the GBNF has no rule named \"root\", where its texts must start");
}

bool gbnf_is_its_form(struct span grammar)
{
    struct parser p = {grammar};
    skip_space(&p);
    return is_at_definition(p);
}

bool gbnf_to_lark(struct buffer *lark, struct span gbnf, struct error *err)
{
    struct parser p = {gbnf, .err = err, .rules = json_object()};
    bool ok = parse_grammar(&p);
    if (ok)
        productions_to_lark(lark, &p.out,
                            (int32_t)json_integer_value(json_object_get(p.rules, "root")));
    productions_close(&p.out);
    json_decref(p.rules);
    return ok;
}
