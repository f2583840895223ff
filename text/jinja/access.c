/* Attributes, items and slices. What a value lacks is undefined, and no error. */
#include <string.h>

#include "text/jinja/chars.h"
#include "text/jinja/interpreter.h"

/* For each kind: our methods; the rest of Python's, which must not pass for undefined; and those
 * that would change the value, which transformers' sandbox hides. Spaces surround each name. */
static const struct attributes {
    const struct builtin *methods;
    const char *unsupported, *hidden;
} attributes[KIND_FUNCTION + 1] = {
    [KIND_STRING] = {jinja_string_methods,
                     " casefold center encode expandtabs format_map isascii isdecimal isidentifier"
                     " isnumeric isprintable istitle ljust maketrans rindex rjust rpartition"
                     " swapcase translate zfill "},
    [KIND_INTEGER] = {NULL, " real imag numerator denominator bit_length bit_count to_bytes "},
    [KIND_FLOAT] = {NULL, " real imag is_integer hex as_integer_ratio "},
    [KIND_LIST] = {jinja_list_methods, " copy ",
                   " append clear extend insert pop remove reverse sort "},
    [KIND_TUPLE] = {jinja_list_methods},
    [KIND_RANGE] = {jinja_list_methods, " start stop step "},
    [KIND_DICT] = {jinja_dict_methods, " fromkeys ", " clear pop popitem setdefault update "},
    [KIND_LOOP] = {jinja_loop_methods, " changed "},
    [KIND_MACRO] = {NULL, " name arguments caller catch_kwargs catch_varargs "},
};

static bool is_listed(const char *names, struct value name)
{
    for (const char *at = names; at && at[1]; at = strchr(at + 1, ' '))
        if (name.n > 0 && at[1] == name.bytes[0] && strcspn(at + 1, " ") == name.n &&
            memcmp(at + 1, name.bytes, name.n) == 0)
            return true;
    return false;
}

static struct value find_item(struct render *r, const struct dict *dict, struct value key)
{
    const struct value *found = dict_find(r, dict, key);
    return found ? *found : value_missing(key);
}

struct value value_attribute(struct render *r, struct value v, struct value name)
{
    if (v.kind == KIND_UNDEFINED)
        return value_misused(r, "look inside", v);
    const struct attributes *known = &attributes[v.kind];
    const struct builtin *method = known->methods ? builtin_find(known->methods, name) : NULL;
    render_spend(r, 2);
    if (method) {
        struct value *self = render_take(r, sizeof *self);
        *self = v;
        return (struct value){.kind = KIND_FUNCTION, .function = method, .self = self};
    }
    if (is_listed(known->unsupported, name))
        return builtin_refuse(r, "method", name);
    if (is_listed(known->hidden, name))
        return value_missing(name);
    if (v.kind == KIND_DICT || v.kind == KIND_NAMESPACE)
        return find_item(r, v.dict, name);
    return v.kind == KIND_LOOP ? loop_attribute(r, v.loop, name) : value_missing(name);
}

static bool has_positions(struct value v)
{
    return v.kind == KIND_STRING || (value_has_items(v) && v.kind != KIND_VIEW);
}

/* Walks from the nearer end, so text[0] and text[-1] cost nothing. */
static struct value char_at(struct render *r, struct value s, int64_t index)
{
    size_t at = index >= 0 ? string_skip_chars(r, s, (size_t)index) : s.n;
    for (; index < 0 && at > 0 && render_spend(r, 1); index++)
        at = chars_previous(s.bytes, at);
    if (index < 0 || at == s.n)
        return value_undefined();
    size_t end = at;
    chars_next(s.bytes, s.n, &end);
    return value_part(s, at, end);
}

struct value value_item(struct render *r, struct value v, struct value key)
{
    if (v.kind == KIND_UNDEFINED)
        return value_misused(r, "look inside", v);
    const struct value *found = v.kind == KIND_DICT ? dict_find(r, v.dict, key) : NULL;
    if (found)
        return *found;
    if (key.kind == KIND_STRING)
        return value_attribute(r, v, key);
    if (!has_positions(v) || !value_is_whole(key))
        return value_undefined();
    if (v.kind == KIND_STRING)
        return char_at(r, v, key.integer);
    int64_t index = key.integer < 0 ? key.integer + (int64_t)v.n : key.integer;
    return index >= 0 && index < (int64_t)v.n ? v.items[index] : value_undefined();
}

static int64_t clamp_bound(struct value bound, int64_t n, int64_t step, int64_t fallback)
{
    if (bound.kind == KIND_NONE)
        return fallback;
    int64_t at = bound.integer < 0 ? bound.integer + n : bound.integer;
    int64_t low = step < 0 ? -1 : 0, high = n + low;
    return at < low ? low : at > high ? high : at;
}

struct value value_slice(struct render *r, struct value v, const struct value bounds[3])
{
    if (!has_positions(v))
        return value_misused(r, "slice", v);
    for (int i = 0; i < 3; i++)
        if (bounds[i].kind != KIND_NONE && !value_is_whole(bounds[i]))
            return value_misused(r, "bound a slice with", bounds[i]);
    bool is_string = v.kind == KIND_STRING;
    int64_t n = (int64_t)(is_string ? string_count_chars(r, v) : v.n);
    int64_t step = bounds[2].kind == KIND_NONE ? 1 : bounds[2].integer;
    if (step == 0)
        return render_fail(r, "a slice's step cannot be 0");
    int64_t begin = clamp_bound(bounds[0], n, step, step < 0 ? n - 1 : 0);
    int64_t end = clamp_bound(bounds[1], n, step, step < 0 ? -1 : n);
    if (step == 1) {
        size_t from = (size_t)begin, to = (size_t)(end < begin ? begin : end);
        return is_string ? value_part(v, string_skip_chars(r, v, from), string_skip_chars(r, v, to))
                         : value_part(v, from, to);
    }
    struct value all = value_iterate(r, v), out = value_part(v, 0, 0);
    step = step > n ? n + 1 : step;
    for (int64_t i = begin; (step > 0 ? i < end : i > end) && !r->failed; i += step) {
        if (is_string)
            value_add_string(r, &out, all.items[i]);
        else
            value_add_item(r, &out, all.items[i]);
    }
    return out;
}
