#include "text/reply/turn_request.h"

#include "base/json.h"
#include "text/chat/messages.h"
#include "text/grammar/amend.h"
#include "text/grammar/grammar.h"
#include "text/grammar/output_format.h"

enum { MAX_NAME_BYTES = 256 };

static const char BUDGET[] = "thinking_token_budget";
const char *const turn_fields[] = {"parallel_tool_calls", BUDGET, NULL};

/* Some syntaxes write a name bare, where these characters would end it. */
static bool check_name(const json_t *name, struct error *err)
{
    size_t n = json_string_length(name);
    return (n > 0 && n <= MAX_NAME_BYTES &&
            strcspn(json_string_value(name), " \t\r\n\"\\<>[]{}") == n) ||
           error_field(err, "name",
                       "is %s, but must be up to %d bytes with no spaces, quotes or brackets",
                       json_brief(name).text, MAX_NAME_BYTES);
}

/* Whether a schema names all the arguments that it speaks of in its own "properties". */
static bool lists_all_arguments(const json_t *schema)
{
    static const char *const others[] = {"additionalProperties",
                                         "patternProperties",
                                         "minProperties",
                                         "allOf",
                                         "anyOf",
                                         "oneOf",
                                         "$ref",
                                         NULL};
    const json_t *properties = json_member(schema, "properties");
    const json_t *required = json_member(schema, "required");
    bool is_all = properties || json_object_size(schema) == 0;
    for (const char *const *key = others; *key; key++)
        is_all = is_all && !json_member(schema, *key);
    for (size_t i = 0; i < json_array_size(required); i++)
        is_all = is_all && json_member(properties, json_string_value(json_array_get(required, i)));
    return is_all;
}

/* Arguments are always an object. A function has no use for one that it does not list, although a
 * schema allows those unless it says otherwise. */
static bool add_function(json_t *functions, const json_t *tool, struct error *err)
{
    const json_t *type = json_member(tool, "type"), *function = chat_function_of(tool);
    const json_t *name = json_member(function, "name"),
                 *given = json_member(function, "parameters");
    bool is_strict = false;
    if (type && !json_is_text(type, "function"))
        return error_field(err, "type", "is %s, but only a \"function\" can be called",
                           json_brief(type).text);
    if (!check_name(name, err) ||
        !json_get_bool(&is_strict, function, "strict", JSON_OPTIONAL, err))
        return false;
    if (json_member(functions, json_string_value(name)))
        return error_field(err, "name", "is %s, like an earlier one's; give each tool its own",
                           json_brief(name).text);
    const json_t *kind = json_member(given, "type");
    if (given && (!json_is_object(given) || (kind && !json_is_text(kind, "object"))))
        return error_field(err, "parameters", "is %s, but must be the JSON schema of an object",
                           json_brief(given).text);
    json_t *parameters = given ? json_deep_copy(given) : json_object();
    if (lists_all_arguments(given))
        json_object_set_new(parameters, "additionalProperties", json_false());
    json_object_set_new(parameters, "type", json_string("object"));
    json_object_set_new(
        functions, json_string_value(name),
        json_pack("{s:o, s:o*}", "parameters", parameters, "strict",
                  json_member(function, "strict") ? json_boolean(is_strict) : NULL));
    return true;
}

/* Keeps only the functions that these entries of "tool_choice" name. */
static bool keep_named(struct turn *turn, const json_t *entries, struct error *err)
{
    json_t *kept = json_object();
    bool ok = json_array_size(entries) > 0 || error_field(err, "tool_choice", "allows no tool");
    for (size_t i = 0; ok && i < json_array_size(entries); i++) {
        const json_t *name = json_member(chat_function_of(json_array_get(entries, i)), "name");
        const char *key = json_string_value(name);
        json_t *function = key ? json_member(turn->functions, key) : NULL;
        ok = function ? json_object_set(kept, key, function) == 0
                      : error_field(err, "tool_choice",
                                    "names the function %s, which is not in \"tools\"",
                                    json_brief(name).text);
    }
    json_decref(turn->functions);
    turn->functions = kept;
    return ok;
}

static bool read_tool_choice(struct turn_request *request, const json_t *choice, struct error *err)
{
    struct turn *turn = &request->turn;
    const json_t *allowed = json_member(choice, "allowed_tools");
    const json_t *mode = allowed ? json_member(allowed, "mode") : choice;
    if (json_is_text(json_member(choice, "type"), "function")) {
        json_t *entries = json_pack("[O]", choice);
        request->names_function = turn->needs_call = turn->allows_one_call = true;
        bool ok = keep_named(turn, entries, err);
        json_decref(entries);
        return ok;
    }
    turn->needs_call = json_is_text(mode, "required");
    if (mode && !turn->needs_call && !json_is_text(mode, "auto"))
        return error_field(err, "tool_choice",
                           "is %s, but must be \"none\", \"auto\", \"required\" or {\"type\": "
                           "\"function\", \"function\": {\"name\": ...}}",
                           json_brief(choice).text);
    if (turn->needs_call && !turn->functions)
        return error_field(err, "tool_choice", "requires a call, but there are no \"tools\"");
    return !allowed || keep_named(turn, json_member(allowed, "tools"), err);
}

static bool read_tools(struct turn_request *request, const json_t *body, struct error *err)
{
    struct turn *turn = &request->turn;
    const json_t *tools = json_member(body, "tools"), *choice = json_member(body, "tool_choice");
    bool allows_several = true;
    if (!json_get_bool(&allows_several, body, "parallel_tool_calls", JSON_OPTIONAL, err))
        return false;
    turn->allows_one_call = !allows_several;
    if (json_is_text(choice, "none"))
        return true;
    turn->functions = json_array_size(tools) > 0 ? json_object() : NULL;
    for (size_t i = 0; i < json_array_size(tools); i++) {
        if (!add_function(turn->functions, json_array_get(tools, i), err)) {
            error_prefix(err, "tool %zu", i);
            error_name_field(err, "tools", ": ");
            return false;
        }
    }
    if (turn->functions && !reply_syntax_names(turn->syntax).tool_calls)
        return error_field(err, "tools",
                           "cannot be called, since no parser is on that reads this model's "
                           "calls; name one with --tool-call-parser, or set \"tool_choice\" to "
                           "\"none\" and read the text");
    return read_tool_choice(request, choice, err);
}

bool turn_request_read(struct turn_request *request, const json_t *body,
                       const struct reply_syntax *syntax, const struct id_list *prompt,
                       struct error *err)
{
    *request = (struct turn_request){
        {syntax, prompt, NO_THINKING_BUDGET, .is_continued = chat_is_continued(body)}};
    struct turn *turn = &request->turn;
    if (!output_format_read(&turn->format, &request->field, body, err))
        return false;
    if (!syntax) {
        json_t *alone = json_pack("[O*]", turn->format);
        if (turn->format)
            grammar_write(&request->grammar, alone);
        json_decref(alone);
        return true;
    }
    if (!read_tools(request, body, err) ||
        !json_get_i32(&turn->thinking_budget, body, BUDGET, NO_THINKING_BUDGET, INT32_MAX,
                      JSON_OPTIONAL, err))
        return false;
    if (turn->needs_call || !request->field)
        request->field = turn->functions ? "tools" : BUDGET;
    return turn_write_grammar(&request->grammar, turn, err);
}

void turn_request_close(struct turn_request *request)
{
    json_decref(request->turn.functions);
    json_decref(request->turn.format);
    buffer_close(&request->grammar);
    *request = (struct turn_request){0};
}

/* The library's advice on "oneOf" names an option of its own. */
bool turn_request_blame(const struct turn_request *request, struct error *err)
{
    const struct turn *turn = &request->turn;
    char *advice = strstr(err->message, ". Enable 'coerce_one_of'");
    if (advice)
        *advice = '\0';
    bool has_schema = turn->functions || json_member(turn->format, "json_schema");
    if (advice || (has_schema && strstr(err->message, "look-around")) ||
        strstr(err->message, "Unimplemented keys") || strstr(err->message, "Unknown format"))
        error_advise(err, "remove that from the schema, " UNLESS_LENIENT);
    bool has_both = turn->format && turn->functions && !turn->needs_call;
    error_name_field(err, request->field,
                     has_both ? " or \"tools\" cannot be enforced: " : " cannot be enforced: ");
    return false;
}
