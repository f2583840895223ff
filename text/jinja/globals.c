/* The functions that every template can call. */
#include <string.h>

#include "text/jinja/builtin.h"

static struct value range(struct render *r, const struct invocation *in)
{
    int64_t begin = in->given[1] ? in->at[0].integer : 0, end = in->at[in->given[1]].integer;
    int64_t step = in->given[2] ? in->at[2].integer : 1;
    if (step == 0)
        return render_fail(r, "a range's step cannot be 0");
    struct value out = value_list();
    for (int64_t i = begin; (step > 0 ? i < end : i > end) && !r->failed;) {
        if (out.n == JINJA_MAX_RANGE)
            return render_fail(r, "a range passed the limit of %d items", JINJA_MAX_RANGE);
        value_add_item(r, &out, value_integer(i));
        if (__builtin_add_overflow(i, step, &i))
            break;
    }
    out.kind = KIND_RANGE;
    return out;
}

static struct value make_dict(struct render *r, const struct invocation *in)
{
    struct value out = value_dict(r), list = in->raw.list, pairs = value_list();
    if (list.n > 1)
        return render_fail(r, "%s takes at most one argument without a name", in->builtin->name);
    if (list.n == 1)
        pairs = list.items[0].kind == KIND_DICT ? dict_pairs(r, list.items[0].dict)
                                                : value_iterate(r, list.items[0]);
    for (size_t i = 0; i < pairs.n && !r->failed; i++) {
        struct value pair = value_iterate(r, pairs.items[i]);
        if (pair.n != 2)
            return render_fail(r, "%s needs pairs of a key and a value", in->builtin->name);
        dict_set(r, out.dict, pair.items[0], pair.items[1]);
    }
    const struct dict *named = in->raw.named;
    for (size_t i = 0; named && i < named->keys.n; i++)
        dict_set(r, out.dict, named->keys.items[i], named->values.items[i]);
    out.kind = (enum value_kind)in->builtin->variant;
    return out;
}

static struct value raise_exception(struct render *r, const struct invocation *in)
{
    return render_fail(r, "the template refuses this conversation: %s",
                       value_brief(value_to_string(r, in->at[0])).text);
}

static void add_time_field(struct render *r, struct value *out, const char *directive,
                           const struct tm *time)
{
    char text[64];
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
    value_add_text(r, out, value_string(text, strftime(text, sizeof text, directive, time)));
#pragma GCC diagnostic pop
    render_spend(r, 16);
}

/* Local time, with English names, since the program stays in the C locale. */
static struct value strftime_now(struct render *r, const struct invocation *in)
{
    struct value format = in->at[0], out = value_word("");
    struct tm time = {0};
    localtime_r(&r->now, &time);
    render_spend(r, 16);
    for (size_t at = 0; at < format.n && !r->failed; at++) {
        if (format.bytes[at] != '%') {
            value_add_text(r, &out, value_part(format, at, at + 1));
            continue;
        }
        char directive[4] = "%";
        size_t n = 1;
        if (at + 1 < format.n && format.bytes[at + 1] == '-')
            directive[n++] = format.bytes[++at];
        char letter = at + 1 < format.n ? format.bytes[++at] : '\0';
        directive[n] = letter > ' ' && letter <= '~' ? letter : '?';
        if (!strchr("aAbBcCdDeFgGhHIjklmMnpPrRStTuUVwWxXyY%", directive[n]))
            return builtin_refuse(r, "time format", value_word(directive));
        add_time_field(r, &out, directive, &time);
    }
    return out;
}

static struct value refuse(struct render *r, const struct invocation *in)
{
    return builtin_refuse(r, "function", value_word(in->builtin->name));
}

const struct builtin jinja_globals[] = {
    {"range", "start# stop#? step#?", range},
    {"dict", NULL, make_dict, KIND_DICT},
    {"namespace", NULL, make_dict, KIND_NAMESPACE},
    {"raise_exception", "message", raise_exception},
    {"strftime_now", "format$", strftime_now},
    {"cycler", NULL, refuse},
    {"joiner", NULL, refuse},
    {"lipsum", NULL, refuse},
    {NULL},
};
