/* Filters on one value: defaults, lengths and numbers. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "text/jinja/chars.h"
#include "text/jinja/interpreter.h"

enum { MAX_NUMBER_BYTES = 400, MAX_DECIMALS = 40, STEPS_PER_CONVERSION = 64 };

static struct value or_default(struct render *r, const struct invocation *in)
{
    (void)r;
    if (in->self.kind != KIND_UNDEFINED && (!value_is_true(in->at[1]) || value_is_true(in->self)))
        return in->self;
    return in->given[0] ? in->at[0] : value_word("");
}

static struct value length(struct render *r, const struct invocation *in)
{
    struct value v = in->self;
    if (v.kind == KIND_STRING)
        return value_integer((int64_t)string_count_chars(r, v));
    if (v.kind == KIND_UNDEFINED || v.kind == KIND_DICT || value_has_items(v))
        return value_integer((int64_t)value_iterate(r, v).n);
    return value_misused(r, "take the length of", v);
}

/* The number that a string spells, or none. Digits alone give an integer, if they fit one. */
static struct value read_number(struct render *r, struct value s)
{
    s = string_strip(r, s, value_none(), SIDE_BOTH);
    char text[MAX_NUMBER_BYTES + 1] = "", *end = NULL;
    if (s.n == 0 || s.n > MAX_NUMBER_BYTES || memchr(s.bytes, 0, s.n) ||
        !render_spend(r, STEPS_PER_CONVERSION))
        return value_none();
    for (size_t i = 0, n = 0; i < s.n; i++)
        if (s.bytes[i] != '_' || i == 0 || i + 1 == s.n || !strchr("0123456789", s.bytes[i - 1]) ||
            !strchr("0123456789", s.bytes[i + 1]))
            text[n++] = s.bytes[i];
    long long whole = strtoll(text, &end, 10);
    if (!*end && whole > INT64_MIN && whole < INT64_MAX)
        return value_integer(whole);
    double real = strtod(text, &end);
    return *end || strpbrk(text, "xX(") ? value_none() : value_float(real);
}

static struct value convert(struct render *r, const struct invocation *in)
{
    bool to_float = in->builtin->variant == KIND_FLOAT;
    struct value v = in->self.kind == KIND_STRING ? read_number(r, in->self) : in->self;
    if (v.kind == KIND_UNDEFINED)
        return value_misused(r, "make a number of", v);
    if (!value_is_number(v) || (!to_float && isnan(value_real(v))))
        return in->given[0] ? in->at[0] : to_float ? value_float(0) : value_integer(0);
    if (to_float)
        return value_float(value_real(v));
    if (value_is_whole(v))
        return value_integer(v.integer);
    return fabs(v.real) < 0x1p63 ? value_integer((int64_t)v.real)
                                 : render_fail(r, "integers past 64 bits are not supported");
}

static struct value absolute(struct render *r, const struct invocation *in)
{
    if (!value_is_number(in->self))
        return value_misused(r, "take the absolute value of", in->self);
    return value_operate(r, DO_MULTIPLY, in->self,
                         value_integer(signbit(value_real(in->self)) ? -1 : 1));
}

static struct value round_number(struct render *r, const struct invocation *in)
{
    int64_t n_decimals = in->at[0].integer;
    struct value v = in->self, method = in->given[1] ? in->at[1] : value_word("common");
    if (!value_is_number(v))
        return value_misused(r, "round", v);
    if (n_decimals < 0 || n_decimals > MAX_DECIMALS)
        return render_fail(r, "rounding to %lld decimals is not supported", (long long)n_decimals);
    double scale = pow(10, (double)n_decimals), scaled = value_real(v) * scale;
    if (value_is_word(method, "ceil") || value_is_word(method, "floor"))
        return value_float((value_is_word(method, "ceil") ? ceil(scaled) : floor(scaled)) / scale +
                           0.0);
    if (!value_is_word(method, "common"))
        return builtin_refuse(r, "way of rounding", method);
    if (value_is_whole(v))
        return value_integer(v.integer);
    char text[MAX_NUMBER_BYTES];
    int n = snprintf(text, sizeof text, "%.*f", (int)n_decimals, v.real);
    render_spend(r, STEPS_PER_CONVERSION + (size_t)n);
    return value_float(strtod(text, NULL));
}

const struct builtin jinja_value_filters[] = {
    {"default", "default_value? boolean?", or_default},
    {"d", "default_value? boolean?", or_default},
    {"length", "", length},
    {"count", "", length},
    {"tojson", "ensure_ascii? indent? separators? sort_keys?", builtin_tojson},
    {"int", "default?", convert, KIND_INTEGER},
    {"float", "default?", convert, KIND_FLOAT},
    {"abs", "", absolute},
    {"round", "precision#? method$?", round_number},
    {NULL},
};
