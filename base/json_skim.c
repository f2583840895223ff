#include "base/json_skim.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unicode/utf16.h>
#include <unicode/utf8.h>

enum { MAX_DEPTH = JSON_PARSER_MAX_DEPTH, MAX_NUMBER_BYTES = 512 };

struct cursor {
    const char *at, *end;
    bool is_flawed; /* a string or a word was invalid */
};

static uint64_t fold(uint64_t sum, uint64_t item)
{
    uint64_t z = (sum ^ item) * 0x9E3779B97F4A7C15U + 1;
    z = (z ^ z >> 32) * 0xD6E8FEB86659FD93U;
    return z ^ z >> 32;
}

static void skip_blanks(struct cursor *c)
{
    while (c->at < c->end && (*c->at == ' ' || *c->at == '\t' || *c->at == '\r' || *c->at == '\n'))
        c->at++;
}

static bool take(struct cursor *c, char wanted)
{
    skip_blanks(c);
    bool found = c->at < c->end && *c->at == wanted;
    c->at += found;
    return found;
}

/* The UTF-16 unit that follows a backslash. */
static uint32_t take_escape(struct cursor *c)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = c->at < c->end ? memchr(letters, *c->at, sizeof letters - 1) : NULL;
    if (letter) {
        c->at++;
        return (uint32_t)meanings[letter - letters];
    }
    char digits[5] = "";
    if (c->end - c->at >= 5 && *c->at == 'u')
        memcpy(digits, c->at + 1, 4);
    bool is_valid = strspn(digits, "0123456789abcdefABCDEF") == 4;
    c->at += is_valid ? 5 : 0;
    c->is_flawed |= !is_valid;
    return (uint32_t)strtoul(digits, NULL, 16);
}

static uint32_t take_character(struct cursor *c)
{
    UChar32 code = 0;
    ptrdiff_t n = 0;
    U8_NEXT(c->at, n, c->end - c->at, code);
    c->at += n;
    c->is_flawed |= code < ' '; /* a control character, or negative for invalid bytes */
    return (uint32_t)code;
}

/* Skims a string from just after its opening quote. The checksum is over UTF-16 units, since those
 * are what escapes spell. */
static bool skim_string(uint64_t *sum, struct cursor *c)
{
    *sum = '"';
    while (c->at < c->end && *c->at != '"') {
        bool is_escape = *c->at == '\\';
        c->at += is_escape;
        uint32_t code = is_escape ? take_escape(c) : take_character(c);
        if (code >= 0x10000) {
            *sum = fold(*sum, U16_LEAD(code));
            code = U16_TRAIL(code);
        }
        *sum = fold(*sum, code);
    }
    return take(c, '"');
}

static bool take_digits(const char **at)
{
    size_t n = strspn(*at, "0123456789");
    *at += n;
    return n > 0;
}

static bool is_number(const char *at)
{
    at += *at == '-';
    bool ok = !(at[0] == '0' && isdigit((unsigned char)at[1])) && take_digits(&at);
    if (*at == '.') {
        at++;
        ok &= take_digits(&at);
    }
    if (*at == 'e' || *at == 'E') {
        at += at[1] == '+' || at[1] == '-' ? 2 : 1;
        ok &= take_digits(&at);
    }
    return ok && *at == '\0';
}

static bool skim_word(uint64_t *sum, struct cursor *c)
{
    char word[MAX_NUMBER_BYTES + 1];
    size_t n = 0;
    while (c->at < c->end && n < MAX_NUMBER_BYTES &&
           (isalnum((unsigned char)*c->at) || *c->at == '-' || *c->at == '+' || *c->at == '.'))
        word[n++] = *c->at++;
    word[n] = '\0';
    if (is_number(word)) {
        double number = strtod(word, NULL) + 0.0; /* -0 is 0 */
        memcpy(sum, &number, sizeof number);
        *sum = fold('0', *sum);
    } else {
        c->is_flawed |=
            strcmp(word, "null") != 0 && strcmp(word, "true") != 0 && strcmp(word, "false") != 0;
        *sum = fold('a', (uint8_t)word[0]);
    }
    return n > 0;
}

static uint64_t checksum_of_key(const char *key)
{
    uint64_t sum = 0;
    skim_string(&sum, &(struct cursor){key, key + strlen(key)});
    return sum;
}

static bool skim_value(uint64_t *sum, struct cursor *c, int depth);

/* Skims an object from just after its opening brace. `keys` may be NULL. */
/* NOLINTNEXTLINE(misc-no-recursion): the depth is bounded */
static bool skim_object(uint64_t *sum, struct json_piece *found, const char *const *keys,
                        struct cursor *c, int depth)
{
    *sum = '{';
    if (take(c, '}'))
        return true;
    do {
        uint64_t key = 0;
        if (!take(c, '"') || !skim_string(&key, c) || !take(c, ':'))
            return false;
        skip_blanks(c);
        struct json_piece value = {c->at};
        if (!skim_value(&value.checksum, c, depth + 1))
            return false;
        value.n = (size_t)(c->at - value.text);
        *sum += fold(fold(':', key), value.checksum);
        /* A number at the very end may have lost digits. */
        bool may_be_cut = c->at == c->end && isdigit((unsigned char)c->at[-1]);
        for (int i = 0; keys && keys[i] && !may_be_cut; i++)
            if (!found[i].text && checksum_of_key(keys[i]) == key)
                found[i] = value;
    } while (take(c, ','));
    return take(c, '}');
}

/* NOLINTNEXTLINE(misc-no-recursion): the depth is bounded */
static bool skim_array(uint64_t *sum, struct cursor *c, int depth)
{
    *sum = '[';
    if (take(c, ']'))
        return true;
    do {
        uint64_t item = 0;
        if (!skim_value(&item, c, depth + 1))
            return false;
        *sum = fold(*sum, item);
    } while (take(c, ','));
    return take(c, ']');
}

/* NOLINTNEXTLINE(misc-no-recursion): the depth is bounded */
static bool skim_value(uint64_t *sum, struct cursor *c, int depth)
{
    if (depth >= MAX_DEPTH)
        return false;
    if (take(c, '"'))
        return skim_string(sum, c);
    if (take(c, '{'))
        return skim_object(sum, NULL, NULL, c, depth);
    return take(c, '[') ? skim_array(sum, c, depth) : skim_word(sum, c);
}

bool json_skim(struct json_piece *found, const char *const *keys, const char *text, size_t n)
{
    for (int i = 0; keys[i]; i++)
        found[i] = (struct json_piece){0};
    if (n == 0)
        return false;
    struct cursor c = {text, text + n};
    uint64_t sum = 0;
    if (!take(&c, '{') || !skim_object(&sum, found, keys, &c, 0))
        return false;
    skip_blanks(&c);
    return c.at == c.end && !c.is_flawed;
}

json_t *json_piece_load(struct json_piece piece)
{
    return piece.text ? json_loadb(piece.text, piece.n, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL)
                      : NULL;
}
