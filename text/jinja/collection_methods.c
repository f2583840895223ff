/* The methods of dicts and lists. None of them changes its value. */
#include "text/jinja/builtin.h"

enum { VIEW_KEYS, VIEW_VALUES, VIEW_ITEMS };

static struct value get(struct render *r, const struct invocation *in)
{
    const struct value *found = dict_find(r, in->self.dict, in->at[0]);
    return found ? *found : in->at[1];
}

static struct value view(struct render *r, const struct invocation *in)
{
    const struct dict *dict = in->self.dict;
    struct value out = in->builtin->variant == VIEW_KEYS     ? dict->keys
                       : in->builtin->variant == VIEW_VALUES ? dict->values
                                                             : dict_pairs(r, dict);
    out.kind = KIND_VIEW;
    return out;
}

static struct value copy(struct render *r, const struct invocation *in)
{
    (void)r;
    return in->self;
}

static struct value count(struct render *r, const struct invocation *in)
{
    int64_t n = 0;
    for (size_t i = 0; i < in->self.n && !r->failed; i++)
        n += value_equals(r, in->self.items[i], in->at[0]);
    return value_integer(n);
}

static struct value index_of(struct render *r, const struct invocation *in)
{
    for (size_t i = 0; i < in->self.n && !r->failed; i++)
        if (value_equals(r, in->self.items[i], in->at[0]))
            return value_integer((int64_t)i);
    return render_fail(r, "index did not find its value");
}

const struct builtin jinja_dict_methods[] = {
    {"get", "key default?", get},
    {"keys", "", view, VIEW_KEYS},
    {"values", "", view, VIEW_VALUES},
    {"items", "", view, VIEW_ITEMS},
    {"copy", "", copy},
    {NULL},
};

const struct builtin jinja_list_methods[] = {
    {"count", "value", count},
    {"index", "value", index_of},
    {NULL},
};
