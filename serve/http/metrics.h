/* What /metrics reports, in Prometheus's text format. */
#ifndef TRELLIS_SERVE_HTTP_METRICS_H
#define TRELLIS_SERVE_HTTP_METRICS_H

#include "base/buffer.h"
#include "engine/engine.h"

enum { N_TIME_BUCKETS = 15, N_STATUSES = 600 };

struct histogram {
    int64_t counts[N_TIME_BUCKETS + 1]; /* the last has no bound */
    double sum_s;
};

struct engine_metrics {
    struct engine_stats engine;
    int64_t n_prompt_tokens, n_cancelled;
    struct histogram first_token, whole_request;
};

void histogram_add(struct histogram *h, double seconds);

/* Appends the text of /metrics. `n_replies` is indexed by HTTP status. */
void metrics_write(struct buffer *out, const struct engine_metrics *m,
                   const int64_t n_replies[N_STATUSES]);

#endif
