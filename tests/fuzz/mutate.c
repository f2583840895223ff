#include "tests/fuzz/mutate.h"

#include <stdlib.h>

#include "base/random.h"

size_t mutator_draw(struct mutator *m, size_t n)
{
    return n > 0 ? random_bits(m->seed, m->n_drawn++) % n : 0;
}

static struct span any_of(const struct corpus *corpus, struct mutator *m)
{
    return span_of(&corpus->items[mutator_draw(m, (size_t)corpus->n)]);
}

static struct span any_part(struct span bytes, struct mutator *m)
{
    size_t begin = mutator_draw(m, bytes.size), n = 1 + mutator_draw(m, 2U << mutator_draw(m, 6));
    return span_part(bytes, begin, n < bytes.size - begin ? begin + n : bytes.size);
}

static struct span any_word(struct mutator *m)
{
    return m->words.n > 0 ? any_of(&m->words, m) : any_part(any_of(&m->seeds, m), m);
}

/* Near a power of two, where sizes overflow. */
static int64_t edge_integer(struct mutator *m)
{
    static const int shifts[] = {0,  0,  1,  2,  3,  4,  6,  7,  8,  12, 15,
                                 16, 18, 20, 22, 30, 31, 32, 53, 62, 63};
    uint64_t value = (UINT64_C(1) << shifts[mutator_draw(m, COUNT_OF(shifts))]) - 1;
    value += mutator_draw(m, 3);
    return (int64_t)(mutator_draw(m, 8) == 0 ? -value : value);
}

void mutate_bytes(struct buffer *input, struct mutator *m)
{
    /* Headers matter most, and lie at either end. */
    size_t at = mutator_draw(m, input->size >> mutator_draw(m, 5)), n_cut = 0;
    at = mutator_draw(m, 4) == 0 ? input->size - at : at;
    int64_t integer = edge_integer(m);
    struct buffer piece = {0};
    switch (mutator_draw(m, 8)) {
    case 0:
        buffer_append(&piece, &(uint8_t){input->data[at] ^ 1U << mutator_draw(m, 8)}, n_cut = 1);
        break;
    case 1:
        buffer_append(&piece, &integer, n_cut = 1U << mutator_draw(m, 4));
        break;
    case 2:
        buffer_format(&piece, "%lld", (long long)integer);
        n_cut = strspn(input->data + at, "0123456789");
        break;
    case 3:
        n_cut = mutator_draw(m, 8) == 0 ? input->size : 1 + mutator_draw(m, 8);
        break;
    case 4:
        span_append(&piece, any_part(any_of(&m->seeds, m), m));
        n_cut = mutator_draw(m, 2) * piece.size;
        break;
    case 5: {
        struct span part = any_part(span_part(span_of(input), at, input->size), m);
        at = (size_t)(part.data - input->data);
        for (size_t n = 1 + mutator_draw(m, 1U << mutator_draw(m, 9)); n > 0; n--)
            span_append(&piece, part);
        break;
    }
    default:
        span_append(&piece, any_word(m));
        n_cut = strspn(input->data + at, "abcdefghijklmnopqrstuvwxyz_");
    }
    if (n_cut < input->size - at)
        span_append(&piece, span_part(span_of(input), at + n_cut, input->size));
    buffer_truncate(input, at);
    span_append(input, span_of(&piece));
    buffer_close(&piece);
}

void safetensors_join(struct buffer *out, const json_t *header, struct span data)
{
    char *text = json_dumps(header, JSON_COMPACT);
    uint64_t n = strlen(text);
    buffer_append(out, &n, sizeof n);
    buffer_append(out, text, n);
    span_append(out, data);
    free(text);
}

json_t *safetensors_split(struct span *data, struct span file)
{
    uint64_t n = 0;
    if (file.size < sizeof n)
        return NULL;
    memcpy(&n, file.data, sizeof n);
    if (n > file.size - sizeof n)
        return NULL;
    *data = span_part(file, sizeof n + n, file.size);
    return bundle_parse(span_part(file, sizeof n, sizeof n + n));
}

struct document {
    json_t *root;
    struct span rest;
    bool is_safetensors;
};

static struct document document_parse(struct span input)
{
    struct document d = {0};
    json_error_t end;
    d.root = safetensors_split(&d.rest, input);
    d.is_safetensors = d.root != NULL;
    if (!d.root) {
        d.root = json_loadb(input.data, input.size, JSON_ALLOW_NUL | JSON_DISABLE_EOF_CHECK, &end);
        d.rest = span_part(input, d.root ? (size_t)end.position : 0, input.size);
    }
    return d;
}

struct place {
    json_t *parent, *value; /* the value is NULL in an empty parent */
    const char *key;        /* NULL in an array */
    size_t index;
};

/* A walk down from the root, so that a setting is as likely as the whole vocabulary beside it. */
static struct place any_place(json_t *parent, struct mutator *m)
{
    for (;;) {
        size_t n = json_object_size(parent) + json_array_size(parent);
        struct place place = {.parent = parent, .index = mutator_draw(m, n)};
        void *member = json_object_iter(parent);
        for (size_t i = 0; member && i < place.index; i++)
            member = json_object_iter_next(parent, member);
        place.key = json_object_iter_key(member);
        place.value = member ? json_object_iter_value(member) : json_array_get(parent, place.index);
        if ((!json_is_object(place.value) && !json_is_array(place.value)) ||
            mutator_draw(m, 6) == 0)
            return place;
        parent = place.value;
    }
}

static json_t *changed_text(struct span text, struct mutator *m)
{
    bool is_word = mutator_draw(m, 2) == 0;
    struct buffer copy = buffer_of(is_word ? any_word(m) : text);
    if (!is_word)
        mutate_bytes(&copy, m);
    json_t *string = json_text(copy.data, copy.size);
    buffer_close(&copy);
    return string;
}

static json_t *any_value(struct mutator *m)
{
    static const char *const values[] = {
        "null", "true", "false", "[]",     "{}",    "\"\"",  "[0]",         "[[]]",   "[{}]",
        "0.5",  "-0.0", "1e30",  "1e-320", "1e-46", "1e308", "\"\\u0000\"", "\"..\"", "\"%s%n\""};
    size_t choice = mutator_draw(m, 4);
    return choice == 0   ? json_integer(edge_integer(m))
           : choice == 1 ? changed_text(span_of_text(""), m)
                         : json_loads(values[mutator_draw(m, COUNT_OF(values))],
                                      JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
}

/* Mostly of the old value's type. */
static json_t *changed_value(const json_t *old, struct mutator *m)
{
    if (mutator_draw(m, 4) == 0)
        return any_value(m);
    if (json_is_string(old))
        return changed_text((struct span){json_string_value(old), json_string_length(old)}, m);
    if (json_is_boolean(old))
        return json_boolean(json_is_false(old));
    if (json_is_integer(old) && mutator_draw(m, 2) == 0)
        return json_integer((int64_t)((uint64_t)json_integer_value(old) + mutator_draw(m, 5) - 2));
    return json_is_integer(old) ? json_integer(edge_integer(m)) : any_value(m);
}

/* These two take the value's reference. */

static void replace(struct place place, json_t *value)
{
    if (place.key)
        json_object_set_new(place.parent, place.key, value);
    else
        json_array_set_new(place.parent, place.index, value);
}

static void add(struct place place, const char *key, json_t *value)
{
    if (json_is_object(place.parent))
        json_object_set_new(place.parent, key, value);
    else
        json_array_insert_new(place.parent, place.index, value);
}

static void change_tree(json_t *root, struct mutator *m)
{
    struct place place = any_place(root, m);
    json_t *key = changed_text(span_of_text(place.key ? place.key : ""), m);
    switch (mutator_draw(m, 10)) {
    case 0:
        if (place.key)
            json_object_del(place.parent, place.key);
        else
            json_array_remove(place.parent, place.index);
        break;
    case 1:
        add(place, json_string_value(key), json_deep_copy(place.value));
        break;
    case 2:
        add(place, json_string_value(key), any_value(m));
        break;
    case 3:
        replace(place, json_deep_copy(any_place(root, m).value));
        break;
    case 4: {
        json_t *donor = document_parse(any_of(&m->seeds, m)).root;
        struct place from = any_place(donor, m);
        add(place, from.key ? from.key : "", json_incref(from.value));
        json_decref(donor);
        break;
    }
    default:
        replace(place, changed_value(place.value, m));
    }
    json_decref(key);
}

bool mutate_json(struct buffer *input, struct mutator *m)
{
    struct document d = document_parse(span_of(input));
    if (!d.root)
        return false;
    do
        change_tree(d.root, m);
    while (mutator_draw(m, 3) == 0);
    struct buffer out = {0};
    if (d.is_safetensors) {
        safetensors_join(&out, d.root, d.rest);
    } else {
        char *text = json_dumps(d.root, JSON_COMPACT);
        buffer_format(&out, "%s", text);
        span_append(&out, d.rest);
        free(text);
    }
    json_decref(d.root);
    buffer_close(input);
    *input = out;
    return true;
}
