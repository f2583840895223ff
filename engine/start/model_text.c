#include "engine/start/model_text.h"

#include <string.h>

#include "base/file.h"
#include "shard/checkpoint/files.h"
#include "text/tokenizer/steps.h"

static bool has_tokens(const struct tokenizer_files *files)
{
    return files->json.data || files->model.data || files->vocab.data;
}

static bool read_files(struct tokenizer_files *files, struct source *source, struct error *err)
{
    return source_read_file(&files->json, source, "tokenizer.json", err) &&
           (has_tokens(files) || source_read_file(&files->model, source, "tokenizer.model", err)) &&
           (has_tokens(files) || (source_read_file(&files->vocab, source, "vocab.json", err) &&
                                  source_read_file(&files->merges, source, "merges.txt", err))) &&
           source_read_file(&files->config, source, "tokenizer_config.json", err) &&
           source_read_file(&files->special_tokens, source, "special_tokens_map.json", err) &&
           source_read_file(&files->added_tokens, source, "added_tokens.json", err) &&
           source_read_file(&files->model_config, source, "config.json", err);
}

static bool refuse_absence(const struct source *source, struct error *err)
{
    const struct model_files *files = source_files(source);
    if (!checkpoint_check_format(files, err))
        return false;
    if (source_folder(source) && model_files_have(files, "tekken.json"))
        return error_input(
            err, "%s has its tokenizer only as tekken.json, which is not supported; " SAVE_AS_JSON,
            files->name);
    return error_input(err,
                       "%s has no tokenizer.json, tokenizer.model or vocab.json, so it cannot read "
                       "text; add the tokenizer's files%s",
                       files->name,
                       source_is_pack(source) ? " to the checkpoint, and pack that again" : "");
}

bool model_open_tokenizer(struct tokenizer **out, struct source *source, bool needed,
                          struct error *err)
{
    struct tokenizer_files files = {.ignores_unsupported =
                                        source_files(source)->ignores_unsupported};
    bool ok = read_files(&files, source, err);
    if (ok && has_tokens(&files))
        ok = tokenizer_open_files(out, &files, source_name(source), err);
    else if (ok && needed)
        ok = refuse_absence(source, err);
    struct buffer *all[] = {&files.json,         &files.model,       &files.vocab,
                            &files.merges,       &files.config,      &files.special_tokens,
                            &files.added_tokens, &files.model_config};
    for (int32_t i = 0; i < COUNT_OF(all); i++)
        buffer_close(all[i]);
    return ok;
}

/* Room for a whole tokenizer_config.json. The template itself has a lower limit. */
enum { MAX_CUSTOM_BYTES = 16 << 20 };

static bool read_template(struct chat_files *files, struct source *source, struct error *err)
{
    const char *path = files->custom_path;
    if (!path)
        return source_read_file(&files->template_jinja, source, "chat_template.jinja", err) &&
               source_read_file(&files->template_json, source, "chat_template.json", err) &&
               source_read_file(&files->tool_jinja, source, TOOL_TEMPLATE_FILE, err);
    if (!path_exists(path) && (strstr(path, "{{") || strstr(path, "{%")))
        return error_input(err, "--chat-template takes a file, not a template's text; save the "
                                "template and give its path");
    return file_read_all(&files->custom, path, MAX_CUSTOM_BYTES, err);
}

bool model_open_chat(struct chat **out, const struct model *m, struct error *err)
{
    struct source *source = m->source;
    struct chat_files files = {.folder = source_name(source),
                               .custom_path = m->settings->chat_template};
    bool ok = read_template(&files, source, err) &&
              source_read_file(&files.tokenizer_config, source, "tokenizer_config.json", err) &&
              source_read_file(&files.special_tokens, source, "special_tokens_map.json", err) &&
              chat_open(out, &files, m->tokenizer, err);
    buffer_close(&files.template_jinja);
    buffer_close(&files.template_json);
    buffer_close(&files.tool_jinja);
    buffer_close(&files.tokenizer_config);
    buffer_close(&files.special_tokens);
    buffer_close(&files.custom);
    return ok;
}

bool model_open_generation(struct generation_config *g, const struct model *m, struct error *err)
{
    generation_config_open(g, &m->config, m->tokenizer);
    return m->settings->no_generation_config ||
           generation_config_read(g, m->source, &m->config, m->tokenizer, err);
}
