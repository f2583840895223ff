/* Builds a tokenizer from a model's files. */
#include "text/tokenizer/open.h"

#include "base/log.h"
#include "base/memory.h"

static int32_t find_named(const struct tokenizer *t, const struct tokenizer_config *config,
                          const char *key)
{
    const json_t *name = tokenizer_config_token(config, key);
    return name ? added_tokens_find(&t->added, span_of_json(name)) : -1;
}

/* `file` is a shallow copy of a tokenizer.json, to be changed as the config asks. */
static bool read_sections(struct tokenizer *t, json_t *file, struct tokenizer_config *config,
                          struct error *err)
{
    tokenizer_class_apply(file, config);
    config_tokens_take_defaults(config, file);
    const json_t *eos = tokenizer_config_token(config, "eos_token");
    bool has_eos = eos && config_tokens_have_id(file, config, json_string_value(eos));
    config_tokens_add(file, config);
    if (!pipeline_read(t, file, err))
        return error_prefix(err, "%s", t->path);
    t->eos_id = has_eos ? find_named(t, config, "eos_token") : -1;
    if (eos && !has_eos)
        log_warning("%s: \"eos_token\" is %s, which no file gives an id, so the model cannot end "
                    "with it",
                    config->path, json_brief(eos).text);
    if (t->added.n_renumbered > 0)
        log_warning("%s: the ids of %d added tokens do not follow from the vocabulary; they are "
                    "renumbered, as transformers does",
                    t->path, t->added.n_renumbered);
    return true;
}

/* Beside a tokenizer.json, transformers gives "add_bos_token" and "add_eos_token" no effect, and
 * so do we. */
static void warn_if_overruled(const struct tokenizer_config *config, const char *key,
                              const struct id_list *added)
{
    const json_t *flag = json_member(config->settings, key);
    if (json_is_boolean(flag) && json_is_true(flag) != (added->n > 0))
        log_warning("%s: \"%s\": %s is ignored, as transformers ignores it; the post_processor of "
                    "tokenizer.json decides",
                    config->path, key, json_brief(flag).text);
}

static bool read_json(struct tokenizer *t, struct tokenizer_config *config, struct arena *arena,
                      const struct tokenizer_files *files, const char *folder, struct error *err)
{
    t->path = string_format("%s/tokenizer.json", folder);
    const json_t *file = NULL;
    if (!json_parse_in(&file, arena, span_of(&files->json).data, files->json.size, t->path, err) ||
        !tokenizer_config_read(config, files, folder, err))
        return false;
    json_t *copy = json_copy((json_t *)file);
    bool ok = read_sections(t, copy, config, err);
    if (ok) {
        warn_if_overruled(config, "add_bos_token", &t->post.before);
        warn_if_overruled(config, "add_eos_token", &t->post.after);
    }
    json_decref(copy);
    return ok;
}

static bool read_vocab(struct tokenizer *t, struct tokenizer_config *config, struct arena *arena,
                       const struct tokenizer_files *files, const char *folder, struct error *err)
{
    t->path = string_format("%s/vocab.json with merges.txt", folder);
    json_t *file = NULL;
    bool ok = tokenizer_config_read(config, files, folder, err) &&
              vocab_files_read(&file, arena, files, config, folder, err) &&
              read_sections(t, file, config, err) &&
              post_processor_from_flags(&t->post, config, find_named(t, config, "bos_token"),
                                        t->eos_id, false, err);
    json_decref(file);
    return ok;
}

static bool read_sentencepiece(struct tokenizer *t, struct tokenizer_config *config,
                               const struct tokenizer_files *files, const char *folder,
                               struct error *err)
{
    t->path = string_format("%s/tokenizer.model", folder);
    return tokenizer_config_read(config, files, folder, err) &&
           sentencepiece_read(t, span_of(&files->model), config, err);
}

bool tokenizer_open_files(struct tokenizer **out, const struct tokenizer_files *files,
                          const char *folder, struct error *err)
{
    struct tokenizer *t = memory_zeroed(1, sizeof *t);
    struct tokenizer_config config = {0};
    struct arena arena = {0};
    bool ok = !files->json.data && files->model.data
                  ? read_sentencepiece(t, &config, files, folder, err)
              : !files->json.data && files->vocab.data
                  ? read_vocab(t, &config, &arena, files, folder, err)
                  : read_json(t, &config, &arena, files, folder, err);
    tokenizer_config_close(&config);
    arena_close(&arena);
    if (!ok)
        tokenizer_close(t);
    *out = ok ? t : NULL;
    return ok;
}
