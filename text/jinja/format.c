/* The plain forms of Python's two ways to format a string. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "text/jinja/builtin.h"
#include "text/jinja/chars.h"

enum { MAX_DECIMALS = 99 };

/* Reads at most six digits; -1 if there are none. */
static int read_count(struct value s, size_t *at)
{
    int count = -1;
    for (int i = 0; i < 6 && *at < s.n && isdigit((unsigned char)s.bytes[*at]); i++)
        count = 10 * (count < 0 ? 0 : count) + s.bytes[(*at)++] - '0';
    return count;
}

static bool skip_char(struct value s, size_t *at, char c)
{
    bool seen = *at < s.n && s.bytes[*at] == c;
    *at += seen;
    return seen;
}

/* Copies the text before the next of `marks`, and says whether there was one. */
static bool copy_until(struct render *r, struct value *out, struct value s, size_t *at,
                       const char marks[2])
{
    size_t begin = *at;
    while (*at < s.n && s.bytes[*at] != marks[0] && s.bytes[*at] != marks[1])
        ++*at;
    value_add_text(r, out, value_part(s, begin, *at));
    return *at < s.n && render_spend(r, 1);
}

/* Converts %s, %r, %d and %f, with a width for %d and a precision for %f. */
static void convert(struct render *r, struct value *out, struct value s, size_t *at, struct value v)
{
    size_t begin = *at - 1;
    bool zeros = skip_char(s, at, '0');
    int width = read_count(s, at), precision = skip_char(s, at, '.') ? read_count(s, at) : 6;
    bool is_plain = *at == begin + 1;
    char text[512] = "";
    if (is_plain && skip_char(s, at, 's')) {
        value_add_string(r, out, v);
    } else if (is_plain && skip_char(s, at, 'r')) {
        value_add_repr(r, out, v);
    } else if (value_is_whole(v) && width <= MAX_DECIMALS &&
               !memchr(s.bytes + begin, '.', *at - begin) &&
               (skip_char(s, at, 'd') || skip_char(s, at, 'i'))) {
        snprintf(text, sizeof text, zeros ? "%0*lld" : "%*lld", width < 0 ? 0 : width,
                 (long long)v.integer);
    } else if (value_is_number(v) && width < 0 && precision >= 0 && precision <= MAX_DECIMALS &&
               skip_char(s, at, 'f')) {
        snprintf(text, sizeof text, "%.*f", precision, value_real(v));
    } else {
        if (*at < s.n)
            chars_next(s.bytes, s.n, at);
        render_error(r, "the format \"%s\" is not supported for %s",
                     value_brief(value_part(s, begin, *at)).text, value_type_name(v));
    }
    render_spend(r, 4 + 2 * strlen(text));
    value_add_from(r, out, text, v.origin);
}

struct value string_format_percent(struct render *r, struct value s, struct value arguments)
{
    const struct value *items = arguments.kind == KIND_TUPLE ? arguments.items : &arguments;
    size_t n = arguments.kind == KIND_TUPLE ? arguments.n : 1, n_used = 0;
    struct value out = value_word("");
    if (s.is_markup)
        return render_fail(r, "formatting a string marked safe is not supported");
    for (size_t at = 0; copy_until(r, &out, s, &at, "%%");) {
        at++;
        if (skip_char(s, &at, '%'))
            value_add_text(r, &out, value_part(s, at - 1, at));
        else if (n_used++ < n)
            convert(r, &out, s, &at, items[n_used - 1]);
    }
    return n_used == n ? out : render_fail(r, "the format takes %zu values, not %zu", n_used, n);
}

/* The value of a field {}, {0} or {name}, or NULL; *at follows the opening brace. */
static const struct value *find_field(struct render *r, const struct invocation *in, size_t *at,
                                      size_t *n_counted)
{
    struct value s = in->self;
    size_t begin = *at;
    int position = read_count(s, at);
    while (position < 0 && *at < s.n &&
           (isalnum((unsigned char)s.bytes[*at]) || s.bytes[*at] == '_'))
        ++*at;
    struct value name = value_part(s, begin, *at);
    render_spend(r, name.n);
    if (!skip_char(s, at, '}')) {
        render_error(r, "in format(), fields other than {}, {0} and {name} are not supported");
        return NULL;
    }
    if (position < 0 && name.n > 0)
        return in->raw.named ? dict_find(r, in->raw.named, name) : NULL;
    size_t index = position < 0 ? (*n_counted)++ : (size_t)position;
    return index < in->raw.list.n ? &in->raw.list.items[index] : NULL;
}

struct value string_format_braces(struct render *r, const struct invocation *in)
{
    struct value s = in->self, out = value_word("");
    if (s.is_markup)
        return render_fail(r, "formatting a string marked safe is not supported");
    for (size_t at = 0, n_counted = 0; copy_until(r, &out, s, &at, "{}");) {
        char brace = s.bytes[at++];
        if (skip_char(s, &at, brace)) {
            value_add_text(r, &out, value_part(s, at - 1, at));
            continue;
        }
        const struct value *field = brace == '{' ? find_field(r, in, &at, &n_counted) : NULL;
        if (!field)
            return render_fail(r, "format() has a stray brace, or a field without a value");
        value_add_string(r, &out, *field);
    }
    return out;
}
