#include "perf/estimate/pipeline.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "engine/scheduler.h"
#include "perf/estimate/stage.h"

/* Long work is played at two shorter lengths, and the line through them is extended. The shorter
 * has this many decode steps a sequence, or this many prefill steps once the pipeline is full. */
enum { PLAYED_ROUNDS = 8, PLAYED_STEPS = 64 };

/* A deep pipeline has long runs of steps that are alike, so the times of the latest are kept. */
struct timed_step {
    struct step header;
    struct step_seq *seqs;
    double bytes_per_s, values_per_s; /* the two ways in which other ranks slow a rank */
    double *stage_s, *send_s;         /* [stage] */
};

struct pipeline {
    const struct hardware *hardware;
    struct limits limits;
    struct layout layout;
    int32_t per_host, n_replicas; /* those that have work */
    struct stage *stages;
    struct timed_step *timed;
    int32_t *zeros; /* every sequence's tokens and pages, since neither changes a time */
};

/* Every sequence is fed n_fed tokens after its first n_cached, and then chooses n_chosen. */
struct requests {
    int32_t n_seqs, n_cached, n_fed, n_chosen;
};

/* A step in flight keeps one stage's ranks busy, and the other replicas are as busy as this one. */
static struct hardware speeds_with(const struct pipeline *p, int32_t n_in_flight)
{
    int32_t n_used = min_i32(p->per_host, p->n_replicas * layout_replica_size(p->layout));
    int32_t n_here = max_i32(min_i32(p->layout.tp, n_used),
                             (int32_t)ceil_div((int64_t)n_used * n_in_flight, p->layout.pp));
    return hardware_when_busy(p->hardware, p->n_replicas * n_in_flight * p->layout.tp, n_here);
}

static void time_step(const struct pipeline *p, const struct step *step, int32_t n_in_flight)
{
    struct hardware h = speeds_with(p, n_in_flight);
    struct timed_step *t = p->timed;
    size_t seqs_bytes = (size_t)step->n_seqs * sizeof *t->seqs;
    if (t->header.n_seqs == step->n_seqs && t->header.n_outputs == step->n_outputs &&
        t->bytes_per_s == h.kernels[0].bytes_per_s && t->values_per_s == h.values_per_s &&
        memcmp(t->seqs, step_seqs(step), seqs_bytes) == 0)
        return;
    t->header = *step;
    memcpy(t->seqs, step_seqs(step), seqs_bytes);
    t->bytes_per_s = h.kernels[0].bytes_per_s;
    t->values_per_s = h.values_per_s;
    for (int32_t i = 0; i < p->layout.pp; i++) {
        t->stage_s[i] = stage_seconds(&p->stages[i], &h, step);
        t->send_s[i] = i + 1 < p->layout.pp ? stage_send_seconds(&p->stages[i], &h, step) : 0;
    }
}

/* The time at which a step posted at posted_s leaves the last stage. A send holds both its ends. */
static double pass_through(const struct pipeline *p, double *free_s, const struct step *step,
                           double posted_s, int32_t n_in_flight)
{
    time_step(p, step, n_in_flight);
    double now_s = fmax(posted_s, free_s[0]);
    for (int32_t i = 0; i < p->layout.pp; i++) {
        now_s += p->timed->stage_s[i];
        if (i + 1 < p->layout.pp)
            now_s = fmax(now_s, free_s[i + 1]) + p->timed->send_s[i];
        free_s[i] = now_s;
    }
    return now_s;
}

static void land(struct scheduler *s, const struct microbatch *batch, struct requests r)
{
    for (int32_t i = 0; i < batch->step->n_seqs; i++) {
        struct sequence *seq = batch->seqs[i];
        struct step_seq part = step_seqs(batch->step)[i];
        scheduler_land(s, seq, part.first_position + part.n_tokens);
        if (part.first_position + part.n_tokens < seq->tokens.n)
            continue;
        seq->first_output = seq->tokens.n++;
        if (seq->tokens.n == r.n_cached + r.n_fed + r.n_chosen)
            scheduler_retire(s, seq);
    }
}

/* The sequences come with their pages, so the scheduler's own pool can be small. An
 * attention op knows its window, so its time needs no windowed pages. */
static struct sequence *start_requests(struct scheduler *s, const struct pipeline *p,
                                       struct requests r)
{
    struct limits limits = p->limits;
    limits.max_pages = pages_for(limits.max_positions);
    limits.window = 0;
    scheduler_open(s, &limits, p->layout.pp);
    s->largest = limits_largest_step(&p->limits);
    struct sequence *seqs = memory_zeroed((size_t)r.n_seqs, sizeof *seqs);
    for (int32_t i = 0; i < r.n_seqs; i++) {
        seqs[i] = (struct sequence){.tokens = {p->zeros, r.n_cached + r.n_fed},
                                    .n_scheduled = r.n_cached,
                                    .first_output = r.n_cached + r.n_fed - 1,
                                    .pages = {p->zeros, limits.max_pages}};
        scheduler_add(s, &seqs[i]);
    }
    return seqs;
}

/* As engine_run() does: posts steps until each stage has one, and then finishes the oldest. */
static double play(const struct pipeline *p, struct requests r)
{
    int32_t n_stages = p->layout.pp, oldest = 0, n_in_flight = 0;
    struct scheduler s;
    struct sequence *seqs = start_requests(&s, p, r);
    struct flight {
        struct microbatch batch;
        double posted_s;
    } *flights = memory_zeroed((size_t)n_stages, sizeof *flights);
    double now_s = 0, *free_s = memory_zeroed((size_t)n_stages, sizeof *free_s);
    for (;; oldest = (oldest + 1) % n_stages, n_in_flight--) {
        for (; n_in_flight < n_stages; n_in_flight++) {
            struct flight *f = &flights[(oldest + n_in_flight) % n_stages];
            if (!f->batch.step)
                microbatch_open(&f->batch, &s);
            if (!scheduler_next(&s, &f->batch))
                break;
            f->posted_s = now_s;
        }
        if (n_in_flight == 0)
            break;
        struct flight *f = &flights[oldest];
        now_s = pass_through(p, free_s, f->batch.step, f->posted_s, n_in_flight);
        land(&s, &f->batch, r);
    }
    for (int32_t i = 0; i < n_stages; i++)
        microbatch_close(&flights[i].batch);
    scheduler_close(&s);
    free(free_s);
    free(flights);
    free(seqs);
    return now_s;
}

static double extend(double short_s, double double_s, double n_shorts)
{
    return short_s + (double_s - short_s) * (n_shorts - 1);
}

static double prefill_seconds(const struct pipeline *p, struct workload w)
{
    int64_t n_tokens = (int64_t)(PLAYED_STEPS + p->layout.pp) * p->limits.max_tokens;
    int64_t n = ceil_div(n_tokens, w.n_prefill);
    if (w.n_seqs <= 3 * n)
        return play(p, (struct requests){w.n_seqs, w.depth, w.n_prefill, 1});
    return extend(play(p, (struct requests){(int32_t)n, w.depth, w.n_prefill, 1}),
                  play(p, (struct requests){2 * (int32_t)n, w.depth, w.n_prefill, 1}),
                  w.n_seqs / (double)n);
}

/* The rounds that are played are those in the middle, where attention has its mean length. */
static double decode_seconds(const struct pipeline *p, struct workload w)
{
    int32_t n = PLAYED_ROUNDS, middle = w.depth + w.n_decode / 2;
    if (w.n_decode <= 3 * n)
        return play(p, (struct requests){w.n_seqs, w.depth, 1, w.n_decode});
    return extend(play(p, (struct requests){w.n_seqs, middle - n / 2, 1, n}),
                  play(p, (struct requests){w.n_seqs, middle - n, 1, 2 * n}),
                  w.n_decode / (double)n);
}

/* The first rank of the replica that lies across the most hosts, which is taken to end last. */
static int32_t find_slowest_replica(const struct pipeline *p)
{
    int32_t size = layout_replica_size(p->layout), n_fewest = (int32_t)ceil_div(size, p->per_host);
    for (int32_t first = 0; first < p->n_replicas * size; first += size)
        if (ceil_div(first % p->per_host + size, p->per_host) > n_fewest)
            return first;
    return 0;
}

struct estimate estimate_layout(const struct worker_setup *setup, const struct hardware *h,
                                int32_t per_host, struct workload work)
{
    struct pipeline p = {h, setup->limits, setup->plan.layout, per_host};
    p.n_replicas = min_i32(p.layout.dp, work.n_seqs);
    work.n_seqs = (int32_t)ceil_div(work.n_seqs, p.n_replicas);
    p.zeros = memory_zeroed((size_t)p.limits.max_positions, sizeof *p.zeros);
    p.stages = memory_zeroed((size_t)p.layout.pp, sizeof *p.stages);
    struct timed_step timed = {.seqs = memory_zeroed((size_t)work.n_seqs, sizeof *timed.seqs),
                               .stage_s = memory_zeroed((size_t)p.layout.pp, sizeof(double)),
                               .send_s = memory_zeroed((size_t)p.layout.pp, sizeof(double))};
    p.timed = &timed;
    for (int32_t i = 0, first = find_slowest_replica(&p); i < p.layout.pp; i++)
        stage_open(&p.stages[i], setup, i, per_host, first);
    struct estimate estimate = {work.n_prefill > 0 ? prefill_seconds(&p, work) : 0,
                                work.n_decode > 0 ? decode_seconds(&p, work) : 0};
    for (int32_t i = 0; i < p.layout.pp; i++)
        stage_close(&p.stages[i]);
    free(timed.seqs);
    free(timed.stage_s);
    free(timed.send_s);
    free(p.stages);
    free(p.zeros);
    return estimate;
}
