#include "serve/openai/responses/tools.h"

#include <string.h>

/* Each function of a namespace repeats its name. */
enum { MAX_NAMESPACE_BYTES = 128 };

/* Tools that OpenAI's servers run. Agents offer some whatever the server, so they are left out. */
static const char *const hosted[] = {
    "web_search", "image_generation", "file_search", "code_interpreter", "tool_search", "mcp",
    NULL};

static const char *text_of(const json_t *object, const char *key)
{
    return json_string_value(json_member(object, key));
}

json_t *responses_full_name(const char *space, const char *name)
{
    return json_sprintf("%s%s%s", space ? space : "", space ? "__" : "", name ? name : "");
}

static json_t *full_name_of(const json_t *object)
{
    return responses_full_name(text_of(object, "namespace"), text_of(object, "name"));
}

json_t *responses_split_name(const json_t *echoed, const char *full_name)
{
    const json_t *tools = json_member(echoed, "tools");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i), *members = json_member(tool, "tools");
        for (size_t k = 0; k < json_array_size(members); k++) {
            json_t *split =
                json_pack("{s:s*, s:s*}", "name", text_of(json_array_get(members, k), "name"),
                          "namespace", text_of(tool, "name"));
            json_t *full = full_name_of(split);
            bool is_found = json_is_text(full, full_name);
            json_decref(full);
            if (is_found)
                return split;
            json_decref(split);
        }
    }
    return json_pack("{s:o}", "name", json_text(full_name, strlen(full_name)));
}

/* A type may end with a version, as web_search_preview does. */
static bool is_hosted(const json_t *tool)
{
    const char *type = text_of(tool, "type");
    for (const char *const *name = hosted; type && *name; name++)
        if (strncmp(type, *name, strlen(*name)) == 0)
            return true;
    return false;
}

static bool add_function(json_t *functions, const json_t *tool, const char *space,
                         struct error *err)
{
    if (!json_is_text(json_member(tool, "type"), "function") || !text_of(tool, "name"))
        return error_field(err, "tools",
                           "holds %s, but a tool must be a function with its name beside its type, "
                           "as in {\"type\": \"function\", \"name\": ..., \"parameters\": ...}",
                           json_brief(tool).text);
    json_array_append_new(functions, json_pack("{s:s, s:{s:o, s:O*, s:O*, s:O*}}", "type",
                                               "function", "function", "name",
                                               responses_full_name(space, text_of(tool, "name")),
                                               "description", json_member(tool, "description"),
                                               "parameters", json_member(tool, "parameters"),
                                               "strict", json_member(tool, "strict")));
    return true;
}

static bool add_tool(json_t *functions, const json_t *tool, struct error *err)
{
    const json_t *members = json_member(tool, "tools");
    const char *space = text_of(tool, "name");
    if (!json_is_text(json_member(tool, "type"), "namespace") || !space || !json_is_array(members))
        return add_function(functions, tool, NULL, err);
    if (strlen(space) > MAX_NAMESPACE_BYTES)
        return error_field(err, "tools", "has a namespace whose name is longer than %d bytes",
                           MAX_NAMESPACE_BYTES);
    for (size_t i = 0; i < json_array_size(members); i++)
        if (!add_function(functions, json_array_get(members, i), space, err))
            return false;
    return true;
}

static json_t *name_function(const json_t *entry)
{
    return json_pack("{s:s, s:{s:o}}", "type", "function", "function", "name", full_name_of(entry));
}

static bool read_choice(json_t *chat, const json_t *choice, struct error *err)
{
    const json_t *type = json_member(choice, "type"), *listed = json_member(choice, "tools");
    if (json_is_text(type, "allowed_tools") && json_is_array(listed)) {
        json_t *allowed = json_array();
        for (size_t i = 0; i < json_array_size(listed); i++)
            if (!is_hosted(json_array_get(listed, i)))
                json_array_append_new(allowed, name_function(json_array_get(listed, i)));
        json_object_set_new(chat, "tool_choice",
                            json_pack("{s:s, s:{s:O*, s:o}}", "type", "allowed_tools",
                                      "allowed_tools", "mode", json_member(choice, "mode"), "tools",
                                      allowed));
    } else if (json_is_text(type, "function") && text_of(choice, "name")) {
        json_object_set_new(chat, "tool_choice", name_function(choice));
    } else if (choice && !json_is_string(choice)) {
        return error_field(err, "tool_choice",
                           "is %s, but only a function can be forced, as in {\"type\": "
                           "\"function\", \"name\": ...}",
                           json_brief(choice).text);
    }
    return true;
}

bool responses_read_tools(json_t *chat, json_t *echoed, const json_t *body, struct error *err)
{
    const json_t *tools = json_member(body, "tools");
    json_t *functions = json_array(), *kept = json_array();
    json_object_set_new(chat, "tools", functions);
    json_object_set_new(echoed, "tools", kept);
    bool ok = read_choice(chat, json_member(body, "tool_choice"), err) &&
              (!tools || json_is_array(tools) ||
               error_field(err, "tools", "is %s, but must be a list", json_brief(tools).text));
    for (size_t i = 0; ok && i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i);
        if (!is_hosted(tool)) {
            ok = add_tool(functions, tool, err);
            json_array_append_new(kept, json_deep_copy(tool));
        }
    }
    return ok;
}
