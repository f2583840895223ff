#include "perf/estimate/replicas.h"

#include <stdio.h>

#include "engine/cache_size.h"
#include "perf/estimate/cluster.h"
#include "perf/estimate/pipeline.h"

enum { USUAL_DEPTH = 256, USUAL_PROMPT = 512, USUAL_REPLY = 256 };

/* With fewer requests than this, a replica's time is that of its longest, which nobody knows. */
enum { FEWEST_REQUESTS = 4 };

/* A healthy cache holds so many sequences of so many tokens. */
enum { HEALTHY_SEQS = 16, HEALTHY_POSITIONS = 2048 };

/* The share of a rank's room that replicas may count on. A host's memory has other users. */
static const double GPU_ROOM_SHARE = 0.9, CPU_ROOM_SHARE = 0.5;

/* More replicas make a lone request slower, so they must gain at least this much. */
static const double LEAST_GAIN = 1.05;

struct judge {
    const struct job *job;
    struct rank_room room;
    struct demand demand;
    struct hardware hardware;
};

/* The cache that a replica would have in a share of its room. */
struct replica_cache {
    int64_t n_tokens,
        n_usual_tokens; /* of the longest sequences, and of those of a usual request */
    bool is_whole;      /* it is all that the limits ask for */
};

static struct replica_cache find_cache(const struct judge *j, const struct layout_choice *c,
                                       double room_share)
{
    struct draft draft = j->job->draft; /* a copy, in which each rank's set-up is made */
    struct cluster cluster = {.room_bytes = (int64_t)(room_share * (double)j->room.bytes),
                              .sizer = j->job->backend->sizer,
                              .draft = &draft};
    struct worker_setup s = model_worker_setup(&j->job->model, c->layout, 0);
    struct limits limits = job_limits_on(c->limits, j->job->settings, c->layout, j->room.is_gpu);
    limits.draft_token_bytes = draft_token_bytes(&draft);
    worker_set_limits(&s, limits);
    struct memory_fit fit = cluster_fit(NULL, &cluster, s);
    if (fit.scale == 0)
        return (struct replica_cache){0};
    struct limits has = cache_size_at(&s.limits, fit.scale);
    return (struct replica_cache){limits_pages(&has) * PAGE_TOKENS,
                                  cache_size_tokens(&has, USUAL_DEPTH + USUAL_PROMPT + USUAL_REPLY),
                                  fit.fits};
}

/* The usual tokens of a replica's cache, or 0 if it is not good enough beside that of a single
 * replica.
 */
static int64_t count_good_cache(const struct judge *j, const struct layout_choice *c,
                                int32_t context, struct replica_cache single)
{
    bool is_gpu = j->room.is_gpu;
    struct replica_cache cache = find_cache(j, c, is_gpu ? GPU_ROOM_SHARE : CPU_ROOM_SHARE);
    int64_t healthy =
        (int64_t)min_i32(c->limits.max_seqs, HEALTHY_SEQS) * min_i32(context, HEALTHY_POSITIONS);
    bool may_shrink = is_gpu && !j->demand.cache_is_given;
    bool is_good = c->limits.max_positions == context && (cache.is_whole || may_shrink) &&
                   cache.n_tokens >= max_i64(context, min_i64(healthy, single.n_tokens));
    return is_good ? cache.n_usual_tokens : 0;
}

/* The time of a round in which each replica takes n_seqs requests, with no drafts. */
static struct estimate time_round(const struct judge *j, const struct layout_choice *c,
                                  struct workload request, int32_t n_seqs)
{
    struct worker_setup s = model_worker_setup(&j->job->model, c->layout, 0);
    s.limits = (struct limits){.max_positions = workload_positions(request), .max_seqs = n_seqs};
    s.limits.max_tokens =
        job_limits_on(s.limits, j->job->settings, c->layout, j->room.is_gpu).max_tokens;
    request.n_seqs = n_seqs * c->layout.dp;
    return estimate_layout(&s, &j->hardware, j->room.per_host, request);
}

/* The seconds that a request costs the job. A batch ends with its longest reply running alone. */
static double request_seconds(const struct judge *j, const struct layout_choice *c,
                              int64_t cache_tokens)
{
    int32_t third = max_i32(c->limits.max_positions / 3, 1), dp = c->layout.dp;
    struct workload request = {1, min_i32(USUAL_DEPTH, third), min_i32(USUAL_PROMPT, third),
                               min_i32(USUAL_REPLY, third)};
    int64_t n_requests = j->demand.n_requests;
    int64_t n_seqs = min_i64(c->limits.max_seqs,
                             cache_tokens / (request.depth + request.n_prefill + request.n_decode));
    n_seqs = max_i64(n_requests > 0 ? min_i64(n_seqs, ceil_div(n_requests, dp)) : n_seqs, 1);
    struct estimate round = time_round(j, c, request, (int32_t)n_seqs);
    double seconds = (round.prefill_s + round.decode_s) / (double)(n_seqs * dp);
    if (n_requests == 0)
        return seconds;
    request.n_prefill = 0;
    return seconds + time_round(j, c, request, 1).decode_s / (double)n_requests;
}

static bool has_enough_requests(const struct judge *j, const struct layout_choice *c)
{
    int64_t n_requests = j->demand.n_requests;
    return c->limits.max_seqs >= FEWEST_REQUESTS &&
           (n_requests == 0 || n_requests >= (int64_t)FEWEST_REQUESTS * c->layout.dp);
}

static struct layout_choice because(struct layout_choice choice, const char *reason)
{
    snprintf(choice.reason, sizeof choice.reason, "%s", reason);
    return choice;
}

struct layout_choice replicas_choose(const struct layout_choice *candidates, int32_t n_candidates,
                                     const struct job *job, struct rank_room room,
                                     struct demand demand)
{
    const struct layout_choice *single = candidates, *best = single, *end = single + n_candidates;
    struct judge j = {job, room, demand, hardware_guess(job->backend, room.is_gpu, room.per_host)};
    if (room.is_gpu && job->settings->device.allow_mixed_gpus)
        return because(*single, "replicas on mixed GPUs could answer differently");
    if (n_candidates < 2)
        return because(*single, "--max-num-seqs or --kv-cache-tokens is too small to divide");
    if (!has_enough_requests(&j, single + 1))
        return because(*single, "too few sequences would run at once for replicas");

    bool any_fits = false;
    struct replica_cache single_cache = find_cache(&j, single, 1);
    double single_s = request_seconds(&j, single, single_cache.n_usual_tokens), best_s = single_s;
    for (const struct layout_choice *c = single + 1; c < end && has_enough_requests(&j, c); c++) {
        int64_t n_tokens = count_good_cache(&j, c, single->limits.max_positions, single_cache);
        double seconds = n_tokens > 0 ? request_seconds(&j, c, n_tokens) : INFINITY;
        any_fits |= n_tokens > 0;
        if (seconds * LEAST_GAIN < best_s) {
            best = c;
            best_s = seconds;
        }
    }
    if (best == single)
        return because(*single, any_fits ? "replicas are estimated to gain little or nothing"
                                         : "replicas would have too little memory or cache");
    struct layout_choice choice = *best;
    snprintf(choice.reason, sizeof choice.reason,
             "these replicas are estimated to give %.2f times the throughput of one",
             single_s / best_s);
    return choice;
}
