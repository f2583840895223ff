#include "tests/gpusim/ptx/lexer.h"

#include <ctype.h>
#include <stdlib.h>

static bool is_word_character(char c)
{
    return isalnum((unsigned char)c) || c == '_' || c == '$' || c == '%' || c == '.';
}

static const char *skip_comment(const char *at, int32_t *line)
{
    if (at[1] == '/')
        return strchrnul(at, '\n');
    for (at += 2; *at && !(at[0] == '*' && at[1] == '/'); at++)
        *line += *at == '\n';
    return *at ? at + 2 : at;
}

static bool starts_comment(const char *at)
{
    return at[0] == '/' && (at[1] == '/' || at[1] == '*');
}

static const char *skip_string(const char *at)
{
    at += 1 + strcspn(at + 1, "\"\n");
    return at + (*at == '"');
}

struct lexer lexer_at(const char *text, int32_t line)
{
    while (isspace((unsigned char)*text) || starts_comment(text)) {
        line += *text == '\n';
        text = *text == '/' ? skip_comment(text, &line) : text + 1;
    }
    const char *end = text;
    enum token_kind kind = TOKEN_END;
    if (is_word_character(*text)) {
        kind = isdigit((unsigned char)*text) ? TOKEN_NUMBER : TOKEN_WORD;
        while (is_word_character(*end) || (end[0] == ':' && end[1] == ':'))
            end += *end == ':' ? 2 : 1;
    } else if (*text == '"') {
        kind = TOKEN_STRING;
        end = skip_string(text);
    } else if (*text) {
        kind = TOKEN_MARK;
        end++;
    }
    return (struct lexer){{text, (int32_t)(end - text), kind}, line};
}

struct token lexer_take(struct lexer *lexer)
{
    struct token token = lexer->token;
    *lexer = lexer_at(token.text + token.n, lexer->line);
    return token;
}

bool lexer_accept(struct lexer *lexer, const char *text)
{
    if (!token_is(lexer->token, text))
        return false;
    lexer_take(lexer);
    return true;
}

void lexer_skip_line(struct lexer *lexer)
{
    *lexer = lexer_at(strchrnul(lexer->token.text, '\n'), lexer->line);
}

void lexer_complain(const struct lexer *lexer, const char *expected, struct error *err)
{
    if (lexer->token.kind == TOKEN_END)
        error_fill(err, ERROR_INPUT, "PTX line %d: expected %s, but the text ends", lexer->line,
                   expected);
    else
        error_fill(err, ERROR_INPUT, "PTX line %d: expected %s, found `%.*s`", lexer->line,
                   expected, lexer->token.n, lexer->token.text);
}

static bool unexpected(const struct lexer *lexer, const char *expected, struct error *err)
{
    lexer_complain(lexer, expected, err);
    return false;
}

bool lexer_expect(struct lexer *lexer, const char *text, struct error *err)
{
    return lexer_accept(lexer, text) || unexpected(lexer, text, err);
}

bool lexer_word(struct lexer *lexer, struct token *word, struct error *err)
{
    if (lexer->token.kind != TOKEN_WORD)
        return unexpected(lexer, "a name", err);
    *word = lexer_take(lexer);
    return true;
}

bool lexer_literal(struct lexer *lexer, struct literal *literal, struct error *err)
{
    bool is_negative = lexer_accept(lexer, "-");
    struct token token = lexer->token;
    if (token.kind != TOKEN_NUMBER)
        return unexpected(lexer, "a number", err);
    char *end = NULL;
    int radix = token.text[0] == '0' ? tolower((unsigned char)token.text[1]) : 0;
    *literal = (struct literal){0};
    if (radix == 'f' || radix == 'd') {
        *literal = (struct literal){strtoull(token.text + 2, &end, 16), radix == 'f' ? 32 : 64};
    } else if (memchr(token.text, '.', (size_t)token.n)) {
        double value = strtod(token.text, &end);
        memcpy(&literal->bits, &value, sizeof value);
        literal->n_float_bits = 64;
    } else {
        literal->bits =
            radix == 'b' ? strtoull(token.text + 2, &end, 2) : strtoull(token.text, &end, 0);
        end += *end == 'U';
    }
    if (end < token.text + token.n)
        return unexpected(lexer, "a number", err);
    if (is_negative && literal->n_float_bits)
        literal->bits ^= 1ULL << (literal->n_float_bits - 1);
    else if (is_negative)
        literal->bits = -literal->bits;
    *lexer = lexer_at(end, lexer->line);
    return true;
}

bool lexer_count(struct lexer *lexer, uint32_t *count, struct error *err)
{
    struct lexer start = *lexer;
    struct literal literal;
    if (!lexer_literal(lexer, &literal, err))
        return false;
    if (literal.n_float_bits || literal.bits > 1 << 26)
        return unexpected(&start, "a count of at most 2^26", err);
    *count = (uint32_t)literal.bits;
    return true;
}

bool lexer_skip_statement(struct lexer *lexer, struct error *err)
{
    while (lexer->token.kind != TOKEN_END && !token_is(lexer->token, ";"))
        lexer_take(lexer);
    return lexer_expect(lexer, ";", err);
}

bool lexer_skip_braces(struct lexer *lexer, struct error *err)
{
    if (!token_is(lexer->token, "{"))
        return unexpected(lexer, "{", err);
    const char *at = lexer->token.text + 1;
    int32_t line = lexer->line;
    for (int32_t depth = 1; depth > 0;) {
        at += strcspn(at, "{}/\"\n");
        if (!*at)
            return error_input(err, "PTX line %d: this brace is never closed", lexer->line);
        depth += (*at == '{') - (*at == '}');
        line += *at == '\n';
        at = starts_comment(at) ? skip_comment(at, &line) : *at == '"' ? skip_string(at) : at + 1;
    }
    *lexer = lexer_at(at, line);
    return true;
}
