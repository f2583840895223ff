/* Upper and lower case, and classes of characters. */
#include <utf8proc.h>

#include "text/jinja/builtin.h"
#include "text/jinja/chars.h"

enum { CAPITAL_I_WITH_DOT = 0x130, DOT_ABOVE = 0x307, CAPITAL_SIGMA = 0x3A3, FINAL_SIGMA = 0x3C2 };

static bool is_cased(int32_t code)
{
    return U_GET_GC_MASK(code) & U_GC_LC_MASK;
}

/* A letter whose capital is several letters, such as ß, is found through its case folding. */
static void add_capital(struct render *r, struct value *out, int32_t code, bool is_title,
                        int32_t origin)
{
    int32_t folded[4];
    utf8proc_ssize_t n = utf8proc_category(code) == UTF8PROC_CATEGORY_LL
                             ? utf8proc_decompose_char(code, folded, 4, UTF8PROC_CASEFOLD, NULL)
                             : 1;
    if (n < 2 || n > 4) {
        string_add_char(r, out, is_title ? utf8proc_totitle(code) : utf8proc_toupper(code), origin);
        return;
    }
    for (utf8proc_ssize_t i = 0; i < n; i++)
        string_add_char(r, out, is_title && i > 0 ? folded[i] : utf8proc_toupper(folded[i]),
                        origin);
}

static bool wants_capital(int change, bool is_first, int32_t before)
{
    if (change == CASE_TITLE_FILTER)
        return is_first || u_isspace(before) || before == '-' || before == '(' || before == '{' ||
               before == '[' || before == '<';
    return change == CASE_UPPER || (change == CASE_CAPITALIZE && is_first) ||
           (change == CASE_TITLE_METHOD && !is_cased(before));
}

struct value string_change_case(struct render *r, struct value s, int change)
{
    struct value out = value_word("");
    int32_t before = ' ';
    for (size_t at = 0; at < s.n && !r->failed;) {
        bool capital = wants_capital(change, at == 0, before);
        int32_t origin = origin_at(s, at, NULL), code = chars_next(s.bytes, s.n, &at);
        size_t next = at;
        if (capital) {
            add_capital(r, &out, code, change == CASE_CAPITALIZE || change == CASE_TITLE_METHOD,
                        origin);
        } else if (code == CAPITAL_SIGMA && is_cased(before) &&
                   (at == s.n || !is_cased(chars_next(s.bytes, s.n, &next)))) {
            string_add_char(r, &out, FINAL_SIGMA, origin);
        } else {
            string_add_char(r, &out, utf8proc_tolower(code), origin);
            if (code == CAPITAL_I_WITH_DOT)
                string_add_char(r, &out, DOT_ABOVE, origin);
        }
        before = code;
    }
    out.is_markup = s.is_markup && change != CASE_TITLE_FILTER;
    return out;
}

struct value builtin_change_case(struct render *r, const struct invocation *in)
{
    return string_change_case(r, value_to_string(r, in->self), in->builtin->variant);
}

static bool is_of_class(int32_t code, int class)
{
    static const uint32_t categories[] = {[CLASS_LOWER] = U_GC_LL_MASK,
                                          [CLASS_UPPER] = U_GC_LU_MASK,
                                          [CLASS_ALPHA] = U_GC_L_MASK,
                                          [CLASS_DIGIT] = U_GC_ND_MASK,
                                          [CLASS_ALNUM] = U_GC_L_MASK | U_GC_N_MASK};
    return class == CLASS_SPACE ? u_isspace(code) : (U_GET_GC_MASK(code) & categories[class]) != 0;
}

struct value builtin_is_of_class(struct render *r, const struct invocation *in)
{
    struct value s = value_to_string(r, in->self);
    int class = in->builtin->variant;
    bool any = false, skips_uncased = class == CLASS_LOWER || class == CLASS_UPPER;
    for (size_t at = 0; at < s.n && render_spend(r, 1);) {
        int32_t code = chars_next(s.bytes, s.n, &at);
        if (skips_uncased && !is_cased(code))
            continue;
        if (!is_of_class(code, class))
            return value_boolean(false);
        any = true;
    }
    return value_boolean(any);
}
