#include "text/reply/arguments.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/range.h"
#include "text/reply/schema.h"

static void push_level(struct arguments *a, struct level level)
{
    if (a->n_levels == a->capacity) {
        a->capacity = 2 * a->capacity + 2;
        a->levels = memory_resize(a->levels, a->capacity, sizeof level);
    }
    a->levels[a->n_levels++] = level;
}

void arguments_open(struct arguments *a, const struct reply_syntax *syntax, const json_t *schema)
{
    *a = (struct arguments){.syntax = syntax, .root = schema, .reader = {syntax}};
    if (syntax->patterns[TAGS_END]) {
        push_level(a, (struct level){schema, KIND_OBJECT, LEVEL_OBJECT});
        buffer_append(&a->json, "{", 1);
    }
}

void arguments_close(struct arguments *a)
{
    buffer_close(&a->json);
    buffer_close(&a->skipped);
    buffer_close(&a->reader.brackets);
    free(a->levels);
    *a = (struct arguments){0};
}

/* The JSON is valid, and ends with a NUL. */
static unsigned kind_of_json(const char *json)
{
    static const char firsts[] = "ntf\"[{";
    static const unsigned kinds[] = {KIND_NULL,   KIND_TRUE,  KIND_FALSE,
                                     KIND_STRING, KIND_ARRAY, KIND_OBJECT};
    const char *first = strchr(firsts, *json);
    return first ? kinds[first - firsts] : strpbrk(json, ".eE") ? KIND_FRACTION : KIND_INTEGER;
}

/* The JSON that a tag's text spells, or an empty buffer. */
static struct buffer read_spelling(const struct reply_syntax *syntax, struct span text)
{
    static const char *const words[][2] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};
    struct buffer json = {0};
    struct json_reader reader = {syntax};
    struct cursor c = {text, .is_last = true};
    bool is_read = false;
    cursor_skip_blanks(&c);
    for (int32_t i = 0; !is_read && syntax->calls->has_python_words && i < COUNT_OF(words); i++)
        if ((is_read = pattern_take(&c, words[i][0]) == MATCH_YES))
            buffer_format(&json, "%s", words[i][1]);
    is_read = is_read || json_reader_read(&json, &reader, &c) == MATCH_YES;
    if (!is_read || cursor_skip_blanks(&c))
        buffer_close(&json);
    buffer_close(&reader.brackets);
    return json;
}

/* Text that spells a value of another kind that the schema allows is that value. tag_grammar.c
 * keeps strings from such spellings. Text that fits no kind is still kept, for the client to judge.
 */
static void write_scalar(struct arguments *a, unsigned kinds, struct span text)
{
    struct buffer json = read_spelling(a->syntax, text);
    bool may_be_string = kinds & KIND_STRING;
    if (json.size > 0 && (!may_be_string || kind_of_json(json.data) & kinds & ~KIND_STRING)) {
        span_append(&a->json, span_of(&json));
    } else if (text.size == 0 && !may_be_string && kinds & KIND_CONTAINER) {
        buffer_append(&a->json, kinds & KIND_ARRAY ? "[]" : "{}", 2);
    } else {
        buffer_append(&a->json, "\"", 1);
        json_reader_escape(&a->json, a->syntax, text);
        buffer_append(&a->json, "\"", 1);
    }
    buffer_close(&json);
}

/* Where tags nest, a value that starts with a tag is an object or an array. */
static enum match begin_value(struct arguments *a, struct level *level, const struct cursor *c)
{
    struct cursor ahead = *c;
    bool may_nest = a->syntax->calls->nests_tags;
    enum match closes = may_nest ? pattern_take(&ahead, a->syntax->patterns[TAG_CLOSE]) : MATCH_YES;
    enum match opens =
        closes == MATCH_NO ? pattern_take(&ahead, a->syntax->patterns[TAG_OPEN]) : MATCH_NO;
    if (closes == MATCH_MORE || opens == MATCH_MORE)
        return MATCH_MORE;
    if (opens == MATCH_YES) {
        bool is_array = span_equal(ahead.key, (struct span){ITEM_KEY, strlen(ITEM_KEY)}) &&
                        level->kinds & KIND_ARRAY;
        level->state = is_array ? LEVEL_ARRAY : LEVEL_OBJECT;
        buffer_append(&a->json, is_array ? "[" : "{", 1);
    } else if (!may_nest && level->kinds & KIND_CONTAINER) {
        level->state = LEVEL_JSON;
    } else {
        level->state = level->kinds == KIND_STRING ? LEVEL_STRING : LEVEL_SCALAR;
        buffer_append(&a->json, "\"", level->state == LEVEL_STRING);
    }
    return MATCH_YES;
}

/* A string in an array or an object may hold the closing tag, so the search for that starts after
 * them. Other text is read twice at most, since JSON can pass a tag only inside a string. */
static enum match skip_json(struct arguments *a, struct level *level, struct cursor *c)
{
    enum match found = json_reader_read(&a->skipped, &a->reader, c);
    if (found == MATCH_MORE)
        return found;
    const char *json = span_of(&a->skipped).data;
    if (found == MATCH_NO ||
        !(kind_of_json(json + strspn(json, " \t\r\n")) & level->kinds & KIND_CONTAINER))
        c->at = level->begin;
    level->state = LEVEL_SCALAR;
    buffer_close(&a->skipped);
    buffer_close(&a->reader.brackets);
    a->reader = (struct json_reader){a->syntax};
    return MATCH_YES;
}

/* What can only be a string is written as it comes. */
static enum match read_in_value(struct arguments *a, const struct level *level, struct cursor *c)
{
    size_t end = c->at;
    enum match closes = pattern_take(c, a->syntax->patterns[TAG_CLOSE]);
    if (closes == MATCH_YES) {
        if (level->state == LEVEL_STRING)
            buffer_append(&a->json, "\"", 1);
        else
            write_scalar(a, level->kinds, span_part(c->text, level->begin, end));
        a->n_levels--;
    }
    if (closes != MATCH_NO || c->at == c->text.size)
        return closes;
    struct span character = cursor_step(c);
    if (level->state == LEVEL_STRING)
        json_reader_escape(&a->json, a->syntax, character);
    return MATCH_YES;
}

static enum match read_tag(struct arguments *a, struct level *level, struct cursor *c)
{
    char *const *patterns = a->syntax->patterns;
    bool is_array = level->state == LEVEL_ARRAY;
    cursor_skip_blanks(c);
    enum match found = pattern_take(c, patterns[a->n_levels == 1 ? TAGS_END : TAG_CLOSE]);
    if (found == MATCH_YES) {
        buffer_append(&a->json, is_array ? "]" : "}", 1);
        a->n_levels--;
    }
    if (found != MATCH_NO)
        return found;
    unsigned kinds = KIND_ANY & ~KIND_STRING;
    if ((found = pattern_take(c, patterns[TAG_OPEN_JSON])) == MATCH_NO) {
        found = pattern_take(c, patterns[TAG_OPEN]);
        kinds = KIND_STRING;
    }
    if (found != MATCH_YES)
        return found;
    buffer_append(&a->json, ", ", level->has_items ? 2 : 0);
    level->has_items = true;
    if (!is_array) {
        buffer_append(&a->json, "\"", 1);
        json_reader_escape(&a->json, a->syntax, c->key);
        buffer_append(&a->json, "\": ", 3);
    }
    const json_t *schema =
        schema_child(a->root, level->schema, is_array ? (struct span){0} : c->key);
    if (!patterns[TAG_OPEN_JSON])
        kinds = schema_kinds(a->root, schema, NULL);
    push_level(a, (struct level){schema, kinds, LEVEL_NEW, c->at});
    return MATCH_YES;
}

enum match arguments_read(struct arguments *a, struct cursor *c)
{
    if (!a->syntax->patterns[TAGS_END]) {
        if (a->json.size == 0 && !cursor_skip_blanks(c))
            return cursor_ran_out(c);
        if (a->json.size == 0 && c->text.data[c->at] != '{')
            return MATCH_NO;
        return json_reader_read(&a->json, &a->reader, c);
    }
    enum match step = MATCH_YES;
    while (step == MATCH_YES && a->n_levels > 0) {
        struct level *level = &a->levels[a->n_levels - 1];
        step = level->state == LEVEL_NEW      ? begin_value(a, level, c)
               : level->state == LEVEL_JSON   ? skip_json(a, level, c)
               : level->state >= LEVEL_OBJECT ? read_tag(a, level, c)
                                              : read_in_value(a, level, c);
    }
    return step;
}
