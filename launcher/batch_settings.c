#include "launcher/batch_settings.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "shard/file_digest.h"
#include "shard/pack.h"

static void set_digest(json_t *settings, const char *name, struct digest digest)
{
    json_object_set_new(settings, name, json_string(digest_text(digest).text));
}

/* A file that the model lacks counts as empty. */
static bool add_small_file(struct sha256 *hash, struct source *source, const char *name,
                           struct error *err)
{
    struct buffer bytes = {0};
    bool ok = source_read_file(&bytes, source, name, err);
    struct digest digest = sha256_of(bytes.data ? bytes.data : "", bytes.size);
    sha256_add(hash, &digest, sizeof digest);
    buffer_close(&bytes);
    return ok;
}

static bool add_weight_file(struct sha256 *hash, struct source *source, const char *name,
                            struct error *err)
{
    if (!source_folder(source))
        return add_small_file(hash, source, name, err);
    char *path = string_format("%s/%s", source_folder(source), name);
    struct digest digest = {0};
    bool ok = file_digest(&digest, path, err);
    sha256_add(hash, &digest, sizeof digest);
    free(path);
    return ok;
}

/* A pack's manifest covers its every byte. A checkpoint has nothing of the kind. */
static bool set_weights(json_t *settings, const struct job *job, struct error *err)
{
    const struct model *m = &job->model;
    if (job->options->dummy_weights) {
        json_object_set_new(settings, "weights", json_string("random"));
        return true;
    }
    if (source_is_pack(m->source)) {
        set_digest(settings, "weights", source_pack(m->source)->manifest.digest);
        return true;
    }
    json_t *names = json_array();
    struct plan whole = plan_make(&m->config, (struct layout){.tp = 1, .pp = 1}, 0);
    source_share_files(names, m->source, &whole);
    struct sha256 hash = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(names); i++)
        ok = add_weight_file(&hash, m->source, json_string_value(json_array_get(names, i)), err);
    set_digest(settings, "weights", sha256_finish(&hash));
    json_decref(names);
    return ok;
}

static bool set_small_files(json_t *settings, struct source *source, struct error *err)
{
    static const struct {
        const char *name, *files[6];
    } groups[] = {
        {"config", {"config.json"}},
        {"generation config", {"generation_config.json"}},
        {"tokenizer",
         {"tokenizer.json", "tokenizer.model", "tokenizer_config.json", "special_tokens_map.json",
          "added_tokens.json"}},
        {"chat template", {"chat_template.jinja", "chat_template.json"}},
    };
    bool ok = true;
    for (size_t i = 0; ok && i < sizeof groups / sizeof *groups; i++) {
        struct sha256 hash = {0};
        for (const char *const *file = groups[i].files; ok && *file; file++)
            ok = add_small_file(&hash, source, *file, err);
        set_digest(settings, groups[i].name, sha256_finish(&hash));
    }
    return ok;
}

/* Only a model that has the file has the setting. */
static bool set_tool_template(json_t *settings, struct source *source, struct error *err)
{
    struct buffer bytes = {0};
    bool ok = source_read_file(&bytes, source, TOOL_TEMPLATE_FILE, err);
    if (bytes.data)
        set_digest(settings, "template for tools", sha256_of(bytes.data, bytes.size));
    buffer_close(&bytes);
    return ok;
}

static bool set_custom_template(json_t *settings, const char *path, struct error *err)
{
    int fd = -1;
    int64_t size = 0;
    if (!file_open_regular(&fd, &size, path, err))
        return false;
    struct buffer bytes = {0};
    bool ok = file_read_stream(&bytes, fd, path, MAX_SMALL_FILE_BYTES, err);
    set_digest(settings, "chat template", sha256_of(bytes.data, bytes.size));
    buffer_close(&bytes);
    close(fd);
    return ok;
}

bool batch_settings_collect(json_t *settings, const struct job *job, const struct service *service,
                            struct error *err)
{
    const struct model *m = &job->model;
    const char *custom = job->options->chat_template;
    json_object_set_new(settings, "weight type",
                        json_string(dtype_name(source_matrix_type(m->source))));
    json_object_set_new(settings, "context length", json_sprintf("%d", service->context));
    json_object_set_new(settings, "KV cache type", json_string(dtype_name(m->kv_type)));
    if (m->kv_type == DTYPE_FP8)
        set_digest(settings, "KV scales", kv_scales_digest(&m->kv_scales));
    if (m->kv_profile.layers)
        set_digest(settings, "low-rank profile", kv_profile_digest(&m->kv_profile));
    return set_small_files(settings, m->source, err) &&
           (custom ? set_custom_template(settings, custom, err)
                   : set_tool_template(settings, m->source, err)) &&
           set_weights(settings, job, err);
}
