/* Ordered dicts, which also serve as namespaces and scopes. Every probe spends a step, so keys
 * chosen to collide meet the limit. */
#include <string.h>

#include "text/jinja/value.h"

/* Up to this many keys are searched in order. */
enum { FEW_KEYS = 8 };

static uint64_t mix(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * 0x9E3779B97F4A7C15;
    return hash ^ hash >> 32;
}

/* Equal keys, such as 1, 1.0 and true, hash alike. */
static uint64_t hash_of(struct render *r, struct value key)
{
    uint64_t hash = 0;
    if (key.kind == KIND_STRING && render_spend(r, key.n / 4)) {
        for (size_t i = 0; i < key.n; i++)
            hash = mix(hash, (unsigned char)key.bytes[i]);
    } else if (value_is_number(key) && value_real(key) != 0) {
        double real = value_real(key);
        memcpy(&hash, &real, sizeof hash);
        hash = mix(0, mix(0, hash));
    } else if (key.kind == KIND_TUPLE && render_enter(r)) {
        for (size_t i = 0; i < key.n && render_spend(r, 1); i++)
            hash = mix(hash, hash_of(r, key.items[i]));
        render_leave(r);
    }
    return hash;
}

const struct value *dict_find(struct render *r, const struct dict *dict, struct value key)
{
    if (!dict->slots) {
        for (size_t i = 0; i < dict->keys.n; i++)
            if (value_equals(r, dict->keys.items[i], key))
                return r->failed ? NULL : &dict->values.items[i];
        return NULL;
    }
    for (uint64_t at = hash_of(r, key); render_spend(r, 1); at++) {
        uint32_t entry = dict->slots[at & (dict->n_slots - 1)];
        if (entry == 0)
            break;
        if (value_equals(r, dict->keys.items[entry - 1], key))
            return &dict->values.items[entry - 1];
    }
    return NULL;
}

static void index_key(struct render *r, struct dict *dict, size_t position)
{
    uint64_t at = hash_of(r, dict->keys.items[position]);
    while (dict->slots[at & (dict->n_slots - 1)] != 0 && render_spend(r, 1))
        at++;
    dict->slots[at & (dict->n_slots - 1)] = (uint32_t)position + 1;
}

void dict_set(struct render *r, struct dict *dict, struct value key, struct value value)
{
    if (key.kind == KIND_LIST || key.kind == KIND_DICT)
        value_misused(r, "make a key of", key);
    const struct value *found = dict_find(r, dict, key);
    if (found) {
        *(struct value *)found = value;
        return;
    }
    value_add_item(r, &dict->values, value);
    value_add_item(r, &dict->keys, key);
    size_t n = dict->keys.n, first_new = n - 1;
    if (r->failed || n <= FEW_KEYS)
        return;
    if (2 * n > dict->n_slots) {
        size_t n_slots = dict->slots ? 2 * dict->n_slots : 4 * (size_t)FEW_KEYS;
        if (!render_reserve(r, n_slots * sizeof *dict->slots))
            return;
        dict->slots = arena_take(&r->arena, n_slots, sizeof *dict->slots);
        dict->n_slots = n_slots;
        first_new = 0;
    }
    for (size_t i = first_new; i < n && !r->failed; i++)
        index_key(r, dict, i);
}

/* Empties a list that has no copies, and keeps its memory. */
static struct value recycled(struct value list)
{
    if (list.room)
        list.room->end = (char *)list.items;
    return value_part(list, 0, 0);
}

void dict_clear(struct dict *dict)
{
    *dict = (struct dict){recycled(dict->keys), recycled(dict->values)};
}

struct value dict_pairs(struct render *r, const struct dict *dict)
{
    struct value pairs = value_list();
    for (size_t i = 0; i < dict->keys.n && !r->failed; i++)
        value_add_item(r, &pairs, value_pair(r, dict->keys.items[i], dict->values.items[i]));
    return pairs;
}
