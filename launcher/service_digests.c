/* service_digests() of service_arg.h. Batch outputs store these, so what each covers must stay. */
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/tile.h"
#include "launcher/cache_arg.h"
#include "launcher/service_arg.h"

enum { MAX_TEMPLATE_BYTES = 16 << 20 };

static void set_digest(json_t *out, const char *key, struct digest digest)
{
    json_object_set_new(out, key, json_string(digest_text(digest).text));
}

/* Takes over the text. */
static void set_text(json_t *out, const char *key, char *text)
{
    set_digest(out, key, sha256_of(text, strlen(text)));
    free(text);
}

static bool add_first_tile(struct sha256 *hash, struct source *source,
                           const struct tensor_spec *tensor, struct error *err)
{
    enum dtype type = source_matrix_type(source);
    bool is_vector = tensor->n_columns == 0;
    size_t n_data = is_vector ? (size_t)tensor->n_rows * sizeof(float)
                              : (size_t)tile_data_bytes(type, tensor->n_columns);
    size_t n = n_data + (size_t)tile_scale_bytes(type, tensor->n_columns);
    void *bytes = memory_zeroed(n, 1);
    bool ok = is_vector ? source_read_vector(bytes, source, tensor, err)
                        : source_read_tiles(bytes, (char *)bytes + n_data, source, tensor,
                                            (struct range){0, 1}, err);
    sha256_add(hash, bytes, n);
    free(bytes);
    return ok;
}

/* A checkpoint's identity covers only its headers, which fine-tuning leaves as they were. So the
 * first rows of each of its tensors count too. */
static bool digest_model(json_t *out, const struct model *m, struct error *err)
{
    struct sha256 hash = {0};
    struct digest identity = source_identity(m->source);
    sha256_add(&hash, &identity, sizeof identity);
    bool ok = true;
    for (int32_t i = 0; ok && !source_is_pack(m->source) && i < tensor_count(&m->config); i++) {
        struct tensor_spec tensor = tensor_at(&m->config, i);
        ok = add_first_tile(&hash, m->source, &tensor, err);
    }
    set_digest(out, "model", sha256_finish(&hash));
    return ok;
}

/* The list ends with NULL. */
static bool digest_files(json_t *out, const char *key, struct source *source,
                         const char *const *names, struct error *err)
{
    struct sha256 hash = {0};
    bool ok = true;
    for (; ok && *names; names++) {
        struct buffer bytes = {0};
        ok = source_read_file(&bytes, source, *names, err);
        struct digest digest = sha256_of(bytes.data ? bytes.data : "", bytes.size);
        sha256_add(&hash, &digest, sizeof digest);
        buffer_close(&bytes);
    }
    set_digest(out, key, sha256_finish(&hash));
    return ok;
}

static bool digest_template(json_t *out, const struct job *job, struct error *err)
{
    static const char *const files[] = {"chat_template.jinja", "chat_template.json",
                                        "tokenizer_config.json", NULL};
    const char *path = job->options->chat_template;
    if (!path)
        return digest_files(out, "chat template", job->model.source, files, err);
    struct buffer bytes = {0};
    bool ok = file_read_all(&bytes, path, MAX_TEMPLATE_BYTES, err);
    set_digest(out, "chat template", sha256_of(bytes.data ? bytes.data : "", bytes.size));
    buffer_close(&bytes);
    return ok;
}

bool service_digests(json_t **out, const struct service *s, const struct job *job,
                     struct error *err)
{
    static const char *const tokenizer_files[] = {
        "tokenizer.json",          "tokenizer.model",   "tokenizer_config.json",
        "special_tokens_map.json", "added_tokens.json", NULL};
    const struct model *m = &job->model;
    const struct sampling *usual = &s->sampling;
    const char *device = job->backend->description;
    *out = json_object();
    bool ok = digest_model(*out, m, err) &&
              digest_files(*out, "tokenizer", m->source, tokenizer_files, err) &&
              digest_template(*out, job, err);
    set_text(*out, "KV cache",
             string_format("%s %s", dtype_name(m->kv_type), digest_text(cache_digest(m)).text));
    set_text(*out, "context length", string_format("%d", s->context));
    set_text(
        *out, "generation config",
        string_format(
            "%a %a %d %a %a %a %s", usual->temperature, usual->top_p, usual->top_k,
            (double)usual->repetition_penalty, (double)usual->presence_penalty,
            (double)usual->frequency_penalty,
            digest_text(sha256_of(s->stop_ids.ids, (size_t)s->stop_ids.n * sizeof(int32_t))).text));
    set_text(*out, "kind of device", string_format("%.*s", (int)strcspn(device, " :("), device));
    set_text(*out, "arithmetic version", string_format("%d", ARITHMETIC_VERSION));
    if (!ok) {
        json_decref(*out);
        *out = NULL;
    }
    return ok;
}
