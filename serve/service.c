#include "serve/service.h"

#include "base/log.h"
#include "base/memory.h"
#include "engine/start/model_text.h"

enum { USUAL_SEQS = 64, MOST_PAGES = INT32_MAX / PAGE_TOKENS };

/* The prefix cache ends up touching every page, and a host's memory has other uses. */
static const int64_t HOST_CACHE_BYTES = (int64_t)4 << 30;
enum { HOST_CACHE_DIVISOR = 4 };

static int32_t usual_host_pages(const struct model *model)
{
    struct worker_setup whole = model_worker_setup(model, (struct layout){.tp = 1, .pp = 1}, 0);
    int64_t bytes = min_i64(HOST_CACHE_BYTES, memory_available_bytes() / HOST_CACHE_DIVISOR);
    return (int32_t)min_i64(bytes / (worker_bytes_per_token(&whole) * PAGE_TOKENS), MOST_PAGES);
}

/* A cache always holds one sequence of the longest kind. */
static bool set_limits(struct limits *limits, struct service *s, const struct job *job,
                       const struct service_settings *settings, struct error *err)
{
    int32_t max_model_len = job->settings->model.max_model_len;
    int32_t max_seqs = job->settings->max_num_seqs;
    int32_t asked = pages_for(settings->kv_cache_tokens);
    s->context = job->model.context;
    if (asked > 0 && asked < pages_for(s->context)) {
        if (max_model_len)
            return error_input(err,
                               "--kv-cache-tokens %d cannot hold a sequence of --max-model-len %d; "
                               "raise the one or lower the other",
                               settings->kv_cache_tokens, max_model_len);
        s->context = asked * PAGE_TOKENS;
        log_warning("--kv-cache-tokens lowers the context from %d to %d", job->model.context,
                    s->context);
    }
    *limits = (struct limits){
        .max_positions = s->context,
        .max_seqs = max_seqs ? max_seqs : USUAL_SEQS,
        .prompt_logits = true,
        .max_pages = asked ? asked : max_i32(usual_host_pages(&job->model), pages_for(s->context)),
        .max_gpu_pages = asked ? asked : MOST_PAGES,
        .caches_prefixes = !settings->no_prefix_cache};
    return true;
}

bool service_open(struct service *s, struct limits *limits, const struct job *job,
                  const struct service_settings *settings, struct error *err)
{
    const struct model *m = &job->model;
    *s = (struct service){.model_name =
                              settings->model_name ? settings->model_name : m->settings->name,
                          .config = &m->config,
                          .tokenizer = m->tokenizer};
    if (!model_open_generation(&s->generation, m, err) ||
        !set_limits(limits, s, job, settings, err))
        return false;
    if (model_open_chat(&s->chat, m, err))
        return true;
    if (!m->settings->chat_template)
        log_info("chat requests will be refused: %s", err->message);
    return !m->settings->chat_template;
}

void service_close(struct service *s)
{
    generation_config_close(&s->generation);
    json_decref(s->tokenizer_info);
    chat_close(s->chat);
    *s = (struct service){0};
}
