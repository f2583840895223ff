#include "text/grammar/grammar.h"

#include "base/json.h"

/* A space, or the start of an indented line. With no bound, models often write blanks for ever. */
static const char USUAL_WHITESPACE[] = "\\x20|\\n{1,2}[\\x20\\t]{0,32}";

/* The schema's own "x-guidance" is replaced, since it could turn keywords or the bound off. */
json_t *grammar_of_schema(const json_t *schema, struct schema_options options)
{
    const char *whitespace = options.whitespace ? options.whitespace : USUAL_WHITESPACE;
    json_t *copy = json_is_object(schema) ? json_deep_copy(schema)
                                          : json_pack("{s:[b]}", "allOf", json_is_true(schema));
    json_object_set_new(copy, "x-guidance",
                        json_pack("{s:b, s:b, s:s*}", "lenient", options.is_lenient,
                                  "whitespace_flexible", false, "whitespace_pattern",
                                  *whitespace ? whitespace : NULL));
    return json_pack("{s:o}", "json_schema", copy);
}

json_t *grammar_of_lark(struct span lark)
{
    return json_pack("{s:o}", "lark_grammar", json_text(lark.data, lark.size));
}

static json_t *finish_lark(struct buffer *lark)
{
    json_t *grammar = grammar_of_lark(span_of(lark));
    buffer_close(lark);
    return grammar;
}

/* Slashes and escaped control characters are spelt by their codes, so that none can end the
 * literal. A last backslash escapes the closing slash, which leaves the grammar as invalid as the
 * regex. */
json_t *grammar_of_regex(struct span regex)
{
    struct buffer lark = {0};
    buffer_format(&lark, "start: /%s", regex.size == 0 ? "()" : "");
    for (size_t i = 0; i < regex.size; i++) {
        bool is_escaped = regex.data[i] == '\\' && i + 1 < regex.size;
        uint8_t byte = (uint8_t)regex.data[i += is_escaped];
        if (byte == '/' || (is_escaped && byte < ' '))
            buffer_format(&lark, "\\x%02X", byte);
        else
            buffer_format(&lark, "%s%c", is_escaped ? "\\" : "", byte);
    }
    buffer_format(&lark, "/");
    return finish_lark(&lark);
}

/* One terminal is matched as a regex, whose cost does not grow with the number of choices. */
json_t *grammar_of_choices(const json_t *choices)
{
    struct buffer lark = {0};
    buffer_format(&lark, "start: CHOICE\nCHOICE: ");
    for (size_t i = 0; i < json_array_size(choices); i++) {
        buffer_append(&lark, "|", i > 0);
        grammar_quote(&lark, span_of_json(json_array_get(choices, i)));
    }
    return finish_lark(&lark);
}

void grammar_quote(struct buffer *lark, struct span text)
{
    buffer_append(lark, "\"", 1);
    for (size_t i = 0; i < text.size; i++) {
        uint8_t byte = (uint8_t)text.data[i];
        if (byte < ' ' || byte == '"' || byte == '\\' || byte == 0x7F)
            buffer_format(lark, "\\u%04X", byte);
        else
            buffer_append(lark, &byte, 1);
    }
    buffer_append(lark, "\"", 1);
}

void grammar_write(struct buffer *out, const json_t *grammars)
{
    buffer_format(out, "{\"grammars\":");
    json_format(out, grammars, JSON_COMPACT);
    buffer_append(out, "}", 1);
}
