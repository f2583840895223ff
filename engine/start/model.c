#include "engine/start/model.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/log.h"
#include "engine/start/model_cache.h"
#include "engine/start/model_text.h"
#include "model/builtin.h"
#include "shard/checkpoint/files.h"

unsigned model_text_needs(const struct model_settings *settings, unsigned text_uses)
{
    if ((text_uses & USES_CHAT_TEMPLATE) && !settings->chat_template)
        return HUB_TOKENIZER;
    return text_uses ? HUB_VOCABULARY : 0;
}

struct arriving_model {
    struct model *model;
    unsigned text_uses;
};

/* Opens each part of the model as it arrives. */
static bool check_download(const char *folder, enum hub_need arrived, const void *context,
                           struct error *err)
{
    const struct arriving_model *d = context;
    struct model *m = d->model;
    if (arrived == HUB_CONFIG)
        return model_open_source(m, folder, err) && model_read_config(m, err) &&
               checkpoint_check_whole(source_files(m->source), err);
    struct generation_config generation = {0};
    bool ok =
        (!d->text_uses || model_open_tokenizer(&m->tokenizer, m->source, true, err)) &&
        (!(d->text_uses & USES_GENERATION_CONFIG) || model_open_generation(&generation, m, err));
    generation_config_close(&generation);
    return ok;
}

bool model_locate(struct buffer *location, struct model *m, unsigned hub_needs, unsigned text_uses,
                  struct error *err)
{
    const char *name = m->settings->name;
    struct hub_check check = {check_download, &(struct arriving_model){m, text_uses}};
    char *folder = NULL;
    if (!path_exists(name) && hub_is_name(name) &&
        !hub_fetch(&folder, name, hub_needs | model_text_needs(m->settings, text_uses), &check,
                   err))
        return false;
    buffer_format(location, "%s", folder ? folder : name);
    free(folder);
    return true;
}

bool model_open_source(struct model *m, const char *location, struct error *err)
{
    if (m->source)
        return true;
    if (strcmp(location, BUILTIN_NAME) == 0)
        m->source = builtin_open();
    else if (!source_open(&m->source, location, err))
        return false;
    if (m->settings->ignores_unsupported)
        source_ignore_unsupported(m->source);
    return true;
}

bool model_find_source(struct model *m, unsigned hub_needs, struct error *err)
{
    struct buffer location = {0};
    bool ok =
        model_locate(&location, m, hub_needs, 0, err) && model_open_source(m, location.data, err);
    buffer_close(&location);
    return ok;
}

bool model_read_config(struct model *m, struct error *err)
{
    m->has_config = m->has_config || source_read_config(&m->config, m->source, err);
    return m->has_config;
}

bool model_configure(struct model *m, bool plan_only, struct error *err)
{
    const struct model_settings *s = m->settings;
    struct weight_options weights = {s->quantization, s->dummy_weights, plan_only,
                                     .defers_tying = !plan_only};
    if (!model_read_config(m, err) || !cache_open_profile(m, plan_only, err) ||
        !source_open_weights(m->source, &m->config, weights, err))
        return false;
    m->context = s->max_model_len ? s->max_model_len : m->config.max_positions;
    if (m->context > m->config.max_positions)
        log_warning("--max-model-len %d is past the %d positions that the model was made for",
                    m->context, m->config.max_positions);
    return cache_configure(m, plan_only, err);
}

void model_close(struct model *m)
{
    kv_factors_close(m->kv_factors);
    kv_profile_close(&m->kv_profile);
    kv_scales_close(&m->kv_scales);
    tokenizer_close(m->tokenizer);
    source_close(m->source);
    *m = (struct model){0};
}

struct worker_setup model_worker_setup(const struct model *m, struct layout layout,
                                       int32_t ordered_rank)
{
    layout.value_group = m->kv_profile.value_group;
    return (struct worker_setup){.source = m->source,
                                 .config = &m->config,
                                 .plan = plan_make(&m->config, layout, ordered_rank),
                                 .kv = cache_format(m)};
}
