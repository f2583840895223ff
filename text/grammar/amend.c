/* llguidance holds numbers as doubles, whose last digit it may change, and follows no bound past
 * 2^63. It allows a whole exclusive bound itself if the other bound has the same integer part. It
 * also counts a key that a text repeats as two. */
#include "text/grammar/amend.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/range.h"

static const double LARGEST_BOUND = 9.22337203685477e18, FEW_ULPS = 1e-15;

static const struct side {
    const char *inclusive, *exclusive;
    double inward;
} SIDES[] = {{"minimum", "exclusiveMinimum", 1}, {"maximum", "exclusiveMaximum", -1}};

struct amender {
    json_t *fractions; /* the least that a bound has, by its signed integer part */
    struct error *err;
    bool is_lenient;
};

struct digits {
    char text[32];
};

static struct digits digits_of(double number)
{
    struct digits digits;
    snprintf(digits.text, sizeof digits.text, "%.15g", number);
    return digits;
}

static bool keeps_its_digits(const json_t *number)
{
    double value = json_number_value(number);
    if (json_is_integer(number) && (long double)json_integer_value(number) != value)
        return false;
    return (value == trunc(value) && fabs(value) <= 0x1p53) ||
           strtod(digits_of(value).text, NULL) == value;
}

static bool check_constant(const struct amender *a, const char *keyword, json_t *value)
{
    const char *key;
    json_t *member;
    json_object_foreach (value, key, member)
        if (!check_constant(a, keyword, member))
            return false;
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!check_constant(a, keyword, json_array_get(value, i)))
            return false;
    return !json_is_number(value) || keeps_its_digits(value) ||
           error_input(
               a->err,
               "\"%s\" has a number near %s with over 15 digits; make it a string, " UNLESS_LENIENT,
               keyword, json_brief(value).text);
}

static bool check_keywords(struct amender *a, json_t *schema)
{
    bool has_unlisted = !json_is_false(json_member(schema, "additionalProperties")) ||
                        json_member(schema, "patternProperties");
    double n_unrequired = json_number_value(json_member(schema, "minProperties")) -
                          (double)json_array_size(json_member(schema, "required"));
    if (has_unlisted && n_unrequired > 1)
        return error_input(a->err, "\"minProperties\" could be met by repeating one key; list the "
                                   "keys in \"required\", " UNLESS_LENIENT);
    return check_constant(a, "const", json_member(schema, "const")) &&
           check_constant(a, "enum", json_member(schema, "enum"));
}

static void settle_bound(struct amender *a, json_t *schema, const char *key, double inward)
{
    const json_t *bound = json_member(schema, key);
    if (!json_is_number(bound))
        return;
    double value = json_number_value(bound), whole, fraction = fabs(modf(value, &whole));
    if (-inward * value > LARGEST_BOUND)
        json_object_set_new(schema, key, json_real(-inward * LARGEST_BOUND));
    else if (!keeps_its_digits(bound))
        json_object_set_new(schema, key, json_real(value + inward * fabs(value) * FEW_ULPS));
    const json_t *least = json_member(a->fractions, digits_of(whole).text);
    if (fraction > 0 && (!least || fraction < json_number_value(least)))
        json_object_set_new(a->fractions, digits_of(whole).text, json_real(fraction));
}

static bool settle_bounds(struct amender *a, json_t *schema)
{
    for (const struct side *s = SIDES; s < SIDES + COUNT_OF(SIDES); s++) {
        settle_bound(a, schema, s->inclusive, s->inward);
        settle_bound(a, schema, s->exclusive, s->inward);
    }
    return true;
}

/* The other bound may come from anywhere, by "allOf" or "$ref". In draft 4, the exclusive keyword
 * is a flag on the inclusive one. */
static bool move_exclusive_bounds(struct amender *a, json_t *schema)
{
    for (const struct side *s = SIDES; s < SIDES + COUNT_OF(SIDES); s++) {
        const char *key =
            json_is_true(json_member(schema, s->exclusive)) ? s->inclusive : s->exclusive;
        const json_t *bound = json_member(schema, key);
        double value = json_number_value(bound);
        if (!json_is_number(bound) || value != trunc(value) || value * s->inward < 0)
            continue;
        const json_t *least = json_member(a->fractions, digits_of(copysign(value, s->inward)).text);
        double step = fmax(json_number_value(least) * 1e-6, fabs(value) * FEW_ULPS);
        if (least)
            json_object_set_new(schema, key, json_real(value + s->inward * step));
    }
    return true;
}

/* A reference may lead under any key, so whatever is not known to be data counts as a schema. */
static bool walk(struct amender *a, json_t *value, bool is_map,
                 bool (*visit)(struct amender *a, json_t *schema))
{
    static const char *const data[] = {"const", "enum", "default", "example", "examples", NULL};
    static const char *const maps[] = {"properties", "patternProperties", "$defs", "definitions",
                                       NULL};
    bool ok = is_map || !json_is_object(value) || visit(a, value);
    const char *key;
    json_t *member;
    json_object_foreach (value, key, member)
        if (is_map || !json_key_is_among(key, data))
            ok = ok && walk(a, member, !is_map && json_key_is_among(key, maps), visit);
    for (size_t i = 0; i < json_array_size(value); i++)
        ok = ok && walk(a, json_array_get(value, i), false, visit);
    return ok;
}

static bool prune(struct amender *a, json_t *schema)
{
    static const char *const look_arounds[] = {"(?=", "(?!", "(?<=", "(?<!"};
    const json_t *names = json_member(schema, "propertyNames");
    if (json_object_size(names) == 1 && json_is_text(json_member(names, "type"), "string"))
        json_object_del(schema, "propertyNames");
    for (int32_t i = 0; a->is_lenient && i < COUNT_OF(look_arounds); i++) {
        const char *pattern = json_string_value(json_member(schema, "pattern"));
        if (pattern && strstr(pattern, look_arounds[i]))
            json_object_del(schema, "pattern");
    }
    return true;
}

void amend_prune(json_t *schema, bool is_lenient)
{
    walk(&(struct amender){.is_lenient = is_lenient}, schema, false, prune);
}

static bool amend_schema(json_t *schema, struct error *err)
{
    struct amender a = {json_object(), err};
    bool is_lenient = json_is_true(json_member(json_member(schema, "x-guidance"), "lenient"));
    amend_prune(schema, is_lenient);
    bool ok = (is_lenient || walk(&a, schema, false, check_keywords)) &&
              walk(&a, schema, false, settle_bounds) &&
              walk(&a, schema, false, move_exclusive_bounds);
    json_decref(a.fractions);
    return ok;
}

bool amend_schemas(struct buffer *grammar, struct error *err)
{
    json_error_t problem;
    json_t *whole = json_loadb(grammar->data, grammar->size, JSON_ALLOW_NUL, &problem);
    if (!whole)
        return error_input(err, "%s; simplify it", problem.text);
    const json_t *parts = json_member(whole, "grammars");
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(parts); i++)
        ok = amend_schema(json_member(json_array_get(parts, i), "json_schema"), err);
    buffer_truncate(grammar, 0);
    json_format(grammar, whole, JSON_COMPACT);
    json_decref(whole);
    return ok;
}
