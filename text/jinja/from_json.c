/* From jansson's values to a template's. */
#include "text/jinja/value.h"

static struct value from_object(struct render *r, json_t *object)
{
    struct value out = value_dict(r);
    for (void *at = json_object_iter(object); at && !r->failed;
         at = json_object_iter_next(object, at))
        dict_set(r, out.dict, value_word(json_object_iter_key(at)),
                 value_from_json(r, json_object_iter_value(at)));
    return out;
}

static struct value from_array(struct render *r, const json_t *array)
{
    struct value out = value_list();
    for (size_t i = 0; i < json_array_size(array) && !r->failed; i++)
        value_add_item(r, &out, value_from_json(r, json_array_get(array, i)));
    return out;
}

struct value value_from_json(struct render *r, const json_t *json)
{
    struct value out = value_none();
    if (!render_enter(r))
        return out;
    if (json_is_object(json))
        out = from_object(r, (json_t *)json);
    else if (json_is_array(json))
        out = from_array(r, json);
    else if (json_is_string(json))
        out = value_string(json_string_value(json), json_string_length(json));
    else if (json_is_integer(json))
        out = value_integer(json_integer_value(json));
    else if (json_is_real(json))
        out = value_float(json_real_value(json));
    else if (json_is_boolean(json))
        out = value_boolean(json_is_true(json));
    render_leave(r);
    return out;
}
