#include "text/jinja/chars.h"

#include <string.h>
#include <unicode/utf8.h>
#include <utf8proc.h>

int32_t chars_next(const char *bytes, size_t n, size_t *at)
{
    int32_t code = (unsigned char)bytes[*at];
    utf8proc_ssize_t step = code < 0x80 ? 1
                                        : utf8proc_iterate((const uint8_t *)bytes + *at,
                                                           (utf8proc_ssize_t)(n - *at), &code);
    *at += step > 0 ? (size_t)step : 1;
    return code;
}

size_t chars_previous(const char *bytes, size_t at)
{
    do
        at--;
    while (at > 0 && U8_IS_TRAIL(bytes[at]));
    return at;
}

size_t chars_skip_spaces(const char *bytes, size_t n, size_t at)
{
    for (size_t next = at; at < n && u_isspace(chars_next(bytes, n, &next));)
        at = next;
    return at;
}

size_t chars_trim_spaces(const char *bytes, size_t begin, size_t end)
{
    while (end > begin) {
        size_t last = chars_previous(bytes, end), at = last;
        if (!u_isspace(chars_next(bytes, end, &at)))
            break;
        end = last;
    }
    return end;
}

size_t string_count_chars(struct render *r, struct value string)
{
    size_t n = 0;
    if (render_spend(r, string.n / BYTES_PER_STEP))
        for (size_t i = 0; i < string.n; i++)
            n += !U8_IS_TRAIL(string.bytes[i]);
    return n;
}

size_t string_skip_chars(struct render *r, struct value string, size_t n_chars)
{
    size_t at = 0;
    while (at < string.n && (U8_IS_TRAIL(string.bytes[at]) || n_chars-- > 0))
        at++;
    render_spend(r, at / BYTES_PER_STEP);
    return at;
}

size_t string_find(struct render *r, struct value string, struct value part, size_t from)
{
    if (r->failed || part.n > string.n - from)
        return NOT_FOUND;
    const char *found = memmem(string.bytes + from, string.n - from, part.bytes, part.n);
    size_t at = found ? (size_t)(found - string.bytes) : string.n;
    render_spend(r, 1 + (at - from + part.n) / BYTES_PER_STEP);
    return found ? at : NOT_FOUND;
}

void string_add_char(struct render *r, struct value *string, int32_t code, int32_t origin)
{
    uint8_t bytes[4];
    size_t n = (size_t)utf8proc_encode_char(code, bytes);
    struct value one = value_string((const char *)bytes, n);
    one.origin = origin;
    value_add_text(r, string, one);
}
