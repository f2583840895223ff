#include "text/reply/pattern.h"

#include <ctype.h>

/* The OR or END_GROUP that ends the alternative. */
static const char *alternative_end(const char *p)
{
    for (int depth = 0; depth > 0 || (*p != *OR && *p != *END_GROUP); p++)
        depth += (*p == *GROUP) - (*p == *END_GROUP);
    return p;
}

const char *pattern_after_group(const char *inside)
{
    const char *end = alternative_end(inside);
    return (*end == *OR ? alternative_end(end + 1) : end) + 1;
}

/* Takes the longest name that is here. */
static enum match take_name(struct cursor *c)
{
    struct span rest = span_part(c->text, c->at, c->text.size);
    size_t longest = 0;
    const char *name;
    const json_t *function;
    json_object_foreach (c->functions, name, function) {
        struct span whole = {name, strlen(name)};
        if (whole.size > rest.size && !c->is_last && span_starts_with(whole, rest))
            return MATCH_MORE;
        if (whole.size > longest && span_starts_with(rest, whole)) {
            longest = whole.size;
            c->name = name;
        }
    }
    c->at += longest;
    return longest > 0 ? MATCH_YES : MATCH_NO;
}

static bool is_in_run(const char *element, char byte)
{
    if (*element == *KEY)
        return byte != element[1] && byte != *MARK;
    return *element == *GAP ? is_blank(byte) : isalnum((uint8_t)byte) || byte == '-' || byte == '_';
}

static enum match take_run(struct cursor *c, const char *element)
{
    size_t begin = c->at, most = *element == *KEY    ? MAX_KEY_BYTES
                                 : *element == *WORD ? MAX_WORD_BYTES
                                 : c->is_loose       ? MAX_LOOSE_GAP_BYTES
                                                     : MAX_GAP_BYTES;
    while (c->at < c->text.size && c->at - begin < most && is_in_run(element, c->text.data[c->at]))
        c->at++;
    if (c->at == c->text.size && !c->is_last)
        return MATCH_MORE;
    if (*element == *KEY)
        c->key = span_part(c->text, begin, c->at);
    return c->at > begin || *element == *GAP ? MATCH_YES : MATCH_NO;
}

static enum match take_element(struct cursor *c, const char *element)
{
    if (*element == *NAME)
        return take_name(c);
    if (*element == *GAP || *element == *KEY || *element == *WORD)
        return take_run(c, element);
    if (*element == *LINE || *element == *LOOSE)
        return (*element == *LINE ? c->is_line_start : c->is_loose) ? MATCH_YES : MATCH_NO;
    if (*element == *END_GROUP)
        return MATCH_YES;
    if (c->at == c->text.size)
        return cursor_ran_out(c);
    return c->text.data[c->at++] == *element ? MATCH_YES : MATCH_NO;
}

enum match pattern_take(struct cursor *c, const char *pattern)
{
    struct cursor tried = *c;
    enum match found = pattern ? MATCH_YES : MATCH_NO;
    for (const char *p = pattern; found == MATCH_YES && *p; p++) {
        if (*p == *GROUP) {
            found = pattern_take(&tried, p + 1);
            if (found == MATCH_NO)
                found = pattern_take(&tried, alternative_end(p + 1) + 1);
            break;
        }
        if (*p == *OR)
            p = alternative_end(p + 1);
        found = take_element(&tried, p);
    }
    if (found == MATCH_YES)
        *c = tried;
    return found;
}

bool cursor_skip_blanks(struct cursor *c)
{
    while (c->at < c->text.size && is_blank(c->text.data[c->at]))
        c->at++;
    return c->at < c->text.size;
}

struct span cursor_step(struct cursor *c)
{
    size_t begin = c->at;
    c->at = span_after(c->text, begin);
    return span_part(c->text, begin, c->at);
}
