/* Builds a tokenizer from tokenizer.json and tokenizer_config.json. */
#include "text/tokenizer.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/memory.h"
#include "text/pipeline.h"

static bool read_pipeline(struct tokenizer *t, const struct buffer *bytes, struct error *err)
{
    json_t *file = NULL;
    if (!json_parse(&file, span_of(bytes).data, bytes->size, t->path, err))
        return false;
    const struct vocabulary *vocabulary = &t->model.vocabulary;
    bool ok = bpe_read(&t->model, file, err) && normalizer_read(&t->normalizer, file, err) &&
              pre_tokenizer_open(&t->pre_tokenizer, file, err) &&
              added_tokens_read(&t->added, file, vocabulary, &t->normalizer, err) &&
              post_processor_read(&t->post, file, t->added.size, err) &&
              decoder_read(&t->decoder, file, vocabulary, &t->added, err);
    json_decref(file);
    if (!ok)
        error_prefix(err, "%s", t->path);
    else if (t->added.n_renumbered > 0)
        log_warning("%s: the ids of %d added tokens do not follow from the vocabulary; they are "
                    "renumbered, as transformers does",
                    t->path, t->added.n_renumbered);
    return ok;
}

/* The config names a token by a string, or by an object with "content". */
static bool read_token_id(int32_t *id, const struct tokenizer *t, const json_t *config,
                          const char *key, const char *path, struct error *err)
{
    const json_t *member = json_member(config, key);
    if (!member)
        return true;
    const json_t *name = json_is_object(member) ? json_member(member, "content") : member;
    if (!json_is_string(name))
        return error_input(err, "\"%s\" is %s, but must be a string or have a \"content\"", key,
                           json_brief(member).text);
    *id = added_tokens_find(&t->added, span_of_json(name));
    if (*id < 0)
        *id = vocabulary_find(&t->model.vocabulary, span_of_json(name));
    if (*id < 0)
        log_warning("%s: \"%s\" is %s, which is no token, so it is ignored", path, key,
                    json_brief(name).text);
    return true;
}

/* Beside a tokenizer.json, transformers gives these flags no effect, and so do we. */
static void warn_if_overruled(const json_t *config, const char *key, const struct id_list *added,
                              const char *path)
{
    const json_t *flag = json_member(config, key);
    if (json_is_boolean(flag) && json_is_true(flag) != (added->n > 0))
        log_warning("%s: \"%s\": %s is ignored, as transformers ignores it; the post_processor of "
                    "tokenizer.json decides",
                    path, key, json_brief(flag).text);
}

static bool read_config(struct tokenizer *t, const struct buffer *bytes, const char *folder,
                        struct error *err)
{
    char *path = string_format("%s/tokenizer_config.json", folder);
    json_t *config = NULL;
    bool ok = json_parse(&config, bytes->data, bytes->size, path, err);
    if (ok) {
        ok = (json_is_object(config) || error_input(err, "it must hold an object")) &&
             read_token_id(&t->eos_id, t, config, "eos_token", path, err);
        if (!ok)
            error_prefix(err, "%s", path);
    }
    if (ok) {
        warn_if_overruled(config, "add_bos_token", &t->post.before, path);
        warn_if_overruled(config, "add_eos_token", &t->post.after, path);
    }
    json_decref(config);
    free(path);
    return ok;
}

bool tokenizer_open(struct tokenizer **out, const struct buffer *json, const struct buffer *config,
                    const char *folder, struct error *err)
{
    struct tokenizer *t = memory_zeroed(1, sizeof *t);
    t->eos_id = -1;
    t->path = string_format("%s/tokenizer.json", folder);
    bool ok = read_pipeline(t, json, err) &&
              (!config || !config->data || read_config(t, config, folder, err));
    if (!ok)
        tokenizer_close(t);
    *out = ok ? t : NULL;
    return ok;
}

void tokenizer_close(struct tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    added_tokens_close(&tokenizer->added);
    normalizer_close(&tokenizer->normalizer);
    pre_tokenizer_close(tokenizer->pre_tokenizer);
    bpe_close(&tokenizer->model);
    post_processor_close(&tokenizer->post);
    decoder_close(&tokenizer->decoder);
    free(tokenizer->path);
    free(tokenizer);
}
