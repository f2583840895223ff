/* Equality, order and membership, by Python's rules. */
#include <string.h>

#include "text/jinja/chars.h"
#include "text/jinja/value.h"

static int order_numbers(struct value a, struct value b)
{
    if (value_is_whole(a) && value_is_whole(b))
        return (a.integer > b.integer) - (a.integer < b.integer);
    long double x = a.kind == KIND_FLOAT ? a.real : (long double)a.integer;
    long double y = b.kind == KIND_FLOAT ? b.real : (long double)b.integer;
    return x < y ? -1 : x > y ? 1 : x == y ? 0 : UNORDERED;
}

static size_t count_equal_items(struct render *r, struct value a, struct value b)
{
    size_t n = 0;
    while (n < a.n && n < b.n && value_equals(r, a.items[n], b.items[n]))
        n++;
    return n;
}

static bool dicts_equal(struct render *r, const struct dict *a, const struct dict *b)
{
    bool same = a->keys.n == b->keys.n;
    for (size_t i = 0; same && a != b && i < a->keys.n; i++) {
        const struct value *other = dict_find(r, b, a->keys.items[i]);
        same = other && value_equals(r, a->values.items[i], *other);
    }
    return same;
}

bool value_equals(struct render *r, struct value a, struct value b)
{
    if (a.kind == KIND_STRING && b.kind == KIND_STRING)
        return render_spend(r, 1 + (a.n == b.n ? a.n / BYTES_PER_STEP : 0)) && a.n == b.n &&
               memcmp(a.bytes, b.bytes, a.n) == 0;
    if (!render_enter(r))
        return false;
    bool same = a.kind == b.kind;
    if (value_is_number(a) && value_is_number(b))
        same = order_numbers(a, b) == 0;
    else if (same && a.kind == KIND_VIEW)
        render_error(r, "comparing views of dicts is not supported");
    else if (same && value_has_items(a))
        same = a.n == b.n && count_equal_items(r, a, b) == a.n;
    else if (same && a.kind == KIND_DICT)
        same = dicts_equal(r, a.dict, b.dict);
    else if (same && a.kind > KIND_NONE)
        same = a.bytes == b.bytes;
    render_leave(r);
    return same;
}

int value_order(struct render *r, struct value a, struct value b)
{
    if (!render_enter(r))
        return 0;
    int order = (a.n > b.n) - (a.n < b.n);
    size_t n = a.n < b.n ? a.n : b.n;
    if (value_is_number(a) && value_is_number(b)) {
        order = order_numbers(a, b);
    } else if (a.kind == b.kind && a.kind == KIND_STRING) {
        int bytes = render_spend(r, n / BYTES_PER_STEP) ? memcmp(a.bytes, b.bytes, n) : 0;
        order = bytes < 0 ? -1 : bytes > 0 ? 1 : order;
    } else if (a.kind == b.kind && (a.kind == KIND_LIST || a.kind == KIND_TUPLE)) {
        size_t at = count_equal_items(r, a, b);
        order = at < n ? value_order(r, a.items[at], b.items[at]) : order;
    } else {
        render_error(r, "cannot order %s and %s", value_type_name(a), value_type_name(b));
    }
    render_leave(r);
    return order;
}

bool value_contains(struct render *r, struct value whole, struct value part)
{
    if (whole.kind == KIND_STRING) {
        if (part.kind != KIND_STRING)
            value_misused(r, "search a string for", part);
        return !r->failed && string_find(r, whole, part, 0) != NOT_FOUND;
    }
    if (whole.kind == KIND_DICT) {
        if (part.kind == KIND_LIST || part.kind == KIND_DICT)
            value_misused(r, "make a key of", part);
        return dict_find(r, whole.dict, part) != NULL;
    }
    if (whole.kind != KIND_UNDEFINED && whole.kind != KIND_GENERATOR && !value_has_items(whole))
        value_misused(r, "search", whole);
    struct value list = value_iterate(r, whole);
    for (size_t i = 0; i < list.n && !r->failed; i++)
        if (value_equals(r, list.items[i], part)) {
            if (whole.kind == KIND_GENERATOR)
                *whole.unread = value_part(list, i + 1, list.n);
            return true;
        }
    return false;
}

/* A merge sort, since qsort() is not stable and needs an order that cannot fail half-way. */
static void sort_positions(struct render *r, uint32_t *at, uint32_t *spare, size_t n,
                           const struct value *keys, int later)
{
    if (n < 2 || r->failed)
        return;
    size_t half = n / 2;
    sort_positions(r, at, spare, half, keys, later);
    sort_positions(r, at + half, spare, n - half, keys, later);
    for (size_t k = 0, i = 0, j = half; k < n; k++) {
        bool right = i == half || (j < n && value_order(r, keys[at[i]], keys[at[j]]) == later);
        spare[k] = right ? at[j++] : at[i++];
    }
    memcpy(at, spare, n * sizeof *at);
}

struct value value_sort(struct render *r, struct value items, struct value keys, bool reverse)
{
    struct value sorted = value_list();
    if (!render_reserve(r, 2 * items.n * sizeof(uint32_t)))
        return sorted;
    uint32_t *at = arena_take(&r->arena, 2 * items.n, sizeof *at);
    for (size_t i = 0; i < items.n; i++)
        at[i] = (uint32_t)i;
    sort_positions(r, at, at + items.n, items.n, keys.items, reverse ? -1 : 1);
    for (size_t i = 0; i < items.n; i++)
        value_add_item(r, &sorted, items.items[at[i]]);
    return sorted;
}
