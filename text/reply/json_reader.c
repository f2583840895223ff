#include "text/reply/json_reader.h"

#include <ctype.h>

void json_reader_escape(struct buffer *out, const struct reply_syntax *syntax, struct span text)
{
    static const char plain[] = "\"\\\n\t\r", letters[] = "\"\\ntr";
    for (const char *p = text.data; p < text.data + text.size; p++) {
        const char *known = *p ? strchr(plain, *p) : NULL;
        if (*p == *MARK)
            json_reader_escape(out, syntax, syntax->spellings[mark_index(p++)]);
        else if (known)
            buffer_format(out, "\\%c", letters[known - plain]);
        else if ((uint8_t)*p < ' ')
            buffer_format(out, "\\u%04x", *p);
        else
            buffer_append(out, p, 1);
    }
}

static bool is_among(char byte, const char *set)
{
    return byte && strchr(set, byte);
}

static bool skip_digits(const char **p, const char *end)
{
    const char *begin = *p;
    while (*p < end && isdigit((uint8_t) * *p))
        ++*p;
    return *p > begin;
}

static bool skip_one(const char **p, const char *end, const char *set)
{
    bool is_there = *p < end && is_among(**p, set);
    *p += is_there;
    return is_there;
}

static bool is_scalar(struct span word)
{
    const char *p = word.data, *end = p + word.size;
    skip_one(&p, end, "-");
    bool is_number = (skip_one(&p, end, "0") || skip_digits(&p, end)) &&
                     (!skip_one(&p, end, ".") || skip_digits(&p, end));
    if (is_number && skip_one(&p, end, "eE")) {
        skip_one(&p, end, "+-");
        is_number = skip_digits(&p, end);
    }
    return (is_number && p == end) || span_equal(word, (struct span){"true", 4}) ||
           span_equal(word, (struct span){"false", 5}) ||
           span_equal(word, (struct span){"null", 4});
}

static enum match read_word(struct buffer *out, struct json_reader *r, struct cursor *c)
{
    while (c->at < c->text.size &&
           (isalnum((uint8_t)c->text.data[c->at]) || is_among(c->text.data[c->at], "+-.")))
        c->at++;
    struct span word = span_part(c->text, r->word_begin, c->at);
    if (c->at == c->text.size && !c->is_last)
        return MATCH_MORE;
    if (!is_scalar(word))
        return MATCH_NO;
    span_append(out, word);
    r->state = WANT_COMMA;
    return MATCH_YES;
}

static enum match read_escape(struct buffer *out, struct cursor *c)
{
    const char *p = c->text.data + c->at;
    size_t n = 2;
    for (size_t i = 1; i < n; i++) {
        if (c->at + i == c->text.size)
            return cursor_ran_out(c);
        if (i == 1 ? !is_among(p[i], "\"\\/bfnrtu") : !isxdigit((uint8_t)p[i]))
            return MATCH_NO;
        n = p[1] == 'u' ? 6 : 2;
    }
    buffer_append(out, p, n);
    c->at += n;
    return MATCH_YES;
}

static enum match read_in_string(struct buffer *out, struct json_reader *r, struct cursor *c)
{
    bool is_raw = r->state == IN_RAW_STRING;
    enum match end = pattern_take(c, is_raw ? r->syntax->patterns[STRING_QUOTE] : "\"");
    if (end == MATCH_YES) {
        buffer_append(out, "\"", 1);
        r->state = r->is_key ? WANT_COLON : WANT_COMMA;
    }
    if (end != MATCH_NO || c->at == c->text.size)
        return end;
    if (!is_raw && c->text.data[c->at] == '\\')
        return read_escape(out, c);
    if (!is_raw && (uint8_t)c->text.data[c->at] < ' ')
        return MATCH_NO;
    json_reader_escape(out, r->syntax, cursor_step(c));
    return MATCH_YES;
}

static enum match read_bare_key(struct buffer *out, struct json_reader *r, struct cursor *c)
{
    enum match found = pattern_take(c, r->syntax->patterns[TAG_OPEN]);
    if (found == MATCH_YES) {
        buffer_append(out, "\"", 1);
        json_reader_escape(out, r->syntax, c->key);
        buffer_append(out, "\":", 2);
        r->state = WANT_VALUE;
    }
    return found;
}

static enum match open_item(struct buffer *out, struct json_reader *r, struct cursor *c)
{
    const char *quote = r->syntax->patterns[STRING_QUOTE];
    char byte = c->text.data[c->at];
    enum match raw = pattern_take(c, quote);
    r->is_key = r->state == WANT_KEY;
    if (raw == MATCH_MORE)
        return raw;
    if (raw == MATCH_YES || byte == '"') {
        c->at += raw == MATCH_NO;
        buffer_append(out, "\"", 1);
        r->state = raw == MATCH_YES ? IN_RAW_STRING : IN_STRING;
    } else if (r->is_key) {
        return quote ? read_bare_key(out, r, c) : MATCH_NO;
    } else if (byte == '{' || byte == '[') {
        span_append(out, cursor_step(c));
        buffer_append(&r->brackets, byte == '{' ? "}" : "]", 1);
        r->state = byte == '{' ? WANT_KEY : WANT_VALUE;
    } else {
        r->word_begin = c->at;
        r->state = IN_WORD;
    }
    return MATCH_YES;
}

static enum match read_between(struct buffer *out, struct json_reader *r, struct cursor *c)
{
    if (c->at == c->text.size)
        return cursor_ran_out(c);
    size_t depth = r->brackets.size;
    char byte = c->text.data[c->at];
    const char *closer = depth > 0 ? &r->brackets.data[depth - 1] : NULL;
    if (closer && byte == *closer && (r->may_close || r->state == WANT_COMMA)) {
        buffer_truncate(&r->brackets, depth - 1);
        r->state = WANT_COMMA;
    } else if (closer && byte == ',' && r->state == WANT_COMMA) {
        r->state = *closer == '}' ? WANT_KEY : WANT_VALUE;
    } else if (byte == ':' && r->state == WANT_COLON) {
        r->state = WANT_VALUE;
    } else if (!is_blank(byte)) {
        bool is_due = r->state == WANT_KEY || r->state == WANT_VALUE;
        enum match found = is_due ? open_item(out, r, c) : MATCH_NO;
        r->may_close = r->brackets.size > depth;
        return found;
    }
    r->may_close &= is_blank(byte);
    span_append(out, cursor_step(c));
    return MATCH_YES;
}

enum match json_reader_read(struct buffer *out, struct json_reader *r, struct cursor *c)
{
    enum match step = MATCH_YES;
    while (step == MATCH_YES && (r->state != WANT_COMMA || r->brackets.size > 0))
        step = r->state == IN_WORD  ? read_word(out, r, c)
               : r->state > IN_WORD ? read_in_string(out, r, c)
                                    : read_between(out, r, c);
    return step;
}
