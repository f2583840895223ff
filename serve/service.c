#include "serve/service.h"

#include "base/log.h"
#include "base/memory.h"
#include "engine/cache_size.h"
#include "engine/start/model_text.h"
#include "text/grammar/token_table.h"

enum { USUAL_SEQS = 64, MOST_PAGES = INT32_MAX / PAGE_TOKENS };

/* The prefix cache ends up touching every page, and a host's memory has other uses. */
static const int64_t HOST_CACHE_BYTES = (int64_t)4 << 30;
enum { HOST_CACHE_DIVISOR = 4 };

struct host_cache {
    struct worker_setup whole;
    int64_t bytes;
};

static int64_t count_cache_bytes(struct worker_setup whole, struct limits limits)
{
    whole.limits = limits;
    return worker_cache_bytes(&whole);
}

static bool fits_host(const struct limits *limits, const void *context)
{
    const struct host_cache *cache = context;
    return count_cache_bytes(cache->whole, *limits) <= cache->bytes;
}

/* The least cache has a single window. Within the share of memory, it also gets the windows that
 * --kv-cache-tokens would give it for one context. */
static int64_t usual_cache_bytes(const struct worker_setup *whole, int64_t share_bytes)
{
    struct limits one_context = cache_size_needed(&whole->limits);
    one_context.max_pages = pages_for(one_context.max_positions);
    struct limits least = cache_size_at(&one_context, cache_size_least(&one_context));
    return max_i64(min_i64(HOST_CACHE_BYTES, share_bytes),
                   min_i64(count_cache_bytes(*whole, one_context),
                           count_cache_bytes(*whole, least) + share_bytes));
}

/* The replicas of a host divide its share of the free memory. A draft model's cache grows with the
 * full layers' pool, and its size is not known yet, so beside one that pool gains nothing by
 * windows. */
static void size_host_cache(struct limits *limits, const struct job *job, struct layout layout)
{
    int64_t n_here = ceil_div(comm_self(job->comm)->n_local_ranks, layout_replica_size(layout));
    struct host_cache cache = {
        model_worker_setup(&job->model, (struct layout){.tp = 1, .pp = 1}, 0)};
    struct limits on_host = job_limits_on(*limits, job->settings, layout, false);
    on_host.keeps_all_pages = on_host.has_draft_model;
    worker_set_limits(&cache.whole, on_host);
    cache.bytes =
        usual_cache_bytes(&cache.whole, memory_available_bytes() / HOST_CACHE_DIVISOR / n_here);
    const struct limits *wanted = &cache.whole.limits;
    struct limits found =
        cache_size_at(wanted, cache_size_search(wanted, cache_size_least(wanted),
                                                cache_size_whole(wanted) + 1, fits_host, &cache));
    limits->max_pages = found.max_pages;
    limits->max_window_pages = found.max_window_pages;
}

bool service_limits(struct limits *limits, const struct job *job, struct layout layout,
                    const struct service_settings *settings, struct error *err)
{
    int32_t max_model_len = job->settings->model.max_model_len;
    int32_t max_seqs = job->settings->max_num_seqs, n_tokens = settings->kv_cache_tokens;
    int32_t asked = n_tokens ? max_i32(pages_for(n_tokens) / layout.dp, 1) : 0;
    int32_t context =
        asked && asked < pages_for(job->model.context) ? asked * PAGE_TOKENS : job->model.context;
    if (max_seqs && max_seqs < layout.dp)
        return error_input(err,
                           "--max-num-seqs %d is for the whole job, and leaves some of %d replicas "
                           "no sequence; raise it, or lower --dp",
                           max_seqs, layout.dp);
    if (max_model_len && context < job->model.context)
        return error_input(err,
                           "--kv-cache-tokens %d cannot hold a sequence of --max-model-len %d%s; "
                           "raise the one or lower the other",
                           n_tokens, max_model_len, layout.dp > 1 ? " in each replica" : "");
    *limits = (struct limits){.max_positions = context,
                              .max_seqs = max_seqs ? max_seqs / layout.dp : USUAL_SEQS,
                              .prompt_logits = true,
                              .max_pages = asked ? asked : MOST_PAGES,
                              .max_gpu_pages = asked ? asked : MOST_PAGES,
                              .caches_prefixes = !settings->no_prefix_cache,
                              .fills_memory = !asked};
    if (!asked)
        size_host_cache(limits, job, layout);
    return true;
}

static bool open_chat(struct service *s, const struct model *m, struct error *err)
{
    if (!model_open_chat(&s->chat, m, err)) {
        if (!m->settings->chat_template)
            log_info("chat requests will be refused: %s", err->message);
        return !m->settings->chat_template;
    }
    if (!reply_syntax_open(&s->syntax, s->chat, s->tokenizer, s->given_parsers, err))
        return false;
    struct parser_names found = reply_syntax_names(s->syntax);
    log_info("the parser of tool calls is %s, and that of reasoning is %s%s",
             found.tool_calls ? found.tool_calls : "none",
             found.reasoning ? found.reasoning : "none",
             chat_describes_tools(s->chat)
                 ? "; the template has no place for tools, so a system message describes them"
                 : "");
    return true;
}

bool service_open(struct service *s, struct limits *limits, const struct job *job,
                  const struct service_settings *settings, struct error *err)
{
    const struct model *m = &job->model;
    *s = (struct service){.model_name =
                              settings->model_name ? settings->model_name : m->settings->name,
                          .config = &m->config,
                          .given_parsers = settings->parsers,
                          .tokenizer = m->tokenizer};
    if (!model_open_generation(&s->generation, m, err) ||
        !service_limits(limits, job, job->layout, settings, err))
        return false;
    s->context = limits->max_positions;
    if (s->context < m->context)
        log_warning("--kv-cache-tokens lowers the context from %d to %d%s", m->context, s->context,
                    job->layout.dp > 1 ? ", because each replica gets only its part of the cache"
                                       : "");
    if (!open_chat(s, m, err))
        return false;
    token_table_make(&s->token_table, s->tokenizer, s->config->vocab_size,
                     s->syntax ? reply_syntax_marker_ids(s->syntax) : NULL);
    return true;
}

void service_close(struct service *s)
{
    generation_config_close(&s->generation);
    json_decref(s->tokenizer_info);
    buffer_close(&s->token_table);
    reply_syntax_close(s->syntax);
    chat_close(s->chat);
    *s = (struct service){0};
}
