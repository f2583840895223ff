#include "serve/openai/tokenizer_info.h"

#include "base/json.h"
#include "text/tokenizer/spelling.h"

static bool read_json(json_t **out, struct source *source, const char *name, struct error *err)
{
    struct buffer bytes = {0};
    bool ok = source_read_file(&bytes, source, name, err) &&
              (!bytes.data || json_parse(out, bytes.data, bytes.size, name, err));
    buffer_close(&bytes);
    return ok;
}

bool tokenizer_info_read(struct service *s, const struct model *m, struct error *err)
{
    json_t *config = NULL, *map = NULL;
    bool ok = read_json(&config, m->source, "tokenizer_config.json", err) &&
              read_json(&map, m->source, "special_tokens_map.json", err);
    json_t *tokens = chat_special_tokens(config, map, s->tokenizer);
    if (!json_member(tokens, "eos_token") && s->config->n_stop_ids > 0)
        json_object_set_new(tokens, "eos_token",
                            spelling_text(s->tokenizer, s->config->stop_ids[0]));
    s->tokenizer_info = json_pack(
        "{s:O?, s:O?, s:O?, s:O?}", "bos_token", json_member(tokens, "bos_token"), "eos_token",
        json_member(tokens, "eos_token"), "pad_token", json_member(tokens, "pad_token"),
        "chat_template", s->chat ? chat_source(s->chat) : NULL);
    json_decref(tokens);
    json_decref(config);
    json_decref(map);
    return ok;
}
