/* String and number literals, in Python's notation. */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "text/jinja/lexer.h"

enum { MAX_NUMBER_BYTES = 400 };

static int digit_value(char c)
{
    return isdigit((unsigned char)c)    ? c - '0'
           : isxdigit((unsigned char)c) ? (c | 32) - 'a' + 10
                                        : 99;
}

/* *at follows a backslash. No escape is shorter than its bytes. */
static bool read_escape(char **out, const char **at, struct error *err)
{
    static const char letters[] = "abfnrtv\\'\"", meanings[] = "\a\b\f\n\r\t\v\\'\"";
    char c = *(*at)++;
    const char *letter = strchr(letters, c);
    int n_hex = c == 'x' ? 2 : c == 'u' ? 4 : c == 'U' ? 8 : 0;
    int64_t code = 0;
    if (letter) {
        code = (unsigned char)meanings[letter - letters];
    } else if (digit_value(c) < 8) {
        code = digit_value(c);
        for (int i = 1; i < 3 && digit_value(**at) < 8; i++)
            code = 8 * code + digit_value(*(*at)++);
    } else if (n_hex > 0) {
        for (int i = 0; i < n_hex; i++) {
            if (digit_value(**at) >= 16)
                return error_input(err, "the escape \\%c needs %d hexadecimal digits", c, n_hex);
            code = 16 * code + digit_value(*(*at)++);
        }
    } else if (c == 'N' || (unsigned char)c >= 0x80) {
        return error_input(err, "a backslash before %s is not supported",
                           c == 'N' ? "N" : "a character outside ASCII");
    } else if (c == '\n') {
        return true;
    } else {
        *(*out)++ = '\\';
        code = (unsigned char)c;
    }
    if (code > INT32_MAX || !utf8proc_codepoint_valid((int32_t)code))
        return error_input(err, "the escape for U+%llX is not a character", (long long)code);
    *out += utf8proc_encode_char((int32_t)code, (uint8_t *)*out);
    return true;
}

bool literal_read_string(struct value *out, struct arena *arena, const char **at, const char *end,
                         struct error *err)
{
    const char *from = *at + 1, *close = from;
    while (close < end && *close != **at)
        close += *close == '\\' ? 2 : 1;
    if (close >= end)
        return error_input(err, "this string has no closing quote");
    char *bytes = arena_take(arena, (size_t)(close - from), 1), *to = bytes;
    while (from < close) {
        char c = *from++;
        if (c != '\\')
            *to++ = c;
        else if (!read_escape(&to, &from, err))
            return false;
    }
    *out = value_string(bytes, (size_t)(to - bytes));
    *at = close + 1;
    return true;
}

static const char *skip_digits(const char *at, int base)
{
    while (digit_value(*at) < base || (*at == '_' && digit_value(at[1]) < base))
        at++;
    return at;
}

static const char *skip_fraction(const char *at)
{
    if (*at == '.' && digit_value(at[1]) < 10)
        at = skip_digits(at + 1, 10);
    if ((*at | 32) != 'e')
        return at;
    const char *exponent = at + 1 + (at[1] == '+' || at[1] == '-');
    return digit_value(*exponent) < 10 ? skip_digits(exponent, 10) : at;
}

bool literal_read_number(struct value *out, const char **at, bool may_be_float, struct error *err)
{
    const char *from = *at;
    int mark = *from == '0' ? from[1] | 32 : 0;
    int base = mark == 'x' ? 16 : mark == 'o' ? 8 : mark == 'b' ? 2 : 10;
    if (base != 10 && digit_value(from[2]) < base)
        from += 2;
    else
        base = 10;
    const char *whole_end = skip_digits(from, base);
    *at = base == 10 && may_be_float ? skip_fraction(whole_end) : whole_end;

    char digits[MAX_NUMBER_BYTES + 1] = "";
    if (*at - from > MAX_NUMBER_BYTES)
        return error_input(err, "a number has more than %d digits", MAX_NUMBER_BYTES);
    for (size_t n = 0; from < *at; from++)
        if (*from != '_')
            digits[n++] = *from;
    errno = 0;
    if (*at != whole_end) {
        *out = value_float(strtod(digits, NULL));
        return true;
    }
    *out = value_integer(strtoll(digits, NULL, base));
    return errno == 0 || error_input(err, "integers past 64 bits are not supported");
}
