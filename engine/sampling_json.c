#include "engine/sampling_json.h"

#include <string.h>

#include "base/json.h"
#include "base/range.h"

enum { MAX_STOPS = 64, MAX_STOP_BYTES = 1024 };

static bool get_real(double *out, const json_t *object, const char *key, double min, double max,
                     struct error *err)
{
    return json_get_double(out, object, key, JSON_OPTIONAL, err) &&
           (!json_member(object, key) || (*out >= min && *out <= max) ||
            error_field(err, key, "is %g, but must be from %g to %g", *out, min, max));
}

static bool get_penalty(float *out, const json_t *object, const char *key, double min, double max,
                        struct error *err)
{
    double penalty = *out;
    bool ok = get_real(&penalty, object, key, min, max, err);
    *out = ok ? (float)penalty : 0;
    return ok;
}

bool sampling_read_cuts(struct sampling *s, const json_t *object, struct error *err)
{
    bool ok = get_real(&s->temperature, object, "temperature", 0, 1e6, err) &&
              json_get_i32(&s->top_k, object, "top_k", -1, INT32_MAX, JSON_OPTIONAL, err) &&
              get_real(&s->top_p, object, "top_p", 0, 1, err) &&
              get_real(&s->min_p, object, "min_p", 0, 1, err);
    s->top_k = max_i32(s->top_k, 0);
    return ok;
}

bool sampling_read_penalties(struct sampling *s, const json_t *object, struct error *err)
{
    return get_penalty(&s->repetition_penalty, object, "repetition_penalty", 1e-3, 1e3, err) &&
           get_penalty(&s->presence_penalty, object, "presence_penalty", -2, 2, err) &&
           get_penalty(&s->frequency_penalty, object, "frequency_penalty", -2, 2, err);
}

bool stop_set_read(struct stop_set *stops, const json_t *object, const char *key, struct error *err)
{
    const json_t *given = json_member(object, key);
    size_t n = json_is_array(given) ? json_array_size(given) : given != NULL;
    if (n > MAX_STOPS)
        return error_field(err, key, "has %zu strings, but may have %d", n, MAX_STOPS);
    for (size_t i = 0; i < n; i++) {
        const json_t *item = json_is_array(given) ? json_array_get(given, i) : given;
        size_t length = json_string_length(item);
        if (length == 0 || length > MAX_STOP_BYTES || strlen(json_string_value(item)) != length)
            return error_field(err, key,
                               "holds %s, but must hold strings of 1 to %d bytes, with no NUL",
                               json_brief(item).text, MAX_STOP_BYTES);
        stop_set_add(stops, json_string_value(item));
    }
    return true;
}
