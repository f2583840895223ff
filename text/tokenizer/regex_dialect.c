/* The regular expressions of tokenizer.json are written for Oniguruma, and PCRE2 reads a few of
 * their constructs differently. */
#include "text/tokenizer/pattern.h"

#include <ctype.h>

#include "text/tokenizer/steps.h"

/* Real expressions take a few hundred bytes, and a translation may be 60 times as long. */
enum { MAX_SOURCE_BYTES = 1 << 16 };

/* PCRE2's own \s also takes U+180E. */
#define SPACE "\\x{85}\\p{Z}\\t-\\r"

/* Alphabetic characters, marks, digits and connectors. PCRE2's own \w lacks the marks. */
#define WORD                                                                                       \
    "\\p{L}\\p{M}\\p{Nd}\\p{Nl}\\p{Pc}\\x{24B6}-\\x{24E9}\\x{1F130}-\\x{1F149}"                    \
    "\\x{1F150}-\\x{1F169}\\x{1F170}-\\x{1F189}"

/* Oniguruma counts these as word characters too, but only outside a bracketed class. */
#define LATIN_NUMBERS "\\xB2\\xB3\\xB9\\xBC-\\xBE"

/* The translation of each escaped letter. NULL means that there is none. */
static const struct {
    const char *outside_class, *inside_class;
} escapes[128] = {
    ['s'] = {"[" SPACE "]", SPACE},
    ['S'] = {"[^" SPACE "]", "\\x{180E}\\S"},
    ['w'] = {"[" WORD LATIN_NUMBERS "]", WORD},
    ['W'] = {"[^" WORD LATIN_NUMBERS "]", NULL},
    ['h'] = {"[0-9A-Fa-f]", "0-9A-Fa-f"},
    ['v'] = {"\\x{B}", "\\x{B}"},
};

struct translation {
    struct buffer *out;
    const char *at; /* in a copy of the source that ends with a NUL */
    int32_t class_depth;
};

static bool emit(struct translation *t, const char *text, size_t n_read)
{
    buffer_append(t->out, text, strlen(text));
    t->at += n_read;
    return true;
}

static bool keep(struct translation *t, size_t n)
{
    buffer_append(t->out, t->at, n);
    t->at += n;
    return true;
}

static bool refuse(const struct translation *t, size_t n, struct error *err)
{
    return error_input(err, "the construct %.*s is not supported; " RUN_ON_IDS, (int)n, t->at);
}

/* \p{Name} or \P{Name}. A name longer than a category's is taken for a script, which PCRE2 would
 * widen to the characters that the script merely uses. */
static bool translate_property(struct translation *t, struct error *err)
{
    size_t n = strcspn(t->at, "}");
    if (t->at[2] != '{' || t->at[n] != '}')
        return refuse(t, 2, err);
    size_t n_opening = t->at[3] == '^' ? 4 : 3, n_name = n - n_opening;
    return keep(t, n_opening) && emit(t, n_name > 2 ? "sc:" : "", 0) && keep(t, n_name + 1);
}

static bool translate_escape(struct translation *t, struct error *err)
{
    uint8_t letter = (uint8_t)t->at[1];
    if (letter == 0 || letter >= 128)
        return keep(t, 1);
    if (letter == 'p' || letter == 'P')
        return translate_property(t, err);
    if (letter == 'u' && strspn(t->at + 2, "0123456789ABCDEFabcdef") >= 4)
        return emit(t, "\\x{", 2) && keep(t, 4) && emit(t, "}", 0);
    if (letter == 'x' && t->at[2] == '{')
        return keep(t, strcspn(t->at, "}")) && keep(t, *t->at == '}');
    /* From 0x80 on, \xNN is one byte of a character in Oniguruma, and a whole one in PCRE2. */
    if (!isalpha(letter) || strchr("adDefnrtAzZ", letter) ||
        (letter == 'x' && t->at[2] >= '0' && t->at[2] <= '7'))
        return keep(t, 2);
    const char *same =
        t->class_depth ? escapes[letter].inside_class : escapes[letter].outside_class;
    return same ? emit(t, same, 2) : refuse(t, 2, err);
}

/* A class inside a class adds its members, so its brackets can go. */
static bool translate_in_class(struct translation *t, struct error *err)
{
    const char *at = t->at;
    if ((at[0] == '&' && at[1] == '&') || (at[0] == '[' && at[1] && strchr("^:]-", at[1])))
        return refuse(t, 2, err);
    if (at[0] == '[') {
        t->class_depth++;
        return emit(t, "", 1);
    }
    if (at[0] == ']' && --t->class_depth > 0)
        return at[1] == '-' ? refuse(t, 2, err) : emit(t, "", 1);
    /* Without the brackets beside them, ^ and - could turn into operators. */
    bool needs_escape = at[0] == '^' || (at[0] == '-' && at[1] == ']');
    return emit(t, needs_escape ? "\\" : "", 0) && keep(t, 1);
}

static bool translate_outside_class(struct translation *t, struct error *err)
{
    const char *at = t->at;
    if (at[0] == '[') {
        size_t n = at[1] == '^' ? 2 : 1;
        t->class_depth = 1;
        return keep(t, n + (at[n] == ']'));
    }
    if (at[0] == '{') {
        /* {,n} is literal text in PCRE2. {n,m}+ and {n}? repeat the repetition in Oniguruma. */
        size_t n = 1 + strspn(at + 1, "0123456789,");
        if (n > 1 && at[n] == '}' &&
            (at[1] == ',' || at[n + 1] == '+' || (at[n + 1] == '?' && !memchr(at, ',', n))))
            return refuse(t, n + 2, err);
    }
    if (at[0] == '(' && at[1] == '?') {
        /* Of the options only (?i:...), and (?i) at the very start, mean the same in PCRE2. */
        size_t n = strspn(at + 2, "imsxadlu-");
        bool same = strncmp(at, "(?i:", 4) == 0 || strncmp(at, "(?-i:", 5) == 0 ||
                    (strncmp(at, "(?i)", 4) == 0 && t->out->size == 0);
        if (n > 0 && !same)
            return refuse(t, n + 3, err);
    }
    return keep(t, 1);
}

bool regex_translate(struct buffer *out, struct span source, struct error *err)
{
    if (source.size > MAX_SOURCE_BYTES)
        return error_input(err, "it is over the limit of %d bytes", MAX_SOURCE_BYTES);
    struct buffer copy = {0};
    span_append(&copy, source);
    struct translation t = {out, copy.data, 0};
    bool ok = true;
    while (ok && t.at < copy.data + copy.size) {
        if (*t.at == '\\')
            ok = translate_escape(&t, err);
        else
            ok = t.class_depth ? translate_in_class(&t, err) : translate_outside_class(&t, err);
    }
    buffer_close(&copy);
    return ok;
}
