#include "launcher/args/service_arg.h"

#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "launcher/args/chat_arg.h"
#include "launcher/args/sampling_arg.h"
#include "launcher/args/tokenizer_arg.h"

enum { USUAL_SEQS = 64, MOST_PAGES = INT32_MAX / PAGE_TOKENS };

/* The prefix cache ends up touching every page, and a host's memory has other uses. */
static const int64_t HOST_CACHE_BYTES = (int64_t)4 << 30;
enum { HOST_CACHE_DIVISOR = 4 };

static int32_t usual_host_pages(const struct model *model)
{
    struct worker_setup whole = model_worker_setup(model, (struct layout){.tp = 1, .pp = 1});
    whole.plan = plan_make(whole.config, whole.plan.layout, 0);
    int64_t bytes = min_i64(HOST_CACHE_BYTES, memory_available_bytes() / HOST_CACHE_DIVISOR);
    return (int32_t)min_i64(bytes / (worker_bytes_per_token(&whole) * PAGE_TOKENS), MOST_PAGES);
}

/* A cache always holds one sequence of the longest kind. */
static bool set_limits(struct limits *limits, struct service *s, const struct job *job,
                       struct error *err)
{
    const struct options *o = job->options;
    int32_t asked = pages_for(o->kv_cache_tokens);
    s->context = job->model.context;
    if (asked > 0 && asked < pages_for(s->context)) {
        if (o->max_model_len)
            return error_input(err,
                               "--kv-cache-tokens %d cannot hold a sequence of --max-model-len %d; "
                               "raise the one or lower the other",
                               o->kv_cache_tokens, o->max_model_len);
        s->context = asked * PAGE_TOKENS;
        log_warning("--kv-cache-tokens lowers the context from %d to %d", job->model.context,
                    s->context);
    }
    *limits = (struct limits){
        .max_positions = s->context,
        .max_seqs = o->max_num_seqs ? o->max_num_seqs : USUAL_SEQS,
        .prompt_logits = true,
        .max_pages = asked ? asked : max_i32(usual_host_pages(&job->model), pages_for(s->context)),
        .max_gpu_pages = asked ? asked : MOST_PAGES,
        .caches_prefixes = !o->no_prefix_cache};
    model_size_steps(limits, o, job->layout, false);
    return true;
}

bool service_open(struct service *s, struct limits *limits, const struct job *job,
                  struct error *err)
{
    const struct options *o = job->options;
    struct source *source = job->model.source;
    *s = (struct service){.model_name = o->served_model_name ? o->served_model_name : o->model,
                          .config = &job->model.config};
    if (!model_open_tokenizer(&s->tokenizer, source, true, err) ||
        !model_open_generation(&s->generation, &job->model, s->tokenizer, o, err) ||
        !set_limits(limits, s, job, err))
        return false;
    if (model_open_chat(&s->chat, source, s->tokenizer, o->chat_template, err))
        return true;
    if (!o->chat_template)
        log_info("chat requests will be refused: %s", err->message);
    return !o->chat_template;
}

void service_close(struct service *s)
{
    generation_config_close(&s->generation);
    json_decref(s->tokenizer_info);
    chat_close(s->chat);
    tokenizer_close(s->tokenizer);
    *s = (struct service){0};
}
