#include "launcher/args/model_arg.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "launcher/args/cache_arg.h"
#include "launcher/args/prompt.h"
#include "launcher/args/sampling_arg.h"
#include "launcher/args/tokenizer_arg.h"
#include "launcher/commands.h"
#include "model/builtin.h"
#include "shard/checkpoint/files.h"

/* A GPU needs large steps to give every SM several blocks. A pipeline takes smaller ones, so that
 * one prompt keeps several stages busy. */
enum { CPU_STEP_TOKENS = 512, GPU_STEP_TOKENS = 2048, PIPELINE_DIVISOR = 4 };

unsigned model_tokenizer_needs(const struct options *o)
{
    bool chats = (o->command->flag_groups & FLAGS_REQUESTS) || prompt_is_chat(o);
    return chats && !o->chat_template ? HUB_TOKENIZER : HUB_VOCABULARY;
}

/* As the command will when it runs. `pack` and `doctor` only fetch these files. */
static bool check_text_files(const struct model *m, const struct options *o, struct error *err)
{
    unsigned groups = o->command->flag_groups;
    if (groups & (FLAGS_PACK | FLAGS_DOCTOR))
        return true;
    struct tokenizer *tokenizer = NULL;
    struct generation_config generation = {0};
    bool ok = model_open_tokenizer(&tokenizer, m->source, true, err) &&
              (!(groups & (FLAGS_GENERATE | FLAGS_REQUESTS)) ||
               model_open_generation(&generation, m, tokenizer, o, err));
    generation_config_close(&generation);
    tokenizer_close(tokenizer);
    return ok;
}

static bool check_download(const char *folder, enum hub_need arrived, const void *options,
                           struct error *err)
{
    struct model m = {0};
    bool ok = model_open_source(&m.source, folder, options, err) &&
              source_read_config(&m.config, m.source, err) &&
              (arrived == HUB_CONFIG ? checkpoint_check_whole(source_files(m.source), err)
                                     : check_text_files(&m, options, err));
    model_close(&m);
    return ok;
}

bool model_locate(struct buffer *location, const struct options *o, unsigned hub_needs,
                  struct error *err)
{
    char *folder = NULL;
    if (!path_exists(o->model) && hub_is_name(o->model) &&
        !hub_fetch(&folder, o->model, hub_needs, &(struct hub_check){check_download, o}, err))
        return false;
    buffer_format(location, "%s", folder ? folder : o->model);
    free(folder);
    return true;
}

bool model_open_source(struct source **out, const char *location, const struct options *o,
                       struct error *err)
{
    if (strcmp(location, BUILTIN_NAME) == 0)
        *out = builtin_open();
    else if (!source_open(out, location, err))
        return false;
    if (o->ignores_unsupported)
        source_ignore_unsupported(*out);
    return true;
}

bool model_find_source(struct source **out, const struct options *o, unsigned hub_needs,
                       struct error *err)
{
    struct buffer location = {0};
    bool ok =
        model_locate(&location, o, hub_needs, err) && model_open_source(out, location.data, o, err);
    buffer_close(&location);
    return ok;
}

bool model_configure(struct model *m, const struct options *o, bool plan_only, struct error *err)
{
    struct weight_options weights = {o->quantization, o->dummy_weights, plan_only,
                                     .defers_tying = !plan_only};
    if (!source_read_config(&m->config, m->source, err) ||
        !cache_open_profile(m, o, plan_only, err) ||
        !source_open_weights(m->source, &m->config, weights, err))
        return false;
    m->context = o->max_model_len ? o->max_model_len : m->config.max_positions;
    if (m->context > m->config.max_positions)
        log_warning("--max-model-len %d is past the %d positions that the model was made for",
                    m->context, m->config.max_positions);
    return cache_configure(m, o, plan_only, err);
}

void model_close(struct model *m)
{
    kv_factors_close(m->kv_factors);
    kv_profile_close(&m->kv_profile);
    kv_scales_close(&m->kv_scales);
    source_close(m->source);
    *m = (struct model){0};
}

struct worker_setup model_worker_setup(const struct model *m, struct layout layout)
{
    layout.value_group = m->kv_profile.value_group;
    return (struct worker_setup){
        .source = m->source, .config = &m->config, .plan.layout = layout, .kv = cache_format(m)};
}

void model_size_steps(struct limits *limits, const struct options *o, struct layout layout,
                      bool on_gpus)
{
    int32_t usual =
        (on_gpus ? GPU_STEP_TOKENS : CPU_STEP_TOKENS) / (layout.pp > 1 ? PIPELINE_DIVISOR : 1);
    limits->max_tokens =
        (int32_t)min_i64(o->max_num_batched_tokens ? o->max_num_batched_tokens : usual,
                         (int64_t)limits->max_seqs * limits->max_positions);
}

bool model_limits(struct limits *limits, const struct options *o, struct layout layout,
                  int32_t n_seqs, int32_t n_positions, struct error *err)
{
    n_seqs = o->max_num_seqs ? min_i32(n_seqs, o->max_num_seqs) : n_seqs;
    *limits = (struct limits){.max_positions = n_positions, .max_seqs = n_seqs};
    model_size_steps(limits, o, layout, o->device == DEVICE_CUDA);
    return limits_pages(limits) <= INT32_MAX / PAGE_TOKENS ||
           error_input(err, "%d sequences of %d tokens are more than a cache can hold; use fewer",
                       n_seqs, n_positions);
}
