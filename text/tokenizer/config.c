#include "text/tokenizer/config.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/range.h"
#include "text/tokenizer/vocabulary.h"

/* The named tokens, in the order in which transformers gives ids to new ones. */
static const char *const TOKEN_KEYS[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                         "pad_token", "cls_token", "mask_token"};
static const char *const LIST_KEYS[] = {"additional_special_tokens", "extra_special_tokens"};
static const char *const FLAG_KEYS[] = {"legacy", "add_prefix_space", "add_bos_token",
                                        "add_eos_token", "fix_mistral_regex"};

/* Settings that change ids or text in transformers, and that no published model turns on. */
static const char *const UNSUPPORTED_KEYS[] = {
    "split_special_tokens", "fast_tokenizer_files",
    "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"};

typedef bool object_reader(struct tokenizer_config *config, json_t *object, struct error *err);

/* A token is a string, or an object with "content". */
static json_t *content_of(json_t *token)
{
    return json_is_object(token) ? json_member(token, "content") : token;
}

static json_t *entry_of(json_t *token)
{
    return json_is_object(token) ? json_copy(token) : json_pack("{s:O}", "content", token);
}

static bool check_token(json_t *token, const char *key, struct error *err)
{
    const json_t *content = content_of(token);
    return (json_is_string(content) &&
            strlen(json_string_value(content)) == json_string_length(content)) ||
           error_input(err, "\"%s\" is %s, but must be a string or have a \"content\"", key,
                       json_brief(token).text);
}

static bool add_numbered(struct tokenizer_config *config, json_t *token, const json_t *id,
                         struct error *err)
{
    int64_t number = 0;
    if (!json_as_integer(&number, id, 0, MAX_TOKEN_ID))
        return error_input(err, "the id of %s is %s, but must be a whole number from 0 to %d",
                           json_brief(content_of(token)).text, json_brief(id).text, MAX_TOKEN_ID);
    json_t *entry = entry_of(token);
    json_object_set_new(entry, "id", json_integer(number));
    json_array_append_new(config->added, entry);
    return true;
}

static void add_special(json_t *entries, json_t *token)
{
    if (json_string_length(content_of(token)) == 0)
        return;
    json_t *entry = entry_of(token);
    json_object_del(entry, "id");
    json_object_set_new(entry, "special", json_true());
    json_array_append_new(entries, entry);
}

static bool check_supported(const struct tokenizer_config *config, struct error *err)
{
    for (int32_t i = 0; i < COUNT_OF(UNSUPPORTED_KEYS); i++) {
        const json_t *value = json_member(config->settings, UNSUPPORTED_KEYS[i]);
        if (value && !json_is_false(value))
            return error_input(
                err,
                "%s: \"%s\": %s is not supported; give --ignore-unsupported-keys to run without it",
                config->path, UNSUPPORTED_KEYS[i], json_brief(value).text);
    }
    return true;
}

static bool read_settings(struct tokenizer_config *config, json_t *object, struct error *err)
{
    for (int32_t i = 0; i < COUNT_OF(TOKEN_KEYS); i++) {
        json_t *token = json_member(object, TOKEN_KEYS[i]);
        if (token && !check_token(token, TOKEN_KEYS[i], err))
            return false;
    }
    for (int32_t i = 0; i < COUNT_OF(LIST_KEYS); i++) {
        const json_t *list = json_member(object, LIST_KEYS[i]);
        for (size_t at = 0; at < json_array_size(list); at++) {
            if (!check_token(json_array_get(list, at), LIST_KEYS[i], err))
                return false;
            add_special(config->listed, json_array_get(list, at));
        }
    }
    for (int32_t i = 0; i < COUNT_OF(FLAG_KEYS); i++)
        if (!json_get_bool(&(bool){false}, object, FLAG_KEYS[i], JSON_OPTIONAL, err))
            return false;
    json_object_update(config->settings, object);
    return true;
}

static bool read_main(struct tokenizer_config *config, json_t *object, struct error *err)
{
    const char *key = NULL;
    json_t *tokens = json_member(object, "added_tokens_decoder"), *token = NULL;
    if (tokens && !json_is_object(tokens))
        return error_input(err, "\"added_tokens_decoder\" is %s, but must be an object",
                           json_brief(tokens).text);
    json_object_foreach (tokens, key, token) {
        json_t *id = json_loads(key, JSON_DECODE_ANY, NULL);
        id = id ? id : json_string(key);
        bool ok = check_token(token, key, err) && add_numbered(config, token, id, err);
        json_decref(id);
        if (!ok)
            return error_prefix(err, "in \"added_tokens_decoder\"");
    }
    return read_settings(config, object, err);
}

static bool read_added(struct tokenizer_config *config, json_t *object, struct error *err)
{
    const char *content = NULL;
    json_t *id = NULL;
    json_object_foreach (object, content, id) {
        json_t *token = json_string(content);
        bool ok = add_numbered(config, token, id, err);
        json_decref(token);
        if (!ok)
            return false;
    }
    return true;
}

static bool is_class(const json_t *name, const char *wanted)
{
    const char *text = json_string_value(name);
    size_t n = strlen(wanted);
    return text && strncmp(text, wanted, n) == 0 && (!text[n] || strcmp(text + n, "Fast") == 0);
}

static enum tokenizer_class class_of(const json_t *name, const json_t *model_type)
{
    /* For these types, transformers passes over the class that the files name. */
    static const char *const mistrals[] = {"mistral",    "mixtral",  "ministral",
                                           "ministral3", "mistral3", NULL};
    static const char *const classless[] = {"glm4_moe", "mimo_v2_flash", "minimax_m2", NULL};
    const char *type = json_is_string(model_type) ? json_string_value(model_type) : "";
    if (json_key_is_among(type, mistrals))
        return CLASS_MISTRAL;
    if (json_key_is_among(type, classless))
        return CLASS_GENERIC;
    bool is_qwen3 = json_is_text(model_type, "qwen3") || json_is_text(model_type, "qwen3_moe");
    if (json_is_text(model_type, "qwen2") || (name ? is_class(name, "Qwen2Tokenizer") : is_qwen3))
        return CLASS_QWEN2;
    if (is_class(name, "GPT2Tokenizer"))
        return CLASS_GPT2;
    return is_class(name, "LlamaTokenizer") || is_class(name, "CodeLlamaTokenizer") ? CLASS_LLAMA
                                                                                    : CLASS_GENERIC;
}

static bool read_model(struct tokenizer_config *config, json_t *model_config, struct error *err)
{
    (void)err; /* a bad vocab_size is for the model's own reader to refuse */
    int64_t vocab_size = 0;
    const json_t *size = json_member(json_member(model_config, "text_config"), "vocab_size");
    if (json_as_integer(&vocab_size, size ? size : json_member(model_config, "vocab_size"), 1,
                        MAX_TOKEN_ID))
        config->n_model_ids = (int32_t)vocab_size;
    const json_t *name = json_member(config->settings, "tokenizer_class");
    config->kind = class_of(name ? name : json_member(model_config, "tokenizer_class"),
                            json_member(model_config, "model_type"));
    return true;
}

static bool read_file(struct tokenizer_config *config, const struct buffer *bytes,
                      const char *folder, const char *name, object_reader *read, struct error *err)
{
    if (!bytes->data)
        return true;
    char *path = string_format("%s/%s", folder, name);
    json_t *object = NULL;
    bool ok = json_parse(&object, bytes->data, bytes->size, path, err);
    if (ok && !json_is_object(object))
        ok = error_input(err, "%s: it must hold an object", path);
    ok = ok && (read(config, object, err) || error_prefix(err, "%s", path));
    json_decref(object);
    free(path);
    return ok;
}

static int compare_ids(const void *left, const void *right)
{
    json_int_t a = json_integer_value(json_object_get(*(json_t *const *)left, "id"));
    json_int_t b = json_integer_value(json_object_get(*(json_t *const *)right, "id"));
    return (a > b) - (a < b);
}

static void sort_added(struct tokenizer_config *config)
{
    size_t n = json_array_size(config->added);
    json_t **entries = memory_zeroed(n + 1, sizeof(json_t *));
    for (size_t i = 0; i < n; i++)
        entries[i] = json_incref(json_array_get(config->added, i));
    qsort(entries, n, sizeof(json_t *), compare_ids);
    for (size_t i = 0; i < n; i++)
        json_array_set_new(config->added, i, entries[i]);
    free(entries);
}

/* A model may name tokens of its own: by any key that ends in "_token", or in an object. */
static void list_named(struct tokenizer_config *config)
{
    for (int32_t i = 0; i < COUNT_OF(TOKEN_KEYS); i++)
        add_special(config->named, json_member(config->settings, TOKEN_KEYS[i]));
    const char *key = NULL;
    json_t *token = NULL;
    json_object_foreach (config->settings, key, token) {
        const char *ending = strrchr(key, '_');
        if (ending && strcmp(ending, "_token") == 0)
            add_special(config->named, token);
    }
    json_object_foreach (json_member(config->settings, "extra_special_tokens"), key, token)
        add_special(config->named, token);
}

/* added_tokens.json has no flags, so its tokens are special where the settings say so. */
static void flag_added(struct tokenizer_config *config)
{
    json_t *special = json_object(), *lists[] = {config->named, config->listed}, *entry = NULL;
    size_t at = 0;
    for (int32_t i = 0; i < COUNT_OF(lists); i++)
        json_array_foreach (lists[i], at, entry)
            json_object_set_new(special, json_string_value(content_of(entry)), json_true());
    json_array_foreach (config->added, at, entry)
        json_object_set(entry, "special",
                        json_object_get(special, json_string_value(content_of(entry))));
    json_decref(special);
}

bool tokenizer_config_read(struct tokenizer_config *config, const struct tokenizer_files *files,
                           const char *folder, struct error *err)
{
    *config = (struct tokenizer_config){.n_model_ids = MAX_TOKEN_ID + 1,
                                        .settings = json_object(),
                                        .added = json_array(),
                                        .named = json_array(),
                                        .listed = json_array(),
                                        .path = string_format("%s/tokenizer_config.json", folder)};
    if (!read_file(config, &files->config, folder, "tokenizer_config.json", read_main, err))
        return false;
    config->kind = class_of(json_member(config->settings, "tokenizer_class"), NULL);
    if (!read_file(config, &files->model_config, folder, "config.json", read_model, err))
        return false;
    bool is_older = !json_member(config->settings, "added_tokens_decoder");
    if (is_older &&
        (!read_file(config, &files->special_tokens, folder, "special_tokens_map.json",
                    read_settings, err) ||
         !read_file(config, &files->added_tokens, folder, "added_tokens.json", read_added, err)))
        return false;
    if (!files->ignores_unsupported && !check_supported(config, err))
        return false;
    sort_added(config);
    list_named(config);
    if (is_older)
        flag_added(config);
    return true;
}

void tokenizer_config_close(struct tokenizer_config *config)
{
    json_decref(config->settings);
    json_decref(config->added);
    json_decref(config->named);
    json_decref(config->listed);
    free(config->path);
    *config = (struct tokenizer_config){0};
}

const json_t *tokenizer_config_token(const struct tokenizer_config *config, const char *key)
{
    const json_t *content = content_of(json_member(config->settings, key));
    return json_string_length(content) > 0 ? content : NULL;
}

bool tokenizer_config_flag(const struct tokenizer_config *config, const char *key, bool otherwise)
{
    const json_t *flag = json_member(config->settings, key);
    return flag ? json_is_true(flag) : otherwise;
}
