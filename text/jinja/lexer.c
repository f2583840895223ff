#include "text/jinja/lexer.h"

#include <ctype.h>
#include <string.h>

#include "base/encoding.h"
#include "text/jinja/chars.h"

struct lexer {
    struct lexemes *out;
    struct arena *arena;
    struct error *err;
    const char *source, *end, *at;
    const char *counted; /* `line` is the line of this byte */
    int32_t line;
};

static int32_t line_now(struct lexer *l)
{
    for (; l->counted < l->at; l->counted++)
        l->line += *l->counted == '\n';
    return l->line;
}

static void push(struct lexer *l, enum lexeme_kind kind, struct value value, bool is_name)
{
    struct lexemes *out = l->out;
    if (out->n == out->capacity) {
        out->capacity = 2 * out->capacity + 64;
        out->items = memory_resize(out->items, out->capacity, sizeof *out->items);
    }
    out->items[out->n++] = (struct lexeme){kind, is_name, line_now(l), value};
}

static bool starts(const char *at, const char *text)
{
    return strncmp(at, text, strlen(text)) == 0;
}

static const char *skip_spaces(const struct lexer *l, const char *at)
{
    return at + chars_skip_spaces(at, (size_t)(l->end - at), 0);
}

/* The place after a tag's two-byte `close` at `at`, and after the space that it trims; or NULL. */
static const char *after_close(const struct lexer *l, const char *at, const char *close)
{
    bool is_block = close[0] != '}';
    if (*at == '-' && starts(at + 1, close))
        return skip_spaces(l, at + 3);
    if (*at == '+' && is_block && starts(at + 1, close))
        return at + 3;
    return starts(at, close) ? at + 2 + (is_block && at[2] == '\n') : NULL;
}

static const char *after_open(const char *tag)
{
    return tag + 2 + (tag[2] == '-' || tag[2] == '+');
}

/* Where the closing mark stands, if `tag` is {% word %}; or NULL. */
static const char *lone_word(const struct lexer *l, const char *tag, const char *word)
{
    const char *at = tag[1] == '%' ? skip_spaces(l, after_open(tag)) : "";
    if (!starts(at, word))
        return NULL;
    at = skip_spaces(l, at + strlen(word));
    return after_close(l, at, "%}") ? at : NULL;
}

static const char *next_tag(const struct lexer *l, const char *at)
{
    while (at < l->end && !(at[0] == '{' && (at[1] == '{' || at[1] == '%' || at[1] == '#')))
        at++;
    return at;
}

static void take_text(struct lexer *l, const char *tag)
{
    size_t n = (size_t)(tag - l->at), solid = chars_trim_spaces(l->at, 0, n);
    if (tag < l->end && tag[2] == '-') {
        n = solid;
    } else if (tag < l->end && tag[2] != '+' && tag[1] != '{') {
        const char *line = tag;
        while (line > l->at + solid && line[-1] != '\n')
            line--;
        if (line == l->source || line[-1] == '\n')
            n = (size_t)(line - l->at);
    }
    if (n > 0)
        push(l, LEXEME_TEXT, value_string(l->at, n), false);
    l->at = tag;
}

static bool skip_comment(struct lexer *l)
{
    for (const char *at = after_open(l->at); at < l->end; at++) {
        const char *after = after_close(l, at, "#}");
        if (after) {
            l->at = after;
            return true;
        }
    }
    return error_input(l->err, "this comment has no closing #}");
}

static bool take_raw(struct lexer *l, const char *close)
{
    const char *body = *close == '%' ? close + 2 : after_close(l, close, "%}");
    for (const char *tag = next_tag(l, body); tag < l->end; tag = next_tag(l, tag + 1)) {
        close = lone_word(l, tag, "endraw");
        if (close) {
            l->at = body;
            take_text(l, tag);
            l->at = after_close(l, close, "%}");
            return true;
        }
    }
    return error_input(l->err, "this raw block has no endraw");
}

static bool take_word(struct lexer *l, int32_t *n_open)
{
    const char *at = l->at;
    size_t n = 0;
    while (isalnum((unsigned char)at[n]) || at[n] == '_')
        n++;
    bool is_name = n > 0;
    if (!is_name && (!*at || !strchr("+-*/%~[](){}<>=!.:|,", *at))) {
        int32_t code = chars_next(at, (size_t)(l->end - at), &n);
        return error_input(l->err, "the character \"%s\" (U+%04X) is not supported inside a tag",
                           value_brief(value_string(at, n)).text, code);
    }
    if (!is_name) {
        n = 1 + ((strchr("*/", *at) && at[1] == *at) || (strchr("<>=!", *at) && at[1] == '='));
        *n_open += (strchr("([{", *at) != NULL) - (strchr(")]}", *at) != NULL);
    }
    push(l, LEXEME_WORD, value_string(at, n), is_name);
    l->at += n;
    return *n_open >= 0 || error_input(l->err, "unexpected \"%c\"", *at);
}

static bool take_literal(struct lexer *l)
{
    struct value literal;
    const char *at = l->at;
    if (!(isdigit((unsigned char)*at)
              ? literal_read_number(&literal, &at, at[-1] != '.', l->err)
              : literal_read_string(&literal, l->arena, &at, l->end, l->err)))
        return false;
    push(l, LEXEME_LITERAL, literal, false);
    l->at = at;
    return true;
}

static bool take_tag(struct lexer *l)
{
    const char *close = l->at[1] == '{' ? "}}" : "%}";
    int32_t first_line = line_now(l), n_open = 0;
    push(l, LEXEME_WORD, value_string(l->at, 2), false);
    for (l->at = after_open(l->at); (l->at = skip_spaces(l, l->at)) < l->end;) {
        const char *after = n_open == 0 ? after_close(l, l->at, close) : NULL;
        if (after) {
            push(l, LEXEME_WORD, value_word(close), false);
            l->at = after;
            return true;
        }
        bool is_literal = isdigit((unsigned char)*l->at) || *l->at == '"' || *l->at == '\'';
        if (!(is_literal ? take_literal(l) : take_word(l, &n_open)))
            return false;
    }
    return error_input(l->err, "the tag on line %d has no closing %s%s", first_line, close,
                       n_open > 0 ? ", or leaves a bracket open" : "");
}

/* As in Jinja, every line end becomes LF, and a final one is dropped. */
static bool copy_source(struct lexer *l, const char *source, size_t n)
{
    struct buffer text = {0};
    buffer_append(&text, source, n);
    encoding_end_lines_with_lf(&text);
    n = text.size - (text.size > 0 && text.data[text.size - 1] == '\n');
    l->source = l->at = l->counted = arena_copy(l->arena, text.data, n);
    l->end = l->source + n;
    buffer_close(&text);
    size_t n_valid = encoding_count_utf8(l->source, strlen(l->source));
    if (n_valid == n)
        return true;
    l->at += n_valid;
    return error_input(l->err, "byte 0x%02X is not UTF-8 text; save the template as UTF-8",
                       (unsigned char)*l->at);
}

bool lexer_run(struct lexemes *out, struct arena *arena, const char *source, size_t n,
               struct error *err)
{
    if (n > JINJA_MAX_SOURCE_BYTES)
        return error_input(err, "the template has %zu bytes, past the limit of %d MiB", n,
                           JINJA_MAX_SOURCE_BYTES >> 20);
    struct lexer l = {.out = out, .arena = arena, .err = err, .line = 1};
    bool ok = copy_source(&l, source, n);
    while (ok) {
        take_text(&l, next_tag(&l, l.at));
        if (l.at == l.end)
            break;
        const char *raw = lone_word(&l, l.at, "raw");
        ok = raw ? take_raw(&l, raw) : l.at[1] == '#' ? skip_comment(&l) : take_tag(&l);
    }
    push(&l, LEXEME_END, value_word("the end of the template"), false);
    return ok || error_prefix(err, "line %d", l.line);
}
