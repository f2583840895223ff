/* Values as Python prints them. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "text/jinja/chars.h"

enum { STEPS_PER_CONVERSION = 32 };

/* The fewest digits that read back as the same number. */
static void add_float(struct render *r, struct value *out, double real, int32_t origin)
{
    if (!isfinite(real)) {
        value_add_word(r, out, isnan(real) ? "nan" : real < 0 ? "-inf" : "inf");
        return;
    }
    char text[48];
    int n_decimals = -1;
    do
        snprintf(text, sizeof text, "%.*e", ++n_decimals, real);
    while (render_spend(r, STEPS_PER_CONVERSION) && strtod(text, NULL) != real && n_decimals < 16);
    int exponent = (int)strtol(strchr(text, 'e') + 1, NULL, 10);
    if (exponent >= -4 && exponent < 16)
        snprintf(text, sizeof text, "%.*f", n_decimals > exponent ? n_decimals - exponent : 1,
                 real);
    value_add_from(r, out, text, origin);
}

static bool is_printable(int32_t code)
{
    utf8proc_category_t category = utf8proc_category(code);
    return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

static void add_quoted(struct render *r, struct value *out, struct value s)
{
    char quote = memchr(s.bytes, '\'', s.n) && !memchr(s.bytes, '"', s.n) ? '"' : '\'';
    value_add_text(r, out, value_string(&quote, 1));
    for (size_t at = 0; at < s.n && !r->failed;) {
        int32_t origin = origin_at(s, at, NULL), code = chars_next(s.bytes, s.n, &at);
        char escape[16] = {'\\', (char)code};
        if (code == '\n' || code == '\r' || code == '\t') {
            escape[1] = code == '\n' ? 'n' : code == '\r' ? 'r' : 't';
        } else if (!is_printable(code)) {
            int n_digits = code < 0x100 ? 2 : code < 0x10000 ? 4 : 8;
            snprintf(escape, sizeof escape, "\\%c%0*x", "xuU"[n_digits / 4], n_digits, code);
            render_spend(r, 8);
        } else if (code != quote && code != '\\') {
            string_add_char(r, out, code, origin);
            continue;
        }
        value_add_from(r, out, escape, origin);
    }
    value_add_text(r, out, value_string(&quote, 1));
}

/* `keys` is NULL except for a dict. */
static void add_members(struct render *r, struct value *out, const char *open,
                        const struct value *keys, struct value list, const char *close)
{
    value_add_word(r, out, open);
    for (size_t i = 0; i < list.n && !r->failed; i++) {
        value_add_word(r, out, i > 0 ? ", " : "");
        if (keys) {
            value_add_repr(r, out, keys[i]);
            value_add_word(r, out, ": ");
        }
        value_add_repr(r, out, list.items[i]);
    }
    value_add_word(r, out, close);
}

void value_add_repr(struct render *r, struct value *out, struct value v)
{
    if (!render_enter(r))
        return;
    char digits[24];
    switch (v.kind) {
    case KIND_UNDEFINED:
    case KIND_NONE:
        value_add_word(r, out, v.kind == KIND_NONE ? "None" : "Undefined");
        break;
    case KIND_BOOLEAN:
        value_add_from(r, out, v.integer ? "True" : "False", v.origin);
        break;
    case KIND_INTEGER:
        snprintf(digits, sizeof digits, "%" PRId64, v.integer);
        value_add_from(r, out, digits, v.origin);
        break;
    case KIND_FLOAT:
        add_float(r, out, v.real, v.origin);
        break;
    case KIND_STRING:
        value_add_word(r, out, v.is_markup ? "Markup(" : "");
        add_quoted(r, out, v);
        value_add_word(r, out, v.is_markup ? ")" : "");
        break;
    case KIND_LIST:
        add_members(r, out, "[", NULL, v, "]");
        break;
    case KIND_TUPLE:
        add_members(r, out, "(", NULL, v, v.n == 1 ? ",)" : ")");
        break;
    case KIND_DICT:
        add_members(r, out, "{", v.dict->keys.items, v.dict->values, "}");
        break;
    default:
        render_error(r, "printing %s is not supported", value_type_name(v));
    }
    render_leave(r);
}

static bool is_needed(const struct render *r, struct value undefined)
{
    const char *const *name = r->needed;
    while (name && *name && !value_is_word(value_string(undefined.bytes, undefined.n), *name))
        name++;
    return name && *name;
}

void value_add_string(struct render *r, struct value *out, struct value v)
{
    if (v.kind == KIND_STRING)
        value_add_text(r, out, v);
    else if (v.kind != KIND_UNDEFINED)
        value_add_repr(r, out, v);
    else if (is_needed(r, v))
        value_misused(r, "print", v);
}

struct value value_to_string(struct render *r, struct value v)
{
    if (v.kind == KIND_STRING)
        return v;
    struct value out = value_word("");
    value_add_string(r, &out, v);
    return out;
}

struct value value_escape(struct render *r, struct value v)
{
    static const char special[5] = {'&', '<', '>', '"', '\''};
    static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&#34;", "&#39;"};
    if (v.is_markup)
        return v;
    struct value s = value_to_string(r, v), out = value_word("");
    for (size_t i = 0; i < s.n && !r->failed; i++) {
        const char *found = memchr(special, s.bytes[i], sizeof special);
        if (found)
            value_add_from(r, &out, entities[found - special], origin_at(s, i, NULL));
        else
            value_add_text(r, &out, value_part(s, i, i + 1));
    }
    out.is_markup = true;
    return out;
}
