/* transformers' tojson, which is Python's json.dumps(). */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "text/jinja/chars.h"
#include "text/jinja/interpreter.h"

struct writer {
    struct render *r;
    struct value out;
    struct value indent; /* none for a single line */
    struct value comma, colon;
    bool only_ascii, sorts_keys;
};

static void write_escape(struct writer *w, int32_t code, int32_t origin)
{
    static const char special[7] = {'"', '\\', '\b', '\f', '\n', '\r', '\t'};
    const char *found = code < 0x80 ? memchr(special, code, sizeof special) : NULL;
    char text[32];
    if (found)
        snprintf(text, sizeof text, "\\%c", "\"\\bfnrt"[found - special]);
    else if (code < 0x10000)
        snprintf(text, sizeof text, "\\u%04x", code);
    else
        snprintf(text, sizeof text, "\\u%04x\\u%04x", 0xD7C0 + (code >> 10), 0xDC00 + code % 1024);
    render_spend(w->r, 4);
    value_add_from(w->r, &w->out, text, origin);
}

static void write_string(struct writer *w, struct value s)
{
    value_add_word(w->r, &w->out, "\"");
    size_t written = 0;
    for (size_t at = 0; at < s.n && !w->r->failed;) {
        size_t begin = at;
        int32_t code = chars_next(s.bytes, s.n, &at);
        if (code < ' ' || code == '"' || code == '\\' || (w->only_ascii && code >= 0x7F)) {
            value_add_text(w->r, &w->out, value_part(s, written, begin));
            write_escape(w, code, origin_at(s, begin, NULL));
            written = at;
        }
    }
    value_add_text(w->r, &w->out, value_part(s, written, s.n));
    value_add_word(w->r, &w->out, "\"");
}

static void write_scalar(struct writer *w, struct value v)
{
    if (v.kind == KIND_STRING)
        write_string(w, v);
    else if (v.kind == KIND_NONE || v.kind == KIND_BOOLEAN)
        value_add_from(w->r, &w->out,
                       v.kind == KIND_NONE ? "null"
                       : v.integer         ? "true"
                                           : "false",
                       v.origin);
    else if (v.kind == KIND_FLOAT && !isfinite(v.real))
        value_add_word(w->r, &w->out,
                       isnan(v.real) ? "NaN"
                       : v.real < 0  ? "-Infinity"
                                     : "Infinity");
    else if (value_is_number(v))
        value_add_repr(w->r, &w->out, v);
    else
        value_misused(w->r, "write as JSON", v);
}

static void start_line(struct writer *w, int32_t level)
{
    if (w->indent.kind == KIND_NONE)
        return;
    value_add_word(w->r, &w->out, "\n");
    for (int32_t i = 0; i < level && w->indent.n > 0; i++)
        value_add_string(w->r, &w->out, w->indent);
}

static void write_key(struct writer *w, struct value key)
{
    const char *quote = key.kind == KIND_STRING ? "" : "\"";
    value_add_word(w->r, &w->out, quote);
    write_scalar(w, key);
    value_add_word(w->r, &w->out, quote);
    value_add_string(w->r, &w->out, w->colon);
}

static void write_value(struct writer *w, struct value v, int32_t level)
{
    struct render *r = w->r;
    bool is_dict = v.kind == KIND_DICT;
    if (!is_dict && v.kind != KIND_LIST && v.kind != KIND_TUPLE) {
        write_scalar(w, v);
        return;
    }
    if (!render_enter(r))
        return;
    struct value items = is_dict ? v.dict->values : v, keys = is_dict ? v.dict->keys : v;
    if (is_dict && w->sorts_keys) {
        items = value_sort(r, items, keys, false);
        keys = value_sort(r, keys, keys, false);
    }
    value_add_word(r, &w->out, is_dict ? "{" : "[");
    for (size_t i = 0; i < items.n && !r->failed; i++) {
        if (i > 0)
            value_add_string(r, &w->out, w->comma);
        start_line(w, level + 1);
        if (is_dict)
            write_key(w, keys.items[i]);
        write_value(w, items.items[i], level + 1);
    }
    if (items.n > 0)
        start_line(w, level);
    value_add_word(r, &w->out, is_dict ? "}" : "]");
    render_leave(r);
}

struct value builtin_tojson(struct render *r, const struct invocation *in)
{
    struct value indent = in->at[1], separators = in->at[2];
    if (indent.kind != KIND_NONE && indent.kind != KIND_STRING)
        indent = value_operate(r, DO_MULTIPLY, value_word(" "), indent);
    struct writer w = {.r = r,
                       .out = value_word(""),
                       .indent = indent,
                       .comma = value_word(indent.kind == KIND_NONE ? ", " : ","),
                       .colon = value_word(": "),
                       .only_ascii = value_is_true(in->at[0]),
                       .sorts_keys = value_is_true(in->at[3])};
    if (separators.kind != KIND_NONE) {
        separators = value_iterate(r, separators);
        if (separators.n != 2)
            return render_fail(r, "tojson's separators must be two strings");
        w.comma = separators.items[0];
        w.colon = separators.items[1];
    }
    write_value(&w, in->self, 0);
    return w.out;
}
