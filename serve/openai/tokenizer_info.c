#include "serve/openai/tokenizer_info.h"

#include <string.h>

#include "base/encoding.h"
#include "base/file.h"
#include "base/json.h"
#include "text/chat/variables.h"
#include "text/tokenizer/spelling.h"

enum { MAX_TEMPLATE_BYTES = 16 << 20 };

static bool read_json(json_t **out, struct source *source, const char *name, struct error *err)
{
    struct buffer bytes = {0};
    bool ok = source_read_file(&bytes, source, name, err) &&
              (!bytes.data || json_parse(out, bytes.data, bytes.size, name, err));
    buffer_close(&bytes);
    return ok;
}

/* A new reference to the template in a JSON file: its only one, or the one named "default". */
static json_t *template_in(const json_t *file)
{
    json_t *member = json_member(file, "chat_template");
    for (size_t i = 0; i < json_array_size(member); i++) {
        const char *name = json_string_value(json_member(json_array_get(member, i), "name"));
        if (name && strcmp(name, "default") == 0)
            return json_incref(json_member(json_array_get(member, i), "template"));
    }
    return json_incref(member);
}

static bool parse_template(json_t **out, const struct buffer *bytes, const char *name,
                           struct error *err)
{
    const char *extension = strrchr(name, '.');
    struct buffer text = {0};
    json_t *file = NULL;
    bool is_json = extension && strcmp(extension, ".json") == 0;
    bool ok = is_json ? json_parse(&file, bytes->data, bytes->size, name, err)
                      : encoding_to_utf8(&text, bytes->data, bytes->size, name, err);
    *out = is_json ? template_in(file) : json_text(text.data, text.size);
    json_decref(file);
    buffer_close(&text);
    return ok;
}

static bool read_template(json_t **out, struct source *source, const char *custom_path,
                          struct error *err)
{
    static const char *const files[] = {"chat_template.jinja", "chat_template.json",
                                        "tokenizer_config.json"};
    const char *name = custom_path;
    struct buffer bytes = {0};
    bool ok = !custom_path || file_read_all(&bytes, custom_path, MAX_TEMPLATE_BYTES, err);
    for (int32_t i = 0; ok && !custom_path && !bytes.data && i < COUNT_OF(files); i++)
        ok = source_read_file(&bytes, source, name = files[i], err);
    ok = ok && (!bytes.size || parse_template(out, &bytes, name, err));
    buffer_close(&bytes);
    return ok;
}

bool tokenizer_info_read(struct service *s, const struct model *m, struct error *err)
{
    json_t *config = NULL, *map = NULL, *template = NULL;
    bool ok = read_json(&config, m->source, "tokenizer_config.json", err) &&
              read_json(&map, m->source, "special_tokens_map.json", err) &&
              (!s->chat || read_template(&template, m->source, m->settings->chat_template, err));
    json_t *tokens = chat_special_tokens(config, map, s->tokenizer);
    if (!json_member(tokens, "eos_token") && s->config->n_stop_ids > 0)
        json_object_set_new(tokens, "eos_token",
                            spelling_text(s->tokenizer, s->config->stop_ids[0]));
    s->tokenizer_info =
        json_pack("{s:O?, s:O?, s:O?, s:o?}", "bos_token", json_member(tokens, "bos_token"),
                  "eos_token", json_member(tokens, "eos_token"), "pad_token",
                  json_member(tokens, "pad_token"), "chat_template", template);
    json_decref(tokens);
    json_decref(config);
    json_decref(map);
    return ok;
}
