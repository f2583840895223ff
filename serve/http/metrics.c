#include "serve/http/metrics.h"

#include <inttypes.h>

static const double bounds_s[N_TIME_BUCKETS] = {0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1,  2.5,
                                                5,    10,    25,   50,  100,  250, 500};

void histogram_add(struct histogram *h, double seconds)
{
    int32_t bucket = 0;
    while (bucket < N_TIME_BUCKETS && seconds > bounds_s[bucket])
        bucket++;
    h->counts[bucket]++;
    h->sum_s += seconds;
}

static void write_head(struct buffer *out, const char *name, const char *type, const char *help)
{
    buffer_format(out, "# HELP trellis_%s %s\n# TYPE trellis_%s %s\n", name, help, name, type);
}

static void write_value(struct buffer *out, const char *name, const char *type, int64_t value,
                        const char *help)
{
    write_head(out, name, type, help);
    buffer_format(out, "trellis_%s %" PRId64 "\n", name, value);
}

static void write_histogram(struct buffer *out, const char *name, const struct histogram *h,
                            const char *help)
{
    write_head(out, name, "histogram", help);
    int64_t n = 0;
    for (int32_t i = 0; i < N_TIME_BUCKETS; i++) {
        n += h->counts[i];
        buffer_format(out, "trellis_%s_bucket{le=\"%g\"} %" PRId64 "\n", name, bounds_s[i], n);
    }
    n += h->counts[N_TIME_BUCKETS];
    buffer_format(out, "trellis_%s_bucket{le=\"+Inf\"} %" PRId64 "\n", name, n);
    buffer_format(out, "trellis_%s_sum %.6f\ntrellis_%s_count %" PRId64 "\n", name, h->sum_s, name,
                  n);
}

void metrics_write(struct buffer *out, const struct engine_metrics *m,
                   const int64_t n_replies[N_STATUSES])
{
    const struct engine_stats *e = &m->engine;
    write_value(out, "sequences_running", "gauge", e->n_running, "Sequences that are running.");
    write_value(out, "sequences_waiting", "gauge", e->n_waiting, "Sequences that wait for room.");
    write_value(out, "kv_pages", "gauge", e->n_pages, "Pages of the KV cache.");
    write_value(out, "kv_pages_used", "gauge", e->n_used_pages, "Pages that sequences hold.");
    write_value(out, "kv_window_pages", "gauge", e->n_window_pages,
                "Pages of the layers that keep only a sliding window.");
    write_value(out, "kv_window_pages_used", "gauge", e->n_used_window_pages,
                "Those of them that sequences hold.");
    write_head(out, "kv_cache_clipping_ratio", "gauge",
               "The worst saturation of fixed fp8 scales, as a value over what its scale holds; 0 "
               "while nothing is clipped.");
    buffer_format(out, "trellis_kv_cache_clipping_ratio %.9g\n", e->clipping_ratio);
    write_value(out, "prompt_tokens_total", "counter", m->n_prompt_tokens,
                "Tokens of the prompts of all sequences.");
    write_value(out, "generation_tokens_total", "counter", e->n_chosen, "Tokens generated.");
    write_value(out, "prefix_cache_hit_tokens_total", "counter", e->n_reused,
                "Tokens found in the prefix cache.");
    write_value(out, "spec_decode_num_draft_tokens_total", "counter", e->n_drafted,
                "Draft tokens that the model has checked.");
    write_value(out, "spec_decode_num_accepted_tokens_total", "counter", e->n_accepted,
                "Draft tokens that the model has accepted.");
    write_value(out, "preemptions_total", "counter", e->n_preempted,
                "Times that a sequence gave up its pages.");
    write_value(out, "requests_cancelled_total", "counter", m->n_cancelled,
                "Requests dropped while they ran or waited.");
    write_histogram(out, "time_to_first_token_seconds", &m->first_token,
                    "From the arrival of a request to its first token.");
    write_histogram(out, "request_duration_seconds", &m->whole_request,
                    "From the arrival of a request to its last token.");
    write_head(out, "http_replies_total", "counter", "Replies, by status.");
    for (int status = 0; status < N_STATUSES; status++)
        if (n_replies[status] > 0)
            buffer_format(out, "trellis_http_replies_total{status=\"%d\"} %" PRId64 "\n", status,
                          n_replies[status]);
}
