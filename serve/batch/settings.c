#include "serve/batch/settings.h"

#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "shard/checkpoint/weight_files.h"
#include "shard/pack/pack.h"

static const char WEIGHT_TYPE[] = "weight type";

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

static bool set_weights(json_t *settings, const struct model *m, struct error *err)
{
    if (m->settings->dummy_weights) {
        json_object_set_new(settings, "weights", json_string("random"));
        return true;
    }
    struct digest digest = source_pack_digest(m->source);
    bool ok = source_is_pack(m->source) || weight_files_digest(&digest, m->source, &m->config, err);
    set_digest(settings, "weights", digest);
    return ok;
}

/* vocab.json and merges.txt count only where the model has no other tokenizer. */
static bool add_vocab_files(struct sha256 *hash, struct source *source, struct error *err)
{
    struct buffer usual = {0};
    bool ok = source_read_file(&usual, source, "tokenizer.model", err) &&
              (usual.data || source_read_file(&usual, source, "tokenizer.json", err)) &&
              (usual.data || (add_small_file(hash, source, "vocab.json", err) &&
                              add_small_file(hash, source, "merges.txt", err)));
    buffer_close(&usual);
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
        {SETTING_TEMPLATE, {"chat_template.jinja", "chat_template.json"}},
    };
    bool ok = true;
    for (size_t i = 0; ok && i < sizeof groups / sizeof *groups; i++) {
        struct sha256 hash = {0};
        for (const char *const *file = groups[i].files; ok && *file; file++)
            ok = add_small_file(&hash, source, *file, err);
        if (ok && strcmp(groups[i].name, "tokenizer") == 0)
            ok = add_vocab_files(&hash, source, err);
        set_digest(settings, groups[i].name, sha256_finish(&hash));
    }
    return ok;
}

/* Only a model that has a template for tools has this setting. */
static bool set_tool_template(json_t *settings, struct source *source, struct error *err)
{
    struct buffer bytes = {0};
    bool ok = source_read_file(&bytes, source, TOOL_TEMPLATE_FILE, err);
    if (bytes.data)
        set_digest(settings, SETTING_TOOL_TEMPLATE, sha256_of(bytes.data, bytes.size));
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
    set_digest(settings, SETTING_TEMPLATE, sha256_of(bytes.data, bytes.size));
    buffer_close(&bytes);
    close(fd);
    return ok;
}

static bool collect(json_t *settings, const struct model *m, const struct service *service,
                    struct error *err)
{
    const char *custom = m->settings->chat_template;
    /* A pack's digest covers its formats, so all that is left to say is how it was converted. */
    json_object_set_new(settings, WEIGHT_TYPE,
                        source_is_pack(m->source)
                            ? json_string(dtype_name(source_matrix_type(m->source)))
                            : json_string(source_formats_name(m->source).text));
    json_object_set_new(settings, SETTING_CONTEXT, json_sprintf("%d", service->context));
    json_object_set_new(settings, "KV cache type", json_string(dtype_name(m->kv_type)));
    if (m->kv_type == DTYPE_FP8)
        set_digest(settings, "KV scales", kv_scales_digest(&m->kv_scales));
    if (m->kv_profile.layers)
        set_digest(settings, "low-rank profile", kv_profile_digest(&m->kv_profile));
    return set_small_files(settings, m->source, err) &&
           (custom ? set_custom_template(settings, custom, err)
                   : set_tool_template(settings, m->source, err)) &&
           set_weights(settings, m, err);
}

static bool can_apply_generation_config(const struct model *m)
{
    struct generation_config g;
    generation_config_open(&g, &m->config, m->tokenizer);
    struct error unused;
    bool ok = generation_config_read(&g, m->source, &m->config, m->tokenizer, &unused);
    generation_config_close(&g);
    return ok;
}

/* Version 1 of the record had no parsers, "KV exponents" or "sampling defaults". It passed over
 * generation settings that are now refused, and such a batch can go on only without the model's
 * settings. It named a checkpoint's fp8 by the 16 bits that it was rounded to, which is a matter of
 * the arithmetic version. */
bool batch_settings_collect(struct batch_settings *settings, const struct model *m,
                            const struct service *service, struct error *err)
{
    static const char DEFAULTS[] = "sampling defaults";
    json_t *now = json_object();
    bool ok = collect(now, m, service, err);
    *settings = (struct batch_settings){now, json_copy(now)};
    if (!m->settings->dummy_weights && m->settings->quantization == QUANTIZE_NONE &&
        m->config.scheme.n_formats > 0)
        json_object_set_new(settings->as_version_1, WEIGHT_TYPE,
                            json_string(dtype_name(source_half_type(m->source))));
    if (service->given_parsers.tool_calls)
        json_object_set_new(now, SETTING_TOOL_PARSER,
                            json_string(service->given_parsers.tool_calls));
    if (service->syntax && reply_syntax_names(service->syntax).reasoning)
        json_object_set_new(now, SETTING_REASONING_PARSER,
                            json_string(reply_syntax_names(service->syntax).reasoning));
    if (m->kv_type == DTYPE_FP8 && !m->kv_scales.are_fixed)
        json_object_set_new(now, "KV exponents", json_string("by token"));
    if (m->settings->no_generation_config) {
        json_object_set_new(now, DEFAULTS, json_string("built in"));
        if (can_apply_generation_config(m))
            json_object_set(settings->as_version_1, DEFAULTS, json_object_get(now, DEFAULTS));
    }
    return ok;
}

void batch_settings_set_device(struct batch_settings settings, bool is_gpu)
{
    json_t *device = json_string(is_gpu ? "cuda" : "cpu");
    json_object_set(settings.now, "device", device);
    json_object_set_new(settings.as_version_1, "device", device);
}

void batch_settings_close(struct batch_settings *settings)
{
    json_decref(settings->now);
    json_decref(settings->as_version_1);
    *settings = (struct batch_settings){0};
}
