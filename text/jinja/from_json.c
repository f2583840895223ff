/* From jansson's values to a template's, each with its origin. */
#include <stdlib.h>

#include "base/memory.h"
#include "text/jinja/value.h"

struct source_entry {
    uintptr_t address;
    int32_t origin;
};

struct reader {
    struct render *r;
    struct source_entry *sources; /* by address */
    size_t n_sources;
};

static struct value from_json(const struct reader *reader, const json_t *json, int32_t origin);

static int compare_addresses(const void *a, const void *b)
{
    const struct source_entry *first = a, *second = b;
    return (first->address > second->address) - (first->address < second->address);
}

static struct value from_object(const struct reader *reader, json_t *object, int32_t origin)
{
    struct render *r = reader->r;
    struct value out = value_dict(r);
    for (void *at = json_object_iter(object); at && !r->failed;
         at = json_object_iter_next(object, at)) {
        struct value key = value_word(json_object_iter_key(at));
        key.origin = origin;
        dict_set(r, out.dict, key, from_json(reader, json_object_iter_value(at), origin));
    }
    return out;
}

static struct value from_array(const struct reader *reader, const json_t *array, int32_t origin)
{
    struct value out = value_list();
    for (size_t i = 0; i < json_array_size(array) && !reader->r->failed; i++)
        value_add_item(reader->r, &out, from_json(reader, json_array_get(array, i), origin));
    return out;
}

static struct value from_json(const struct reader *reader, const json_t *json, int32_t origin)
{
    struct value out = value_none();
    if (!render_enter(reader->r))
        return out;
    const struct source_entry key = {.address = (uintptr_t)json};
    const struct source_entry *listed =
        bsearch(&key, reader->sources, reader->n_sources, sizeof key, compare_addresses);
    origin = listed ? listed->origin : origin;
    if (json_is_object(json))
        out = from_object(reader, (json_t *)json, origin);
    else if (json_is_array(json))
        out = from_array(reader, json, origin);
    else if (json_is_string(json))
        out = value_string(json_string_value(json), json_string_length(json));
    else if (json_is_integer(json))
        out = value_integer(json_integer_value(json));
    else if (json_is_real(json))
        out = value_float(json_real_value(json));
    else if (json_is_boolean(json))
        out = value_boolean(json_is_true(json));
    out.origin = origin;
    render_leave(reader->r);
    return out;
}

struct value value_from_input(struct render *r, const struct jinja_input *input)
{
    size_t n = (size_t)input->n_sources;
    struct reader reader = {r, memory_zeroed(n + 1, sizeof *reader.sources), n};
    for (int32_t i = 0; i < input->n_sources; i++)
        reader.sources[i] = (struct source_entry){(uintptr_t)input->sources[i], i + 1};
    qsort(reader.sources, n, sizeof *reader.sources, compare_addresses);
    struct value out = from_json(&reader, input->variables, 0);
    free(reader.sources);
    return out;
}
