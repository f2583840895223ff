/* The methods of Python's str. */
#include <string.h>

#include "text/jinja/builtin.h"
#include "text/jinja/chars.h"

enum { FIND_FIRST, FIND_LAST, FIND_OR_FAIL };

static bool is_stripped(struct render *r, struct value one, struct value set)
{
    size_t at = 0;
    if (set.kind == KIND_STRING)
        return string_find(r, set, one, 0) != NOT_FOUND;
    return render_spend(r, 1) && u_isspace(chars_next(one.bytes, one.n, &at));
}

struct value string_strip(struct render *r, struct value s, struct value set, int sides)
{
    while (sides & SIDE_LEFT && s.n > 0) {
        size_t next = 0;
        chars_next(s.bytes, s.n, &next);
        if (!is_stripped(r, value_part(s, 0, next), set))
            break;
        s = value_part(s, next, s.n);
    }
    while (sides & SIDE_RIGHT && s.n > 0) {
        size_t last = chars_previous(s.bytes, s.n);
        if (!is_stripped(r, value_part(s, last, s.n), set))
            break;
        s.n = last;
    }
    return s;
}

/* A count that is absent or negative sets no limit. */
static uint64_t limit_of(struct value count)
{
    return count.kind == KIND_NONE ? UINT64_MAX : (uint64_t)count.integer;
}

struct value string_replace(struct render *r, struct value s, struct value old, struct value new,
                            struct value count)
{
    struct value out = value_word("");
    size_t copied = 0, from = 0;
    for (uint64_t left = limit_of(count); left > 0; left--) {
        size_t at = string_find(r, s, old, from);
        if (at == NOT_FOUND)
            break;
        value_add_text(r, &out, value_part(s, copied, at));
        value_add_string(r, &out, new);
        from = copied = at + old.n;
        if (from == s.n)
            break;
        if (old.n == 0)
            chars_next(s.bytes, s.n, &from);
    }
    s.is_markup = false;
    if (copied == 0 && out.n == 0)
        return s;
    value_add_text(r, &out, value_part(s, copied, s.n));
    return out;
}

static bool ends_line(int32_t code)
{
    return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 ||
           code == 0x2028 || code == 0x2029;
}

struct value string_lines(struct render *r, struct value s, bool keep_ends)
{
    struct value lines = value_list();
    size_t begin = 0;
    for (size_t at = 0; at < s.n && render_spend(r, 1);) {
        size_t end = at;
        int32_t code = chars_next(s.bytes, s.n, &at);
        if (!ends_line(code))
            continue;
        at += code == '\r' && at < s.n && s.bytes[at] == '\n';
        value_add_item(r, &lines, value_part(s, begin, keep_ends ? at : end));
        begin = at;
    }
    if (begin < s.n)
        value_add_item(r, &lines, value_part(s, begin, s.n));
    return lines;
}

static size_t find_last(struct render *r, struct value s, struct value part)
{
    for (size_t end = s.n + 1; end-- > part.n && render_spend(r, 1 + part.n / BYTES_PER_STEP);)
        if (memcmp(s.bytes + end - part.n, part.bytes, part.n) == 0)
            return end - part.n;
    return NOT_FOUND;
}

/* Where the separator nearest to a side begins, and its length. With none, any space separates. */
static size_t find_separator(struct render *r, size_t *n, struct value s, struct value separator,
                             int side)
{
    *n = separator.n;
    if (separator.kind == KIND_STRING)
        return side == SIDE_LEFT ? string_find(r, s, separator, 0) : find_last(r, s, separator);
    for (size_t at = side == SIDE_LEFT ? 0 : s.n; at != (side == SIDE_LEFT ? s.n : 0);) {
        size_t begin = side == SIDE_LEFT ? at : chars_previous(s.bytes, at), end = begin;
        bool is_space = u_isspace(chars_next(s.bytes, s.n, &end));
        *n = end - begin;
        if (is_space || !render_spend(r, 1))
            return begin;
        at = side == SIDE_LEFT ? end : begin;
    }
    return NOT_FOUND;
}

static struct value split(struct render *r, const struct invocation *in)
{
    struct value s = in->self, separator = in->at[0], parts = value_list();
    int side = in->builtin->variant;
    bool at_spaces = separator.kind == KIND_NONE;
    if (!at_spaces && separator.n == 0)
        return render_fail(r, "cannot split at an empty separator");
    for (uint64_t left = limit_of(in->at[1]); !r->failed; left--) {
        s = at_spaces ? string_strip(r, s, separator, side) : s;
        size_t n = 0, at = left > 0 ? find_separator(r, &n, s, separator, side) : NOT_FOUND;
        if (at == NOT_FOUND)
            break;
        struct value before = value_part(s, 0, at), after = value_part(s, at + n, s.n);
        value_add_item(r, &parts, side == SIDE_LEFT ? before : after);
        s = side == SIDE_LEFT ? after : before;
    }
    if (!at_spaces || s.n > 0)
        value_add_item(r, &parts, s);
    return side == SIDE_LEFT ? parts : value_reverse(r, parts);
}

static struct value partition(struct render *r, const struct invocation *in)
{
    struct value s = in->self;
    if (in->at[0].n == 0)
        return render_fail(r, "cannot split at an empty separator");
    size_t found = string_find(r, s, in->at[0], 0);
    size_t at = found == NOT_FOUND ? s.n : found, end = found == NOT_FOUND ? s.n : at + in->at[0].n;
    struct value parts = value_pair(r, value_part(s, 0, at), value_part(s, at, end));
    value_add_item(r, &parts, value_part(s, end, s.n));
    return parts;
}

static bool has_affix(struct render *r, struct value s, struct value affix, int side)
{
    if (affix.kind != KIND_STRING)
        value_misused(r, "match a string against", affix);
    size_t at = side == SIDE_LEFT ? 0 : s.n - affix.n;
    return render_spend(r, 1) && affix.n <= s.n &&
           value_equals(r, value_part(s, at, at + affix.n), affix);
}

static struct value test_affix(struct render *r, const struct invocation *in)
{
    bool is_choice = in->at[0].kind == KIND_TUPLE, found = false;
    const struct value *choices = is_choice ? in->at[0].items : in->at;
    for (size_t i = 0; i < (is_choice ? in->at[0].n : 1) && !found && !r->failed; i++)
        found = has_affix(r, in->self, choices[i], in->builtin->variant);
    return value_boolean(found);
}

static struct value remove_affix(struct render *r, const struct invocation *in)
{
    struct value s = in->self;
    size_t n = has_affix(r, s, in->at[0], in->builtin->variant) ? in->at[0].n : 0;
    return in->builtin->variant == SIDE_LEFT ? value_part(s, n, s.n) : value_part(s, 0, s.n - n);
}

static struct value find(struct render *r, const struct invocation *in)
{
    struct value s = in->self;
    int64_t start = in->at[1].kind == KIND_NONE ? 0 : in->at[1].integer;
    int64_t n_chars = start == 0 ? 0 : (int64_t)string_count_chars(r, s);
    start = start >= 0 ? start : start + n_chars < 0 ? 0 : start + n_chars;
    s = value_part(s, string_skip_chars(r, s, (size_t)start), s.n);
    size_t at = in->builtin->variant == FIND_LAST ? find_last(r, s, in->at[0])
                                                  : string_find(r, s, in->at[0], 0);
    if (at != NOT_FOUND && start <= n_chars)
        return value_integer(start + (int64_t)string_count_chars(r, value_part(s, 0, at)));
    return in->builtin->variant == FIND_OR_FAIL ? render_fail(r, "index did not find its substring")
                                                : value_integer(-1);
}

static struct value count(struct render *r, const struct invocation *in)
{
    struct value part = in->at[0];
    if (part.n == 0)
        return value_integer((int64_t)string_count_chars(r, in->self) + 1);
    int64_t n = 0;
    for (size_t at = 0; (at = string_find(r, in->self, part, at)) != NOT_FOUND; at += part.n)
        n++;
    return value_integer(n);
}

static struct value join(struct render *r, const struct invocation *in)
{
    struct value list = value_iterate(r, in->at[0]), out = value_word("");
    if (in->self.is_markup)
        return render_fail(r, "join on a string marked safe is not supported");
    for (size_t i = 0; i < list.n && render_spend(r, 1); i++) {
        if (list.items[i].kind != KIND_STRING)
            return value_misused(r, "join", list.items[i]);
        value_add_text(r, &out, value_part(in->self, 0, i > 0 ? in->self.n : 0));
        value_add_string(r, &out, list.items[i]);
    }
    return out;
}

struct value builtin_strip(struct render *r, const struct invocation *in)
{
    return string_strip(r, value_to_string(r, in->self), in->at[0], in->builtin->variant);
}

static struct value replace(struct render *r, const struct invocation *in)
{
    if (in->self.is_markup)
        return render_fail(r, "replace on a string marked safe is not supported");
    return string_replace(r, in->self, in->at[0], in->at[1], in->at[2]);
}

static struct value split_lines(struct render *r, const struct invocation *in)
{
    return string_lines(r, in->self, value_is_true(in->at[0]));
}

const struct builtin jinja_string_methods[] = {
    {"strip", "chars$?", builtin_strip, SIDE_BOTH},
    {"lstrip", "chars$?", builtin_strip, SIDE_LEFT},
    {"rstrip", "chars$?", builtin_strip, SIDE_RIGHT},
    {"split", "sep$? maxsplit#?", split, SIDE_LEFT},
    {"rsplit", "sep$? maxsplit#?", split, SIDE_RIGHT},
    {"splitlines", "keepends?", split_lines},
    {"partition", "sep$", partition},
    {"startswith", "prefix", test_affix, SIDE_LEFT},
    {"endswith", "suffix", test_affix, SIDE_RIGHT},
    {"removeprefix", "prefix$", remove_affix, SIDE_LEFT},
    {"removesuffix", "suffix$", remove_affix, SIDE_RIGHT},
    {"find", "sub$ start#?", find, FIND_FIRST},
    {"rfind", "sub$ start#?", find, FIND_LAST},
    {"index", "sub$ start#?", find, FIND_OR_FAIL},
    {"count", "sub$", count},
    {"replace", "old$ new$ count#?", replace},
    {"join", "iterable", join},
    {"format", NULL, string_format_braces},
    {"lower", "", builtin_change_case, CASE_LOWER},
    {"upper", "", builtin_change_case, CASE_UPPER},
    {"capitalize", "", builtin_change_case, CASE_CAPITALIZE},
    {"title", "", builtin_change_case, CASE_TITLE_METHOD},
    {"islower", "", builtin_is_of_class, CLASS_LOWER},
    {"isupper", "", builtin_is_of_class, CLASS_UPPER},
    {"isalpha", "", builtin_is_of_class, CLASS_ALPHA},
    {"isdigit", "", builtin_is_of_class, CLASS_DIGIT},
    {"isalnum", "", builtin_is_of_class, CLASS_ALNUM},
    {"isspace", "", builtin_is_of_class, CLASS_SPACE},
    {NULL},
};
