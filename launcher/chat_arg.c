#include "launcher/chat_arg.h"

#include <stdlib.h>
#include <string.h>

#include "base/encoding.h"
#include "base/file.h"
#include "base/json.h"

/* Room for a whole tokenizer_config.json. The template itself has a lower limit. */
enum { MAX_CUSTOM_BYTES = 16 << 20 };

static bool add_named(json_t *list, const char *name, const struct buffer *bytes, const char *file,
                      struct error *err)
{
    struct buffer text = {0};
    bool ok = encoding_to_utf8_without_nuls(&text, bytes->data, bytes->size, file, err) &&
              (text.size > 0 || error_input(err, "%s is empty; it must hold a template", file));
    if (ok)
        json_array_append_new(list, json_pack("{s:s, s:o}", "name", name, "template",
                                              json_text(text.data, text.size)));
    buffer_close(&text);
    return ok;
}

/* transformers saves named templates as a file each. This makes them a list again. */
static bool join_templates(struct chat_files *files, const struct buffer *for_tools,
                           struct error *err)
{
    json_t *list = json_array(), *root = json_pack("{s:o}", "chat_template", list);
    bool ok =
        (files->template_jinja.data ||
         error_input(err, TOOL_TEMPLATE_PLACE " needs chat_template.jinja; download it too")) &&
        add_named(list, "default", &files->template_jinja, "chat_template.jinja", err) &&
        add_named(list, "tool_use", for_tools, TOOL_TEMPLATE_PLACE, err);
    if (ok) {
        char *text = json_dumps(root, 0);
        buffer_close(&files->template_jinja);
        buffer_close(&files->template_json);
        buffer_append(&files->template_json, text, strlen(text));
        free(text);
    } else {
        error_prefix(err, "%s", files->folder);
    }
    json_decref(root);
    return ok;
}

static bool read_own_templates(struct chat_files *files, struct source *source, struct error *err)
{
    struct buffer for_tools = {0};
    bool ok = source_read_file(&files->template_jinja, source, "chat_template.jinja", err) &&
              source_read_file(&files->template_json, source, "chat_template.json", err) &&
              source_read_file(&for_tools, source, TOOL_TEMPLATE_FILE, err) &&
              (!for_tools.data || join_templates(files, &for_tools, err));
    buffer_close(&for_tools);
    return ok;
}

static bool read_template(struct chat_files *files, struct source *source, struct error *err)
{
    const char *path = files->custom_path;
    if (!path)
        return read_own_templates(files, source, err);
    if (!path_exists(path) && (strstr(path, "{{") || strstr(path, "{%")))
        return error_input(err, "--chat-template takes a file, not a template's text; save the "
                                "template and give its path");
    return file_read_all(&files->custom, path, MAX_CUSTOM_BYTES, err);
}

bool model_open_chat(struct chat **out, struct source *source, struct tokenizer *tokenizer,
                     const char *custom_path, struct error *err)
{
    struct chat_files files = {.folder = source_name(source), .custom_path = custom_path};
    bool ok = read_template(&files, source, err) &&
              source_read_file(&files.tokenizer_config, source, "tokenizer_config.json", err) &&
              source_read_file(&files.special_tokens, source, "special_tokens_map.json", err) &&
              chat_open(out, &files, tokenizer, err);
    buffer_close(&files.template_jinja);
    buffer_close(&files.template_json);
    buffer_close(&files.tokenizer_config);
    buffer_close(&files.special_tokens);
    buffer_close(&files.custom);
    return ok;
}
