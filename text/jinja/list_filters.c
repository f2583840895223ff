/* Filters over the items of a value. */
#include "text/jinja/chars.h"
#include "text/jinja/interpreter.h"

enum { REJECTS = 1, BY_ATTRIBUTE = 2 };

static struct value path_key(struct value part)
{
    int64_t index = 0;
    for (size_t i = 0; i < part.n; i++) {
        if (part.bytes[i] < '0' || part.bytes[i] > '9' || i > 15)
            return part;
        index = 10 * index + part.bytes[i] - '0';
    }
    return part.n > 0 ? value_integer(index) : part;
}

/* A path is none for the item itself, a key, or keys with dots between, as in "function.name". */
static struct value follow(struct render *r, struct value item, struct value path,
                           struct value fallback)
{
    while (path.kind != KIND_NONE && render_spend(r, 1)) {
        struct value key = path;
        path = value_none();
        if (key.kind == KIND_STRING) {
            size_t dot = string_find(r, key, value_word("."), 0);
            path = dot == NOT_FOUND ? path : value_part(key, dot + 1, key.n);
            key = path_key(value_part(key, 0, dot == NOT_FOUND ? key.n : dot));
        }
        item = value_item(r, item, key);
        item = item.kind == KIND_UNDEFINED && fallback.kind != KIND_NONE ? fallback : item;
    }
    return item;
}

static struct value key_of(struct render *r, struct value item, struct value path,
                           struct value keeps_case)
{
    struct value key = follow(r, item, path, value_none());
    return key.kind == KIND_STRING && !value_is_true(keeps_case)
               ? string_change_case(r, key, CASE_LOWER)
               : key;
}

static struct value sort_by(struct render *r, struct value list, struct value path,
                            struct value keeps_case, struct value reverse)
{
    struct value keys = value_list();
    if (path.kind == KIND_STRING && string_find(r, path, value_word(","), 0) != NOT_FOUND)
        return render_fail(r, "sorting by several attributes is not supported");
    for (size_t i = 0; i < list.n && !r->failed; i++)
        value_add_item(r, &keys, key_of(r, list.items[i], path, keeps_case));
    return value_sort(r, list, keys, value_is_true(reverse));
}

static struct value sort(struct render *r, const struct invocation *in)
{
    return sort_by(r, value_iterate(r, in->self), in->at[2], in->at[1], in->at[0]);
}

static struct value sort_dict(struct render *r, const struct invocation *in)
{
    bool by_value = value_is_word(in->at[1], "value");
    if (in->self.kind != KIND_DICT)
        return value_misused(r, "apply dictsort to", in->self);
    if (in->given[1] && !by_value && !value_is_word(in->at[1], "key"))
        return render_fail(r, "dictsort sorts by \"key\" or by \"value\"");
    return sort_by(r, dict_pairs(r, in->self.dict), value_integer(by_value), in->at[0], in->at[2]);
}

static struct value unique(struct render *r, const struct invocation *in)
{
    struct value list = value_iterate(r, in->self), seen = value_dict(r);
    for (size_t i = 0; i < list.n && !r->failed; i++) {
        struct value key = key_of(r, list.items[i], in->at[1], in->at[0]);
        if (!dict_find(r, seen.dict, key))
            dict_set(r, seen.dict, key, list.items[i]);
    }
    return value_generator(r, seen.dict->values);
}

static struct value extreme(struct render *r, const struct invocation *in)
{
    struct value list = value_iterate(r, in->self), best = value_undefined(), best_key = best;
    for (size_t i = 0; i < list.n && !r->failed; i++) {
        struct value key = key_of(r, list.items[i], in->at[1], in->at[0]);
        if (i == 0 || value_order(r, key, best_key) == in->builtin->variant) {
            best = list.items[i];
            best_key = key;
        }
    }
    return best;
}

static struct value sum(struct render *r, const struct invocation *in)
{
    struct value list = value_iterate(r, in->self);
    struct value total = in->given[1] ? in->at[1] : value_integer(0);
    for (size_t i = 0; i < list.n && render_spend(r, 1); i++)
        total = value_operate(r, DO_ADD, total, follow(r, list.items[i], in->at[0], value_none()));
    return total;
}

static struct value join(struct render *r, const struct invocation *in)
{
    struct value list = value_iterate(r, in->self), out = value_word("");
    for (size_t i = 0; i < list.n && render_spend(r, 1); i++) {
        if (i > 0 && in->given[0])
            value_add_string(r, &out, in->at[0]);
        value_add_string(r, &out, follow(r, list.items[i], in->at[1], value_none()));
    }
    return out;
}

/* map and the selections take any false value, such as none, for an empty list. */
static struct value items_if_any(struct render *r, struct value v)
{
    return value_is_true(v) ? value_iterate(r, v) : value_list();
}

/* The arguments after the first n. */
static struct arguments rest_of(const struct invocation *in, size_t n)
{
    return (struct arguments){value_part(in->raw.list, n, in->raw.list.n), in->raw.named};
}

static struct value map(struct render *r, const struct invocation *in)
{
    struct value list = items_if_any(r, in->self), out = value_list(), given = in->raw.list;
    const struct dict *named = given.n == 0 ? in->raw.named : NULL;
    const struct value *path = named ? dict_find(r, named, value_word("attribute")) : NULL;
    const struct value *fallback = named ? dict_find(r, named, value_word("default")) : NULL;
    const struct builtin *filter = given.n > 0 ? builtin_filter(given.items[0]) : NULL;
    if (given.n > 0 && !filter)
        return builtin_refuse(r, "filter", given.items[0]);
    if (!filter && (!path || named->keys.n > (fallback ? 2 : 1)))
        return render_fail(r, "map takes a filter's name, or attribute= and perhaps default=");
    for (size_t i = 0; i < list.n && !r->failed; i++)
        value_add_item(r, &out,
                       filter
                           ? builtin_call(r, filter, list.items[i], rest_of(in, 1))
                           : follow(r, list.items[i], *path, fallback ? *fallback : value_none()));
    return value_generator(r, out);
}

static struct value choose(struct render *r, const struct invocation *in)
{
    struct value list = items_if_any(r, in->self), out = value_list(), given = in->raw.list;
    size_t test_at = in->builtin->variant & BY_ATTRIBUTE ? 1 : 0;
    if (given.n < test_at)
        return render_fail(r, "%s needs the name of an attribute", in->builtin->name);
    const struct builtin *test =
        given.n > test_at ? builtin_find(jinja_tests, given.items[test_at]) : NULL;
    if (given.n > test_at && !test)
        return builtin_refuse(r, "test", given.items[test_at]);
    for (size_t i = 0; i < list.n && render_spend(r, 1); i++) {
        struct value v =
            follow(r, list.items[i], test_at ? given.items[0] : value_none(), value_none());
        v = test ? builtin_call(r, test, v, rest_of(in, test_at + 1)) : v;
        if (value_is_true(v) != (bool)(in->builtin->variant & REJECTS))
            value_add_item(r, &out, list.items[i]);
    }
    return value_generator(r, out);
}

static struct value as_list(struct render *r, const struct invocation *in)
{
    return value_iterate(r, in->self);
}

static struct value end_item(struct render *r, const struct invocation *in)
{
    struct value v = in->self;
    bool is_first = in->builtin->variant == SIDE_LEFT;
    if (v.kind == KIND_GENERATOR && !is_first)
        return value_misused(r, "take the last item of", v);
    struct value list = v.kind == KIND_STRING ? v : value_iterate(r, v);
    if (v.kind == KIND_GENERATOR && list.n > 0)
        *v.unread = value_part(list, 1, list.n);
    return value_item(r, list, value_integer(is_first ? 0 : -1));
}

static struct value reverse(struct render *r, const struct invocation *in)
{
    if (in->self.kind == KIND_STRING)
        return value_slice(r, in->self,
                           (struct value[]){value_none(), value_none(), value_integer(-1)});
    struct value list = value_reverse(r, value_iterate(r, in->self));
    return in->self.kind == KIND_GENERATOR ? list : value_generator(r, list);
}

static struct value items(struct render *r, const struct invocation *in)
{
    if (in->self.kind == KIND_DICT)
        return value_generator(r, dict_pairs(r, in->self.dict));
    return in->self.kind == KIND_UNDEFINED ? value_generator(r, value_list())
                                           : value_misused(r, "take the items of", in->self);
}

const struct builtin jinja_list_filters[] = {
    {"list", "", as_list},
    {"first", "", end_item, SIDE_LEFT},
    {"last", "", end_item, SIDE_RIGHT},
    {"reverse", "", reverse},
    {"items", "", items},
    {"join", "d? attribute?", join},
    {"map", NULL, map},
    {"select", NULL, choose},
    {"reject", NULL, choose, REJECTS},
    {"selectattr", NULL, choose, BY_ATTRIBUTE},
    {"rejectattr", NULL, choose, BY_ATTRIBUTE | REJECTS},
    {"sort", "reverse? case_sensitive? attribute?", sort},
    {"dictsort", "case_sensitive? by? reverse?", sort_dict},
    {"unique", "case_sensitive? attribute?", unique},
    {"min", "case_sensitive? attribute?", extreme, -1},
    {"max", "case_sensitive? attribute?", extreme, 1},
    {"sum", "attribute? start?", sum},
    {NULL},
};
