#include "text/jinja/value.h"

#include <string.h>

#include "text/jinja/chars.h"

struct value_brief value_brief(struct value string)
{
    struct value_brief out = {""};
    size_t n = string.n;
    if (n >= sizeof out.text)
        n = chars_previous(string.bytes, sizeof out.text - 4);
    for (size_t i = 0; i < n; i++)
        out.text[i] = (unsigned char)string.bytes[i] < ' ' ? ' ' : string.bytes[i];
    if (n < string.n)
        memcpy(out.text + n, "...", 4);
    return out;
}

struct value value_undefined(void)
{
    return (struct value){.kind = KIND_UNDEFINED, .bytes = ""};
}

struct value value_missing(struct value name)
{
    if (name.kind != KIND_STRING)
        return value_undefined();
    return (struct value){.kind = KIND_UNDEFINED, .bytes = name.bytes, .n = name.n};
}

struct value value_none(void)
{
    return (struct value){.kind = KIND_NONE};
}

struct value value_boolean(bool truth)
{
    return (struct value){.kind = KIND_BOOLEAN, .integer = truth};
}

struct value value_integer(int64_t integer)
{
    return (struct value){.kind = KIND_INTEGER, .integer = integer};
}

struct value value_float(double real)
{
    return (struct value){.kind = KIND_FLOAT, .real = real};
}

struct value value_string(const char *bytes, size_t n)
{
    return (struct value){.kind = KIND_STRING, .bytes = bytes, .n = n};
}

struct value value_word(const char *text)
{
    return value_string(text, strlen(text));
}

struct value value_list(void)
{
    static const struct value nothing;
    return (struct value){.kind = KIND_LIST, .items = &nothing};
}

struct value value_pair(struct render *r, struct value first, struct value second)
{
    struct value *items = render_take(r, 2 * sizeof *items);
    items[0] = first;
    items[1] = second;
    return (struct value){.kind = KIND_TUPLE, .items = items, .n = 2};
}

struct value value_generator(struct render *r, struct value list)
{
    struct value *unread = render_take(r, sizeof *unread);
    *unread = list;
    return (struct value){.kind = KIND_GENERATOR, .unread = unread};
}

struct value value_dict(struct render *r)
{
    struct dict *dict = render_take(r, sizeof *dict);
    dict->keys = dict->values = value_list();
    return (struct value){.kind = KIND_DICT, .dict = dict};
}

/* Puts n_new bytes after the n_old, and returns where all of them now lie; or NULL on failure. */
static const void *extend(struct render *r, struct room **room, const void *old, size_t n_old,
                          const void *new, size_t n_new)
{
    const char *start = old;
    struct room *at = *room;
    if (!render_spend(r, 1 + n_new / BYTES_PER_STEP))
        return NULL;
    if (!at || start + n_old != at->end || n_new > (size_t)(at->limit - at->end)) {
        size_t capacity = 2 * n_old + n_new + 64;
        if (!render_reserve(r, sizeof *at + capacity))
            return NULL;
        at = *room = arena_take(&r->arena, 1, sizeof *at + capacity);
        char *block = memcpy(at + 1, old, n_old);
        *at = (struct room){.end = block + n_old, .limit = block + capacity};
        start = block;
    }
    memcpy(at->end, new, n_new);
    at->end += n_new;
    return start;
}

void value_add_text(struct render *r, struct value *string, struct value more)
{
    struct value old = *string;
    if (old.n + more.n > JINJA_MAX_STRING_BYTES)
        render_error(r, "the output or a string passed the limit of %d MiB",
                     JINJA_MAX_STRING_BYTES >> 20);
    const char *start =
        more.n ? extend(r, &string->room, old.bytes, old.n, more.bytes, more.n) : NULL;
    if (!start)
        return;
    if (string->room != old.room)
        origin_copy(r, string->room, start, old);
    origin_copy(r, string->room, start + old.n, more);
    string->bytes = start;
    string->n += more.n;
}

void value_add_from(struct render *r, struct value *string, const char *text, int32_t origin)
{
    struct value more = value_word(text);
    more.origin = origin;
    value_add_text(r, string, more);
}

void value_add_word(struct render *r, struct value *string, const char *text)
{
    value_add_from(r, string, text, 0);
}

void value_add_items(struct render *r, struct value *list, const struct value *items, size_t n)
{
    const struct value *start =
        n ? extend(r, &list->room, list->items, list->n * sizeof *items, items, n * sizeof *items)
          : NULL;
    if (start) {
        list->items = start;
        list->n += n;
    }
}

void value_add_item(struct render *r, struct value *list, struct value item)
{
    value_add_items(r, list, &item, 1);
}

struct value value_part(struct value whole, size_t begin, size_t end)
{
    if (whole.kind == KIND_STRING)
        whole.bytes += begin;
    else
        whole.items += begin;
    whole.n = end - begin;
    return whole;
}

bool value_is_whole(struct value v)
{
    return v.kind == KIND_BOOLEAN || v.kind == KIND_INTEGER;
}

bool value_is_number(struct value v)
{
    return value_is_whole(v) || v.kind == KIND_FLOAT;
}

bool value_has_items(struct value v)
{
    return v.kind >= KIND_LIST && v.kind <= KIND_VIEW;
}

bool value_is_word(struct value v, const char *text)
{
    return v.kind == KIND_STRING && (v.n == 0 || v.bytes[0] == text[0]) && v.n == strlen(text) &&
           memcmp(v.bytes, text, v.n) == 0;
}

bool value_is_true(struct value v)
{
    if (value_is_number(v))
        return value_real(v) != 0;
    if (v.kind == KIND_STRING || value_has_items(v))
        return v.n > 0;
    if (v.kind == KIND_DICT)
        return v.dict->keys.n > 0;
    return v.kind != KIND_UNDEFINED && v.kind != KIND_NONE;
}

double value_real(struct value number)
{
    return number.kind == KIND_FLOAT ? number.real : (double)number.integer;
}

const char *value_type_name(struct value v)
{
    static const char *const names[] = {
        "an undefined value", "none",   "a boolean",   "an integer", "a float",
        "a string",           "a list", "a tuple",     "a range",    "a view of a dict",
        "a generator",        "a dict", "a namespace", "a loop",     "a macro",
        "a function"};
    return names[v.kind];
}

struct value value_misused(struct render *r, const char *action, struct value v)
{
    if (v.kind == KIND_UNDEFINED && v.n > 0)
        return render_fail(r, "cannot %s \"%s\", which is undefined", action, value_brief(v).text);
    return render_fail(r, "cannot %s %s", action, value_type_name(v));
}

struct value value_iterate(struct render *r, struct value v)
{
    struct value list = value_list();
    if (value_has_items(v)) {
        list = v;
        list.kind = KIND_LIST;
    } else if (v.kind == KIND_DICT) {
        list = v.dict->keys;
    } else if (v.kind == KIND_GENERATOR) {
        list = *v.unread;
        *v.unread = value_list();
    } else if (v.kind == KIND_STRING) {
        v.is_markup = false;
        for (size_t at = 0; at < v.n && !r->failed;) {
            size_t begin = at;
            chars_next(v.bytes, v.n, &at);
            value_add_item(r, &list, value_part(v, begin, at));
        }
    } else if (v.kind != KIND_UNDEFINED) {
        value_misused(r, "loop over", v);
    }
    return list;
}

struct value value_reverse(struct render *r, struct value list)
{
    struct value out = value_list();
    for (size_t i = list.n; i > 0 && !r->failed; i--)
        value_add_item(r, &out, list.items[i - 1]);
    return out;
}
