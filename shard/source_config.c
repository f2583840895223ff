/* Reads a source's config files. */
#include "shard/source.h"

#include <stdlib.h>

#include "base/json.h"
#include "shard/checkpoint/files.h"

/* What the config files are read into. */
struct description {
    struct model_config *config;
    struct scheme_modules *modules; /* may be NULL */
};

typedef bool config_reader(struct description d, json_t *json, struct error *err);

static bool apply_file(struct description d, struct source *source, const char *name,
                       enum json_need need, config_reader *apply, struct error *err)
{
    struct buffer text;
    if (!source_read_file(&text, source, name, err))
        return false;
    if (!text.data)
        return need == JSON_OPTIONAL ||
               (checkpoint_check_format(source_files(source), err) &&
                error_input(err,
                            "%s has no %s; name a pack, or the folder of a Hugging Face checkpoint",
                            source_name(source), name));
    char *path = string_format("%s/%s", source_name(source), name);
    json_t *json = NULL;
    bool ok = json_parse(&json, text.data, text.size, path, err);
    if (ok && !apply(d, json, err))
        ok = error_prefix(err, "%s", path);
    json_decref(json);
    free(path);
    buffer_close(&text);
    return ok;
}

static bool apply_config(struct description d, json_t *json, struct error *err)
{
    const json_t *holder = json_member(json, SCHEME_KEY) ? json : json_member(json, "text_config");
    struct checkpoint_scheme again;
    return config_parse(d.config, json, err) &&
           (!d.modules || checkpoint_scheme_parse(&again, d.modules, holder, err));
}

/* A pack's manifest gives its formats, whatever its checkpoint's were. */
static bool apply_packed_config(struct description d, json_t *json, struct error *err)
{
    scheme_remove(json);
    return config_parse(d.config, json, err);
}

static bool apply_modelopt(struct description d, json_t *json, struct error *err)
{
    return checkpoint_scheme_parse_modelopt(&d.config->scheme, d.modules, json, err);
}

static bool apply_generation(struct description d, json_t *json, struct error *err)
{
    return config_add_generation(d.config, json, err);
}

static bool describe(struct description d, struct source *source, struct error *err)
{
    if (source_is_pack(source))
        return apply_file(d, source, "config.json", JSON_REQUIRED, apply_packed_config, err);
    return apply_file(d, source, "config.json", JSON_REQUIRED, apply_config, err) &&
           (!checkpoint_scheme_is_open(&d.config->scheme) ||
            apply_file(d, source, MODELOPT_FILE, JSON_OPTIONAL, apply_modelopt, err));
}

bool source_read_config(struct model_config *config, struct source *source, struct error *err)
{
    struct description d = {config};
    return describe(d, source, err) &&
           apply_file(d, source, "generation_config.json", JSON_OPTIONAL, apply_generation, err);
}

bool source_read_modules(struct scheme_modules *modules, struct source *source, struct error *err)
{
    struct model_config config;
    return describe((struct description){&config, modules}, source, err);
}
