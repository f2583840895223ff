/* Filters that treat any value as its text. */
#include "text/jinja/interpreter.h"

static struct value as_string(struct render *r, const struct invocation *in)
{
    struct value s = value_to_string(r, in->self);
    s.is_markup = s.is_markup || in->builtin->variant;
    return s;
}

static struct value escape(struct render *r, const struct invocation *in)
{
    return value_escape(r, in->self);
}

static struct value replace(struct render *r, const struct invocation *in)
{
    return string_replace(r, value_to_string(r, in->self), value_to_string(r, in->at[0]),
                          value_to_string(r, in->at[1]), in->at[2]);
}

static struct value format(struct render *r, const struct invocation *in)
{
    struct value values = in->raw.list;
    if (in->raw.named)
        return render_fail(r, "named arguments to the filter \"format\" are not supported");
    values.kind = KIND_TUPLE;
    return string_format_percent(r, value_to_string(r, in->self), values);
}

static struct value indent(struct render *r, const struct invocation *in)
{
    struct value s = in->self, margin = in->given[0] ? in->at[0] : value_integer(4);
    if (s.kind != KIND_STRING)
        return value_misused(r, "indent", s);
    if (margin.kind != KIND_STRING)
        margin = value_operate(r, DO_MULTIPLY, value_word(" "), margin);
    value_add_word(r, &s, "\n");
    struct value lines = string_lines(r, s, false), out = value_word("");
    for (size_t i = 0; i < lines.n && !r->failed; i++) {
        value_add_word(r, &out, i > 0 ? "\n" : "");
        if (i == 0 ? value_is_true(in->at[1]) : lines.items[i].n > 0 || value_is_true(in->at[2]))
            value_add_string(r, &out, margin);
        value_add_string(r, &out, lines.items[i]);
    }
    out.is_markup = s.is_markup;
    return out;
}

const struct builtin jinja_text_filters[] = {
    {"string", "", as_string, false},
    {"safe", "", as_string, true},
    {"escape", "", escape},
    {"e", "", escape},
    {"trim", "chars$?", builtin_strip, SIDE_BOTH},
    {"lower", "", builtin_change_case, CASE_LOWER},
    {"upper", "", builtin_change_case, CASE_UPPER},
    {"capitalize", "", builtin_change_case, CASE_CAPITALIZE},
    {"title", "", builtin_change_case, CASE_TITLE_FILTER},
    {"replace", "old new count#?", replace},
    {"format", NULL, format},
    {"indent", "width? first? blank?", indent},
    {NULL},
};
