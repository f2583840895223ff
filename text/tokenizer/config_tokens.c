/* Joins the tokens of a tokenizer's config to those of its tokenizer.json, as transformers does. */
#include "text/tokenizer/open.h"

#include "base/range.h"

static const char *content_of(const json_t *entry)
{
    return json_string_value(json_member(entry, "content"));
}

static bool is_among(const json_t *entries, const char *content)
{
    for (size_t i = 0; i < json_array_size(entries); i++)
        if (json_is_text(json_member(json_array_get(entries, i), "content"), content))
            return true;
    return false;
}

bool config_tokens_have_id(const json_t *file, const struct tokenizer_config *config,
                           const char *content)
{
    return json_member(json_member(json_member(file, "model"), "vocab"), content) ||
           is_among(json_member(file, "added_tokens"), content) || is_among(config->added, content);
}

void config_tokens_take_defaults(struct tokenizer_config *config, const json_t *file)
{
    static const char *const keys[] = {"bos_token", "eos_token", "unk_token"};
    for (int32_t i = 0; i < COUNT_OF(keys); i++) {
        const char *content = tokenizer_class_token(config, keys[i]);
        if (!content || json_object_get(config->settings, keys[i]) ||
            !config_tokens_have_id(file, config, content))
            continue;
        json_object_set_new(config->settings, keys[i], json_string(content));
        json_array_append_new(config->named,
                              json_pack("{s:s, s:b}", "content", content, "special", true));
    }
}

struct joined {
    json_t *entries;
    json_t *by_content;
    const json_t *vocab;
    size_t n_ids; /* of the vocabulary and the entries together */
    const struct tokenizer_config *config;
};

static json_t *add_entry(struct joined *joined, json_t *token)
{
    json_t *entry = json_copy(token);
    json_array_append_new(joined->entries, entry);
    json_object_set(joined->by_content, content_of(token), entry);
    joined->n_ids += !json_member(joined->vocab, content_of(token));
    return entry;
}

/* The entry with the token's content. If there is none, the token becomes one. */
static json_t *entry_for(struct joined *joined, json_t *token)
{
    json_t *entry = json_member(joined->by_content, content_of(token));
    return entry || !*content_of(token) ? entry : add_entry(joined, token);
}

/* The generic class starts from the file's entries, and none of them can cease to be special. */
static void join_added(struct joined *joined, json_t *token, bool has_flags)
{
    json_t *entry = entry_for(joined, token);
    if (!has_flags || !entry)
        return;
    bool is_generic =
        joined->config->kind == CLASS_GENERIC || joined->config->kind == CLASS_MISTRAL;
    bool stays_special = is_generic && json_is_true(json_member(entry, "special"));
    json_object_clear(entry);
    json_object_update(entry, token);
    if (stays_special)
        json_object_set_new(entry, "special", json_true());
}

/* A listed token that is there already keeps its flags, but Qwen2's class resets them all. */
static void join_special(struct joined *joined, json_t *token, bool is_named)
{
    bool is_new = !json_member(joined->by_content, content_of(token)) &&
                  !json_member(joined->vocab, content_of(token));
    if (is_new && joined->n_ids >= (size_t)joined->config->n_model_ids)
        return;
    json_t *entry = entry_for(joined, token);
    if (joined->config->kind == CLASS_QWEN2) {
        json_object_clear(entry);
        json_object_set(entry, "content", json_member(token, "content"));
    }
    if (joined->config->kind == CLASS_QWEN2 || is_named)
        json_object_set_new(entry, "special", json_true());
}

void config_tokens_add(json_t *file, const struct tokenizer_config *config)
{
    json_t *own = json_member(file, "added_tokens"), *token = NULL;
    if (own && !json_is_array(own))
        return;
    const json_t *vocab = json_member(json_member(file, "model"), "vocab");
    struct joined joined = {json_array(), json_object(), vocab, json_object_size(vocab), config};
    size_t i = 0;
    json_array_foreach (own, i, token)
        add_entry(&joined, token);
    json_array_foreach (config->added, i, token)
        join_added(&joined, token, json_member(config->settings, "added_tokens_decoder") != NULL);
    json_array_foreach (config->named, i, token)
        join_special(&joined, token, true);
    json_array_foreach (config->listed, i, token)
        join_special(&joined, token, false);
    json_object_set_new(file, "added_tokens", joined.entries);
    json_decref(joined.by_content);
}
