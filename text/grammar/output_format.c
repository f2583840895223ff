#include "text/grammar/output_format.h"

#include "base/json.h"
#include "base/range.h"
#include "text/grammar/compiler.h"
#include "text/grammar/gbnf.h"
#include "text/grammar/grammar.h"

/* The names from "guided_" on are vLLM's older ones for the members of "structured_outputs". */
enum { FIRST_GUIDED = 2 };
const char *const output_format_fields[] = {
    "response_format", "structured_outputs",        "guided_json", "guided_regex", "guided_choice",
    "guided_grammar",  "guided_whitespace_pattern", NULL};

/* The members of the object in which OpenAI's API puts a schema. */
static const char *const WRAPPER_KEYS[] = {"name", "description", "schema", "strict", NULL};

static json_t *any_object(struct schema_options options)
{
    json_t *schema = json_pack("{s:s}", "type", "object");
    json_t *grammar = grammar_of_schema(schema, options);
    json_decref(schema);
    return grammar;
}

/* As a schema, it would have no keyword, and allow any JSON. */
static bool is_wrapper(json_t *schema)
{
    const char *key;
    json_t *value;
    json_object_foreach (schema, key, value)
        if (!json_key_is_among(key, WRAPPER_KEYS))
            return false;
    return json_member(schema, "schema") != NULL;
}

/* A schema may also come as its own JSON text. */
static bool read_schema(json_t **out, const json_t *holder, const char *key,
                        struct schema_options options, struct error *err)
{
    json_t *schema = json_member(holder, key), *parsed = NULL;
    if (json_is_string(schema) &&
        !json_parse_typed(&parsed, span_of_json(schema).data, span_of_json(schema).size, key, err))
        return false;
    schema = parsed ? parsed : schema;
    if (is_wrapper(schema))
        error_field(err, key, "wraps a schema in its member \"schema\"; give only that member");
    else if (json_is_object(schema) || json_is_boolean(schema))
        *out = grammar_of_schema(schema, options);
    else
        error_field(err, key, "is %s, but must be a JSON schema", json_brief(schema).text);
    json_decref(parsed);
    return *out != NULL;
}

static bool check_members(const json_t *object, const char *const *names, struct error *err)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)object, key, value)
        if (!json_is_null(value) && !json_is_false(value) && !json_key_is_among(key, names))
            return error_field(err, key, "is not supported; leave it out");
    return json_is_object(object) ||
           error_input(err, "it is %s, but must be an object", json_brief(object).text);
}

/* llama.cpp's clients put a schema beside the type "json_object". */
static bool read_response_format(json_t **out, const json_t *format, struct error *err)
{
    static const char *const outer[] = {"type", "json_schema", "schema", NULL};
    const json_t *type = json_member(format, "type"), *named = json_member(format, "json_schema");
    bool is_strict = true, has_schema = named || json_member(format, "schema");
    if (!check_members(format, outer, err))
        return false;
    if (!has_schema && json_is_text(type, "text"))
        return true;
    if (!json_is_text(type, "json_schema") && !json_is_text(type, "json_object"))
        return error_field(err, "type", "is %s, but must be %s\"json_object\" or \"json_schema\"",
                           json_brief(type).text, has_schema ? "" : "\"text\", ");
    if (!has_schema && json_is_text(type, "json_object")) {
        *out = any_object((struct schema_options){0});
        return true;
    }
    if (named && !(check_members(named, WRAPPER_KEYS, err) &&
                   json_get_bool(&is_strict, named, "strict", JSON_OPTIONAL, err)))
        return error_advise(err, "write \"json_schema\": {\"name\": ..., \"schema\": {...}}");
    return read_schema(out, named ? named : format, "schema", (struct schema_options){!is_strict},
                       err);
}

static bool read_choices(json_t **out, const json_t *choices, struct error *err)
{
    bool ok = json_array_size(choices) > 0;
    for (size_t i = 0; i < json_array_size(choices); i++)
        ok = ok && json_is_string(json_array_get(choices, i));
    *out = ok ? grammar_of_choices(choices) : NULL;
    return ok || error_field(err, "choice", "is %s, but must be a list of at least one string",
                             json_brief(choices).text);
}

static bool read_grammar(json_t **out, struct span text, struct error *err)
{
    struct buffer lark = {0};
    bool is_gbnf = text.size <= MAX_GRAMMAR_BYTES && gbnf_is_its_form(text);
    bool ok = !is_gbnf || gbnf_to_lark(&lark, text, err);
    *out = ok ? grammar_of_lark(is_gbnf ? span_of(&lark) : text) : NULL;
    buffer_close(&lark);
    return ok;
}

static bool read_structured_outputs(json_t **out, const json_t *given, struct error *err)
{
    enum { JSON, REGEX, CHOICE, GRAMMAR, JSON_OBJECT_ONLY, N_KINDS };
    static const char *const names[] = {"json",
                                        "regex",
                                        "choice",
                                        "grammar",
                                        "json_object",
                                        "whitespace_pattern",
                                        "disable_any_whitespace",
                                        "disable_fallback",
                                        NULL};
    struct schema_options options = {0};
    bool is_compact = false;
    if (!check_members(given, names, err) ||
        !json_get_string(&options.whitespace, given, "whitespace_pattern", JSON_OPTIONAL, err) ||
        !json_get_bool(&is_compact, given, "disable_any_whitespace", JSON_OPTIONAL, err))
        return false;
    options.whitespace = is_compact ? "" : options.whitespace;
    int32_t kind = 0, n_kinds = 0;
    for (int32_t i = 0; i < N_KINDS; i++) {
        const json_t *value = json_member(given, names[i]);
        bool is_given = value && !(i == JSON_OBJECT_ONLY && json_is_false(value));
        kind = is_given ? i : kind;
        n_kinds += is_given;
    }
    if (n_kinds != 1)
        return error_input(err, "it must have exactly one of \"json\", \"regex\", \"choice\", "
                                "\"grammar\" and \"json_object\"");
    const json_t *value = json_member(given, names[kind]);
    if (kind == JSON)
        return read_schema(out, given, names[kind], options, err);
    if (kind == CHOICE)
        return read_choices(out, value, err);
    if (kind == JSON_OBJECT_ONLY ? !json_is_true(value) : !json_is_string(value))
        return error_field(err, names[kind], "is %s, but must be %s", json_brief(value).text,
                           kind == JSON_OBJECT_ONLY ? "true" : "a string");
    if (kind == GRAMMAR)
        return read_grammar(out, span_of_json(value), err);
    *out = kind == REGEX ? grammar_of_regex(span_of_json(value)) : any_object(options);
    return true;
}

/* Gives the older fields as a new "structured_outputs", and the name of the first. */
static json_t *gather_guided(const char **field, const json_t *body)
{
    json_t *guided = json_object();
    for (const char *const *name = output_format_fields + FIRST_GUIDED; *name; name++) {
        json_t *value = json_member(body, *name);
        if (value)
            json_object_set(guided, *name + strlen("guided_"), value);
        *field = value && !*field ? *name : *field;
    }
    return guided;
}

bool output_format_read(json_t **grammar, const char **field, const json_t *body, struct error *err)
{
    const char *fields[] = {output_format_fields[0], output_format_fields[1], NULL};
    json_t *guided = gather_guided(&fields[FIRST_GUIDED], body);
    *grammar = NULL;
    *field = NULL;
    bool ok = true;
    for (int32_t i = 0; ok && i < COUNT_OF(fields); i++) {
        if (!fields[i] || !json_member(body, fields[i]))
            continue;
        const json_t *given = i == FIRST_GUIDED ? guided : json_member(body, fields[i]);
        json_t *found = NULL;
        ok = (i == 0 ? read_response_format : read_structured_outputs)(&found, given, err) &&
             (!found || !*field || error_input(err, "\"%s\" sets a format too; keep one", *field));
        if (!ok)
            error_name_field(err, fields[i], ": ");
        json_decref(*grammar);
        *grammar = found;
        *field = found ? fields[i] : NULL;
    }
    json_decref(guided);
    return ok;
}
