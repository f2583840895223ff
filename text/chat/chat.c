#include "text/chat/chat.h"

#include <stdlib.h>
#include <string.h>

#include "base/encoding.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "text/chat/control_tokens.h"
#include "text/chat/messages.h"
#include "text/chat/template.h"

/* A model may have one template for conversations with tools and another for the rest. One that
 * does not parse keeps its error, so that the other can still be used. */
struct choice {
    char *origin; /* NULL if there is no such template */
    json_t *source;
    bool is_parsed;
    struct chat_template template;
    struct error problem;
};

struct chat {
    struct choice plain, with_tools;
    json_t *special_tokens;
    const char *needed[3]; /* special tokens that the model does not name; ends with NULL */
    struct control_tokens controls;
    bool takes_thinking; /* as in chat_messages_read() */
};

/* Leaves out the blank lines before a first tag and after a last one, which editors add. After
 * text they may be meant, since that is how Jinja ends a prompt with a newline. */
static void drop_blank_edges(const char **source, size_t *n, const char *path)
{
    const char *begin = *source, *end = begin + *n;
    const char *first = begin + strspn(begin, " \t\r\n"), *last = end;
    while (last > first && strchr(" \t\r\n", last[-1]))
        last--;
    if (last - first < 4)
        return;
    if (first[0] == '{' && strchr("{%#", first[1]))
        for (begin = first; begin > *source && !strchr("\r\n", begin[-1]);)
            begin--;
    const char *line_end = last + strspn(last, " \t");
    line_end += *line_end == '\r';
    line_end += *line_end == '\n';
    if (last[-1] == '}' && strchr("}%#", last[-2]))
        end = line_end;
    else if (line_end < end)
        log_warning("%s: the blank lines after its last text are part of the prompt; remove them, "
                    "or write {{ \"\\n\" }} for each that is meant",
                    path);
    if ((size_t)(end - begin) < *n)
        log_warning("%s: blank lines at its start or end are left out; write {{ \"\\n\" }} for "
                    "one that belongs in the prompt",
                    path);
    *source = begin;
    *n = (size_t)(end - begin);
}

static void compile(struct chat *chat, struct choice *choice, char *origin, struct span source,
                    bool is_custom)
{
    choice->origin = origin;
    choice->source = json_text(source.data, source.size);
    if (is_custom)
        drop_blank_edges(&source.data, &source.size, origin);
    choice->is_parsed = chat_template_open(&choice->template, source.data, source.size,
                                           chat->special_tokens, chat->needed, &choice->problem);
}

static void compile_named(struct chat *chat, const char *name, const char *source, const char *path)
{
    struct choice *choice = strcmp(name, "default") == 0    ? &chat->plain
                            : strcmp(name, "tool_use") == 0 ? &chat->with_tools
                                                            : NULL;
    if (choice && source && !choice->origin)
        compile(chat, choice, string_format("the template \"%s\" in %s", name, path),
                (struct span){source, strlen(source)}, false);
}

/* "chat_template" is a string, a list of {"name", "template"}, or an object of templates by name.
 * As in transformers, the last of a name counts. */
static bool compile_member(struct chat *chat, const json_t *file, const char *path,
                           struct error *err)
{
    json_t *member = json_member(file, "chat_template"), *value;
    if (json_is_string(member)) {
        compile(chat, &chat->plain, string_format("the template in %s", path), span_of_json(member),
                false);
        return true;
    }
    const char *name = NULL, *source = NULL;
    json_object_foreach (member, name, value)
        compile_named(chat, name, json_string_value(value), path);
    for (size_t i = json_array_size(member); i-- > 0;) {
        const json_t *entry = json_array_get(member, i);
        if (!json_get_string(&name, entry, "name", JSON_REQUIRED, err) ||
            !json_get_string(&source, entry, "template", JSON_REQUIRED, err))
            return error_prefix(err, "%s: chat_template[%zu]", path, i);
        compile_named(chat, name, source, path);
    }
    return chat->plain.origin ||
           error_input(err,
                       "%s: \"chat_template\" is %s, but must be a string, or a list with a "
                       "template named \"default\"; or give --chat-template FILE",
                       path, json_brief(member).text);
}

static bool compile_file(struct chat *chat, struct choice *choice, const struct buffer *bytes,
                         const char *path, bool is_custom, struct error *err)
{
    const char *extension = strrchr(path, '.');
    struct buffer text = {0};
    json_t *json = NULL;
    bool ok;
    if (extension && strcmp(extension, ".json") == 0) {
        ok = json_parse(&json, bytes->data, bytes->size, path, err) &&
             compile_member(chat, json, path, err);
    } else {
        ok = encoding_to_utf8(&text, bytes->data, bytes->size, path, err) &&
             (text.size > 0 || error_input(err, "%s is empty; it must hold a template", path));
        if (ok)
            compile(chat, choice, string_copy(path), span_of(&text), is_custom);
    }
    json_decref(json);
    buffer_close(&text);
    return ok;
}

static bool compile_for_tools(struct chat *chat, const struct chat_files *files, struct error *err)
{
    char *path = string_format("%s/additional_chat_templates/tool_use.jinja", files->folder);
    bool ok = files->template_jinja.data
                  ? compile_file(chat, &chat->with_tools, &files->tool_jinja, path, false, err)
                  : error_input(err, "%s needs chat_template.jinja; download it too", path);
    free(path);
    return ok;
}

static bool compile_first_found(struct chat *chat, const struct chat_files *files,
                                const json_t *config, struct error *err)
{
    if (files->custom_path)
        return compile_file(chat, &chat->plain, &files->custom, files->custom_path, true, err);
    if (files->tool_jinja.data && !compile_for_tools(chat, files, err))
        return false;
    const struct buffer *own = files->template_jinja.data  ? &files->template_jinja
                               : files->template_json.data ? &files->template_json
                                                           : NULL;
    if (!own && !json_member(config, "chat_template"))
        return error_input(err,
                           "%s has no chat template in chat_template.jinja, chat_template.json or "
                           "tokenizer_config.json; give one with --chat-template FILE, or use a "
                           "plain prompt",
                           files->folder);
    char *path = string_format("%s/%s", files->folder,
                               !own                           ? "tokenizer_config.json"
                               : own == &files->template_json ? "chat_template.json"
                                                              : "chat_template.jinja");
    bool ok = own ? compile_file(chat, &chat->plain, own, path, false, err)
                  : compile_member(chat, config, path, err);
    free(path);
    return ok;
}

static bool parse_if_present(json_t **out, const struct buffer *bytes, const char *folder,
                             const char *name, struct error *err)
{
    char *path = string_format("%s/%s", folder, name);
    bool ok = !bytes->data || json_parse(out, bytes->data, bytes->size, path, err);
    free(path);
    return ok;
}

static bool check_parsed(const struct choice *choice, struct error *err)
{
    if (choice->is_parsed)
        return true;
    *err = choice->problem;
    return error_prefix(err, "%s", choice->origin);
}

/* A template that prints a token which the model does not name would leave a gap in the prompt.
 * Only the BOS of a model's own template may be absent: then the model was trained without it. */
static void find_needed(struct chat *chat, const struct chat_files *files)
{
    const char **next = chat->needed;
    if (!json_object_get(chat->special_tokens, "eos_token"))
        *next++ = "eos_token";
    if (!json_object_get(chat->special_tokens, "bos_token") &&
        (files->custom_path || !files->tokenizer_config.data))
        *next = "bos_token";
}

/* Beside its literals, a template writes the named tokens. */
static void find_controls(struct chat *chat, const json_t *config, struct tokenizer *tokenizer)
{
    json_t *named = json_array(), *value;
    json_array_extend(named, json_member(config, "chat_control_tokens"));
    const char *key;
    json_object_foreach (chat->special_tokens, key, value)
        json_array_append(named, value);
    const struct choice *choices[] = {&chat->plain, &chat->with_tools};
    for (int i = 0; i < 2; i++)
        if (choices[i]->is_parsed)
            control_tokens_add(&chat->controls, tokenizer,
                               span_of(jinja_literals(choices[i]->template.jinja)), named);
    json_decref(named);
}

bool chat_open(struct chat **out, const struct chat_files *files, struct tokenizer *tokenizer,
               struct error *err)
{
    struct chat *chat = memory_zeroed(1, sizeof *chat);
    json_t *config = NULL, *map = NULL;
    const char *folder = files->folder;
    bool ok =
        parse_if_present(&config, &files->tokenizer_config, folder, "tokenizer_config.json", err) &&
        parse_if_present(&map, &files->special_tokens, folder, "special_tokens_map.json", err);
    chat->special_tokens = chat_special_tokens(config, map, tokenizer);
    find_needed(chat, files);
    ok = ok && compile_first_found(chat, files, config, err) && check_parsed(&chat->plain, err);
    find_controls(chat, config, tokenizer);
    chat->takes_thinking = ok && strstr(json_string_value(chat->plain.source), CHAT_THINK_OPEN);
    json_decref(config);
    json_decref(map);
    if (!ok)
        chat_close(chat);
    *out = ok ? chat : NULL;
    return ok;
}

static void choice_close(struct choice *choice)
{
    jinja_close(choice->template.jinja);
    json_decref(choice->source);
    free(choice->origin);
}

void chat_close(struct chat *chat)
{
    if (!chat)
        return;
    choice_close(&chat->plain);
    choice_close(&chat->with_tools);
    control_tokens_close(&chat->controls);
    json_decref(chat->special_tokens);
    free(chat);
}

json_t *chat_source(const struct chat *chat)
{
    return chat->plain.source;
}

bool chat_describes_tools(const struct chat *chat)
{
    const struct choice *choice = chat->with_tools.origin ? &chat->with_tools : &chat->plain;
    return choice->is_parsed && !choice->template.holds_tools;
}

/* Errors of rendering go to clients, so they name no path. */
static bool render(struct chat_prompt *out, const struct chat *chat,
                   const struct chat_request *request, struct error *err)
{
    bool is_for_tools = request->tools && chat->with_tools.origin;
    const struct choice *choice = is_for_tools ? &chat->with_tools : &chat->plain;
    if (!choice->is_parsed)
        *err = choice->problem;
    bool ok = choice->is_parsed && chat_template_render(out, &choice->template, request, err);
    return ok || error_prefix(err, "the chat template%s", is_for_tools ? " for tools" : "");
}

bool chat_encode(struct id_list *ids, struct buffer *text, const struct chat *chat,
                 struct tokenizer *tokenizer, const json_t *body, time_t now, struct error *err)
{
    struct chat_request request;
    struct chat_prompt prompt = {0};
    bool ok = chat_request_read(&request, body, now, chat->takes_thinking, err) &&
              render(&prompt, chat, &request, err);
    struct guarded_text guarded = {prompt.text.data, prompt.text.size,
                                   request.split_special_tokens ? prompt.guard : NULL,
                                   &chat->controls};
    ok = ok && tokenizer_encode_guarded(ids, tokenizer, guarded, request.add_special_tokens, err);
    if (ok && text)
        buffer_append(text, prompt.text.data, prompt.text.size);
    chat_prompt_close(&prompt);
    chat_request_close(&request);
    return ok;
}
