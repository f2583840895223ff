#include "text/reply/lark.h"

#include "text/grammar/grammar.h"

void lark_open(struct lark *l, const struct reply_syntax *syntax)
{
    *l = (struct lark){syntax, .grammars = json_array()};
    buffer_format(&l->text, "ANY: /(?s:.*)/\nGAP: /[ \\t\\r\\n]{1,%d}/\n", MAX_GAP_BYTES);
}

void lark_close(struct lark *l, struct buffer *out)
{
    json_array_insert_new(l->grammars, 0, grammar_of_lark(span_of(&l->text)));
    if (out)
        grammar_write(out, l->grammars);
    json_decref(l->grammars);
    buffer_close(&l->text);
}

static bool is_literal(char byte)
{
    return byte == '\n' || ((uint8_t)byte >= ' ' && byte != *MARK);
}

/* Writes the element at `p`, which is no literal, and gives the next one. */
static const char *write_element(struct buffer *out, const struct lark *l, const char *p)
{
    if (*p == *MARK) {
        buffer_format(out, " <[%d]>", l->syntax->marker_ids.ids[mark_index(p)]);
        return p + 2;
    }
    if (*p == *OR && p[1] == *LOOSE) {
        buffer_format(out, ")");
        return pattern_after_group(p + 1);
    }
    if (*p == *KEY)
        buffer_format(out, " /[\\pL\\pN_][^\\n\\x%02X]{0,%d}/", p[1] == *MARK ? '<' : p[1],
                      MAX_KEY_BYTES / 4 - 1);
    else if (*p == *WORD)
        buffer_format(out, " /[0-9A-Za-z_-]{1,%d}/", MAX_WORD_BYTES);
    else if (*p != *LINE)
        buffer_format(out, "%s",
                      *p == *GAP     ? " GAP?"
                      : *p == *GROUP ? " (\"\""
                      : *p == *OR    ? " | \"\""
                                     : ")");
    return p + 1;
}

static void write_elements(struct buffer *out, const struct lark *l, const char *p, const char *end,
                           const char *word)
{
    struct buffer literal = {0};
    while (p < end) {
        for (; p < end && (is_literal(*p) || (word && (*p == *NAME || *p == *KEY))); p++)
            buffer_append(&literal, is_literal(*p) ? p : word, is_literal(*p) ? 1 : strlen(word));
        if (literal.size > 0) {
            buffer_format(out, " ");
            grammar_quote(out, span_of(&literal));
            buffer_truncate(&literal, 0);
        }
        if (p < end)
            p = write_element(out, l, p);
    }
    buffer_close(&literal);
}

/* The first mark, or the group that holds it, or else the pattern's end. */
static const char *first_token(const char *pattern)
{
    const char *mark = pattern + strcspn(pattern, MARK), *p = pattern;
    while (p < mark) {
        const char *next = *p == *GROUP ? pattern_after_group(p + 1) : p + 1;
        if (next > mark)
            break;
        p = next;
    }
    return p;
}

void lark_text_until(struct buffer *rule, struct lark *l, const char *text, bool is_open_ended,
                     const char *pattern, const char *word)
{
    const char *rest = first_token(pattern);
    if (text || rest > pattern) {
        bool is_lazy = is_open_ended && !*rest;
        int32_t n = l->n_names++;
        buffer_format(rule, is_lazy ? " r%d" : " T%d", n);
        buffer_format(&l->text, is_lazy ? "r%d[lazy]: (%s)" : "T%d: (%s)", n, text ? text : "\"\"");
        write_elements(&l->text, l, pattern, rest, word);
        buffer_format(&l->text, "\n");
    }
    write_elements(rule, l, rest, rest + strlen(rest), word);
}

void lark_pattern(struct buffer *rule, struct lark *l, const char *pattern, const char *word)
{
    if (pattern)
        lark_text_until(rule, l, NULL, false, pattern, word);
}

void lark_subgrammar(struct buffer *rule, struct lark *l, json_t *grammar)
{
    json_object_set_new(grammar, "name", json_sprintf("g%zu", json_array_size(l->grammars)));
    buffer_format(rule, " @g%zu", json_array_size(l->grammars));
    json_array_append_new(l->grammars, grammar);
}

int32_t lark_define(struct lark *l, struct buffer *body)
{
    buffer_format(&l->text, "r%d: %s\n", l->n_names, body->size > 0 ? body->data : "\"\"");
    buffer_close(body);
    return l->n_names++;
}
