#include "text/reply/raw_string.h"

#include <stdlib.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/range.h"
#include "text/grammar/grammar.h"
#include "text/reply/schema.h"

#define LEAP_YEAR "([0-9]{2}(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)"
#define DATE                                                                                       \
    "([0-9]{4}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|"                  \
    "(0[13578]|1[02])-31)|" LEAP_YEAR "-02-29)"
#define MINUTE "([01][0-9]|2[0-3]):[0-5][0-9]"
#define TIME MINUTE ":[0-5][0-9](\\.[0-9]{1,9})?(Z|[+-]" MINUTE ")"

static bool write_format(struct buffer *out, const json_t *format)
{
    static const char *const formats[][2] = {
        {"date", DATE},
        {"time", TIME},
        {"date-time", DATE "T" TIME},
        {"uuid", "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"}};
    for (int32_t i = 0; i < COUNT_OF(formats); i++)
        if (json_is_text(format, formats[i][0])) {
            buffer_format(out, " & /%s/", formats[i][1]);
            return true;
        }
    return !format;
}

/* A schema's pattern may match anywhere, and a terminal must match the whole. Text is allowed on a
 * side only if no anchor for that side appears, which may leave out some strings but adds none. */
static void write_pattern(struct buffer *out, struct span pattern)
{
    struct buffer regex = {0};
    bool has_start = false, has_end = false, is_in_class = false;
    for (size_t i = 0; i < pattern.size; i++) {
        bool is_escaped = pattern.data[i] == '\\' && i + 1 < pattern.size;
        uint8_t byte = (uint8_t)pattern.data[i += is_escaped];
        if (byte == '/' || byte < ' ' || (byte == '\\' && !is_escaped))
            buffer_format(&regex, "\\x%02X", byte);
        else if (is_escaped && strchr("dDwW", byte))
            buffer_format(&regex, "[%s0-9%s]", byte < 'a' ? "^" : "",
                          strchr("wW", byte) ? "A-Za-z_" : "");
        else
            buffer_format(&regex, "%s%c", is_escaped ? "\\" : "", byte);
        has_start |= is_escaped ? byte == 'A' : byte == '^' && !is_in_class;
        has_end |= is_escaped ? byte == 'z' : byte == '$' && !is_in_class;
        is_in_class = is_escaped ? is_in_class : byte == '[' || (is_in_class && byte != ']');
    }
    buffer_format(out, " & (%s/(?:%s)/%s)", has_start ? "" : "ANY ", span_of(&regex).data,
                  has_end ? "" : " ANY");
    buffer_close(&regex);
}

static void write_choices(struct buffer *out, const json_t *choices)
{
    const char *joint = " & (";
    for (size_t i = 0; i < json_array_size(choices); i++)
        if (json_is_string(json_array_get(choices, i))) {
            buffer_format(out, "%s", joint);
            grammar_quote(out, span_of_json(json_array_get(choices, i)));
            joint = " | ";
        }
    buffer_append(out, ")", joint[1] == '|');
}

/* Leaves out the strings that hold a marker, which counts up to any key in it. */
static void exclude_marker(struct buffer *out, struct lark *l, const char *pattern)
{
    char *start = string_format("%.*s", (int)strcspn(pattern, KEY), pattern);
    buffer_format(out, " & ~(ANY");
    lark_pattern(out, l, start, NULL);
    buffer_format(out, " ANY)");
    free(start);
}

/* Keeps a closing marker that is plain text out of the string. llguidance runs out of work if it
 * must count characters while it watches for a whole marker, so a string that counts is kept only
 * from the marker's "<" and next byte. With no pattern, that is needed only up to the least length:
 * from there on, the first marker ends the string. */
static void exclude_end(struct buffer *out, struct lark *l, const json_t *schema, int32_t least)
{
    char *const *patterns = l->syntax->patterns;
    const char *end = patterns[patterns[STRING_QUOTE] ? STRING_QUOTE : TAG_CLOSE];
    const char *pattern = json_string_value(json_member(schema, "pattern"));
    bool counts = json_member(schema, "maxLength") || (pattern && strchr(pattern, '{'));
    if (strstr(end, MARK))
        return;
    char unit[32];
    snprintf(unit, sizeof unit, "([^<]|<+[^<\\x%02X])", (uint8_t)(strchr(end, '<')[1]));
    if (l->syntax->calls->nests_tags)
        exclude_marker(out, l, patterns[TAG_OPEN]);
    else if (!counts || json_member(schema, "enum") || json_member(schema, "const"))
        exclude_marker(out, l, end);
    else if (pattern)
        buffer_format(out, " & /%s*<*/", unit);
    else if (least > 0)
        buffer_format(out, " & /(?s:%s{0,%d}<*|%s{%d}%s.*)/", unit, least, unit, least, unit);
}

/* Leaves out the strings that spell a rival. The lexer also needs those gone that go on from such a
 * spelling as the closing tag does, or it would never let the rival end. */
static void exclude_rivals(struct buffer *out, const struct reply_syntax *syntax, unsigned rivals)
{
    static const struct {
        unsigned kinds;
        const char *json, *python;
    } spellings[] = {{KIND_NULL, "null", "|None"},
                     {KIND_TRUE, "true", "|True"},
                     {KIND_FALSE, "false", "|False"},
                     {KIND_NUMBER, "-?(0|[1-9][0-9]*)(\\.[0-9]+)?([eE][+-]?[0-9]+)?", ""},
                     {KIND_ARRAY, "\\[.*", ""},
                     {KIND_OBJECT, "\\{.*", ""}};
    const char *close = syntax->patterns[TAG_CLOSE];
    close += *close == *GROUP;
    for (int32_t i = 0; i < COUNT_OF(spellings); i++)
        if (rivals & spellings[i].kinds)
            buffer_format(out, " & ~/(?s:[ \\t\\r\\n]*(%s%s)[ \\t\\r\\n]*(\\x%02X.*)?)/",
                          spellings[i].json,
                          syntax->calls->has_python_words ? spellings[i].python : "",
                          *close == *MARK ? '\n' : *close);
}

const char *raw_string_write(struct buffer *out, struct lark *l, const json_t *schema,
                             unsigned rivals)
{
    char *const *patterns = l->syntax->patterns;
    const json_t *pattern = json_member(schema, "pattern");
    const json_t *constant = json_member(schema, "const");
    int32_t least = 0, most = -1;
    struct error unused;
    const char *failed = NULL;
    if (!json_get_i32(&least, schema, "minLength", 0, INT32_MAX, JSON_OPTIONAL, &unused))
        failed = "minLength";
    if (!json_get_i32(&most, schema, "maxLength", least, INT32_MAX, JSON_OPTIONAL, &unused))
        failed = "maxLength";
    buffer_format(out, most < 0 ? "/(?s:.{%d,})/" : "/(?s:.{%d,%d})/", least, most);
    if (!write_format(out, json_member(schema, "format")))
        failed = "format";
    if (json_is_string(pattern))
        write_pattern(out, span_of_json(pattern));
    else if (pattern)
        failed = "pattern";
    write_choices(out, json_member(schema, "enum"));
    if (json_is_string(constant)) {
        buffer_format(out, " & ");
        grammar_quote(out, span_of_json(constant));
    }
    exclude_end(out, l, schema, least);
    if (!patterns[STRING_QUOTE] && !patterns[TAG_OPEN_JSON])
        exclude_rivals(out, l->syntax, rivals);
    return failed;
}
