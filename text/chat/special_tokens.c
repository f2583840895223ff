/* The special tokens that a chat template is given by name. */
#include "text/chat/chat.h"

#include <string.h>

#include "base/json.h"
#include "text/detokenizer.h"

static void take_tokens(json_t *out, const json_t *file)
{
    static const char ending[] = "_token";
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)file, key, value) {
        size_t n = strlen(key), n_ending = strlen(ending);
        json_t *text = json_is_object(value) ? json_object_get(value, "content") : value;
        if (n > n_ending && strcmp(key + n - n_ending, ending) == 0 &&
            (json_is_string(text) || json_is_null(text)))
            json_object_set(out, key, text);
    }
}

static void take_token_by_id(json_t *out, const char *key, const struct tokenizer *tokenizer,
                             int32_t id)
{
    if (id < 0)
        return;
    struct buffer text = {0};
    detokenize(&text, tokenizer, &(struct id_list){&id, 1}, true);
    json_object_set_new(out, key, json_text(text.data, text.size));
    buffer_close(&text);
}

/* The token that the tokenizer puts before a text, or -1. */
static int32_t find_bos(struct tokenizer *tokenizer)
{
    struct id_list bare = {0}, wrapped = {0};
    struct error ignored;
    bool found = tokenizer_encode(&bare, tokenizer, "a", 1, false, &ignored) &&
                 tokenizer_encode(&wrapped, tokenizer, "a", 1, true, &ignored) && bare.n > 0 &&
                 wrapped.n > bare.n && wrapped.ids[0] != bare.ids[0];
    int32_t id = found ? wrapped.ids[0] : -1;
    id_list_close(&bare);
    id_list_close(&wrapped);
    return id;
}

/* As in transformers, the map outranks only a config from before added_tokens_decoder. */
json_t *chat_special_tokens(const json_t *config, const json_t *map, struct tokenizer *tokenizer)
{
    json_t *out = json_object();
    take_token_by_id(out, "bos_token", tokenizer, find_bos(tokenizer));
    take_token_by_id(out, "eos_token", tokenizer, tokenizer_eos_id(tokenizer));
    bool is_recent = json_member(config, "added_tokens_decoder") != NULL;
    take_tokens(out, is_recent ? map : config);
    take_tokens(out, is_recent ? config : map);
    take_tokens(out, json_member(config, "extra_special_tokens"));
    return out;
}
