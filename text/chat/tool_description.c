#include "text/chat/tool_description.h"

#include "base/json.h"
#include "text/chat/messages.h"
#include "text/jinja/jinja.h"

/* "strict" is addressed to the server, not to the model. */
static bool write_tool(struct buffer *out, const json_t *tool)
{
    json_t *function = json_copy(chat_function_of(tool));
    json_object_del(function, "strict");
    bool ok = jinja_tojson(out, function);
    buffer_format(out, "\n");
    json_decref(function);
    return ok;
}

/* Without the form of a real call, small models copy "properties" from the schema into theirs. */
static bool write_example(struct buffer *out, const json_t *tool)
{
    const json_t *function = chat_function_of(tool), *name = json_member(function, "name");
    const json_t *required = json_member(json_member(function, "parameters"), "required");
    buffer_format(out, "{\"name\": ");
    bool ok = jinja_tojson(out, name ? name : json_null());
    buffer_format(out, ", \"arguments\": {");
    for (size_t i = 0; ok && i < json_array_size(required); i++) {
        buffer_append(out, ", ", i > 0 ? 2 : 0);
        ok = jinja_tojson(out, json_array_get(required, i));
        buffer_format(out, ": ...");
    }
    buffer_format(out, "}}\n");
    return ok;
}

static void write_choice(struct buffer *out, const json_t *choice)
{
    const json_t *name = json_member(chat_function_of(choice), "name");
    if (json_is_string(name))
        buffer_format(out, "You must call %s now.", json_string_value(name));
    else if (json_is_text(choice, "required"))
        buffer_format(out, "You must call a tool now.");
    else
        buffer_format(out, "If you need no tool, or have its result, answer in plain words.");
}

bool chat_describe_tools(struct buffer *out, const struct chat_request *request, struct error *err)
{
    buffer_format(out, "You can call these tools:\n");
    struct buffer examples = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(request->tools); i++) {
        const json_t *tool = json_array_get(request->tools, i);
        ok = (write_tool(out, tool) && write_example(&examples, tool)) ||
             error_field(err, "tools", "is too large or too deeply nested at tools[%zu]", i);
    }
    buffer_format(out, "\nTo call a tool, reply with one line of JSON for each call:\n");
    buffer_append(out, examples.data, examples.size);
    buffer_format(out, "The result comes in the next message. ");
    buffer_close(&examples);
    write_choice(out, request->tool_choice);
    return ok;
}
