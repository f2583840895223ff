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
    for (size_t i = 0; i < json_array_size(request->tools); i++)
        if (!write_tool(out, json_array_get(request->tools, i)))
            return error_field(err, "tools", "is too large or too deeply nested at tools[%zu]", i);
    buffer_format(out, "\nTo call a tool, reply with one line of JSON for each call:\n"
                       "{\"name\": <the tool's name>, \"arguments\": {<its arguments>}}\n"
                       "The result comes in the next message. ");
    write_choice(out, request->tool_choice);
    return true;
}
