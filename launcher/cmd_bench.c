/* bench: times whole requests through the engine, sampling included, on random tokens.
 *
 * The cache is filled to --depth once. Prefill and decode each start from there, and each has one
 * run that is not timed, to touch the memory. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/median.h"
#include "base/memory.h"
#include "base/random.h"
#include "engine/attention_timer.h"
#include "launcher/bench_curves.h"
#include "launcher/commands.h"
#include "launcher/job.h"
#include "launcher/output.h"

enum { WARM_UP_STEPS = 4 };

struct bench {
    const struct options *options;
    int32_t n_positions;
    int32_t *prompts; /* [seqs][n_positions] */
    struct request *requests;

    struct bench_curves curves;
    struct attention_timer timer;
    double *attention_ms; /* [decode step][repeat] */
    int32_t repeat;
};

static bool prepare(struct limits *limits, const struct job *job, void *context, struct error *err)
{
    struct bench *b = context;
    const struct options *o = b->options;
    b->n_positions = o->depth + max_i32(max_i32(o->prefill, o->decode), 1);
    if (b->n_positions > job->model.context)
        return error_input(err,
                           "the benchmark reaches %d positions, and the context holds %d; lower "
                           "--depth, --prefill or --decode, or raise --max-model-len",
                           b->n_positions, job->model.context);
    bool ok = bench_curves_open(&b->curves, o, err) &&
              model_limits(limits, o, job->layout, o->seqs, b->n_positions, err);
    limits->seqs_hold_pages = true;
    if (ok && o->by_position && limits->max_tokens < o->seqs)
        return error_input(
            err, "--by-position times all %d sequences in one step; raise --max-num-batched-tokens",
            o->seqs);
    return ok;
}

/* Feeds every sequence n_fed tokens after its first n_cached, and then has it choose n_chosen. */
static bool run_requests(double *seconds, struct bench *b, struct engine *engine, int32_t n_cached,
                         int32_t n_fed, int32_t n_chosen, struct error *err)
{
    for (int32_t i = 0; i < b->options->seqs; i++) {
        b->requests[i].n_prompt = n_cached + n_fed;
        b->requests[i].max_tokens = n_chosen;
        if (!engine_repeat(engine, &b->requests[i], n_cached, err))
            return false;
    }
    double start_s = clock_seconds();
    bool ok = engine_run(engine, err);
    *seconds = clock_seconds() - start_s;
    return ok;
}

/* Adds "<phase>_tok_s", the median, and "<phase>_runs_tok_s" to the result. */
static bool measure(json_t *result, const char *phase, struct bench *b, struct engine *engine,
                    int32_t n_fed, int32_t n_chosen, struct error *err)
{
    const struct options *o = b->options;
    int32_t n_tokens = n_fed * n_chosen, n_runs = n_tokens > 0 ? o->repeats : 0;
    double seconds = 0, *rates = memory_zeroed((size_t)n_runs, sizeof *rates);
    json_t *runs = json_array();
    bool ok = n_runs == 0 || run_requests(&seconds, b, engine, o->depth, n_fed,
                                          min_i32(n_chosen, WARM_UP_STEPS), err);
    for (int32_t i = 0; ok && i < n_runs; i++) {
        ok = run_requests(&seconds, b, engine, o->depth, n_fed, n_chosen, err);
        rates[i] = (double)n_tokens * o->seqs / seconds;
        json_array_append_new(runs, json_real(rates[i]));
    }
    char key[32];
    snprintf(key, sizeof key, "%s_tok_s", phase);
    json_object_set_new(result, key,
                        n_runs > 0 ? json_real(median_sorting(rates, n_runs)) : json_null());
    snprintf(key, sizeof key, "%s_runs_tok_s", phase);
    json_object_set_new(result, key, runs);
    if (ok && n_runs > 0 && !o->json)
        printf("%-8s%10.1f tokens/s  (%d x %d at depth %d; median of %d, from %.1f to %.1f)\n",
               phase, median_sorting(rates, n_runs), o->seqs, n_tokens, o->depth, n_runs, rates[0],
               rates[n_runs - 1]);
    free(rates);
    return ok;
}

static bool time_attention(struct request *r, int32_t id, const struct logits *logits,
                           struct error *err)
{
    (void)id, (void)logits;
    struct bench *b = r->context;
    const struct options *o = b->options;
    int32_t step = r->sequence.tokens.n - r->n_prompt - 1;
    double seconds = 0;
    bool ok = attention_timer_run(&seconds, &b->timer, b->requests, o->seqs, o->depth + step, err);
    b->attention_ms[(int64_t)step * o->repeats + b->repeat] = 1e3 * seconds;
    return ok;
}

/* Decodes again, and after each step times its attention alone. The step in between sweeps the
 * processor's caches as real decoding does, and keeps the other ranks from timing out. */
static bool measure_curve(struct bench *b, struct job *job, struct error *err)
{
    const struct options *o = b->options;
    b->attention_ms = memory_zeroed((size_t)o->decode, (size_t)o->repeats * sizeof(double));
    b->requests[0].on_token = time_attention;
    double seconds = 0;
    bool ok = true;
    for (b->repeat = 0; ok && b->repeat < o->repeats; b->repeat++)
        ok = run_requests(&seconds, b, &job->engine, o->depth, 1, o->decode, err);
    for (int64_t step = 0; step < o->decode; step++)
        b->curves.measured.ms[step] =
            median_sorting(b->attention_ms + step * o->repeats, o->repeats);
    return ok;
}

static void make_requests(struct bench *b, int32_t vocab_size)
{
    const struct options *o = b->options;
    size_t n_ids = (size_t)o->seqs * (size_t)b->n_positions;
    b->prompts = memory_zeroed(n_ids, sizeof *b->prompts);
    for (size_t i = 0; i < n_ids; i++)
        b->prompts[i] = (int32_t)(random_bits(0, i) % (uint64_t)vocab_size);
    b->requests = memory_zeroed((size_t)o->seqs, sizeof *b->requests);
    for (int64_t i = 0; i < o->seqs; i++)
        b->requests[i] = (struct request){.prompt = b->prompts + i * b->n_positions,

                                          .context = b,
                                          .holds_cache = true};
}

static json_t *describe_set_up(const struct job *job)
{
    const struct options *o = job->options;
    return json_pack("{s:o, s:s, s:b, s:s, s:s?, s:i, s:i, s:i, s:i, s:i, s:i, s:i, s:i, s:i, s:O}",
                     "model", json_text(o->model, strlen(o->model)), "weights",
                     dtype_name(source_matrix_type(job->model.source)), "dummy_weights",
                     o->dummy_weights, "kv_cache_dtype", dtype_name(job->model.kv_type),
                     "kv_profile", job->model.kv_profile.name, "tp", job->layout.tp, "pp",
                     job->layout.pp, "prefill", o->prefill, "decode", o->decode, "seqs", o->seqs,
                     "depth", o->depth, "repeats", o->repeats, "max_num_batched_tokens",
                     job->worker.setup.limits.max_tokens, "head_dim", job->model.config.head_dim,
                     "ranks", job->ranks);
}

static bool run(struct job *job, void *context, struct error *err)
{
    struct bench *b = context;
    const struct options *o = b->options;
    make_requests(b, job->model.config.vocab_size);
    json_t *result = describe_set_up(job);
    double seconds = 0;
    bool ok = (!o->by_position || attention_timer_open(&b->timer, &job->worker, err)) &&
              (o->depth == 0 || run_requests(&seconds, b, &job->engine, 0, o->depth, 0, err)) &&
              measure(result, "prefill", b, &job->engine, o->prefill, 1, err) &&
              measure(result, "decode", b, &job->engine, 1, o->decode, err) &&
              (!o->by_position || measure_curve(b, job, err)) &&
              bench_curves_report(&b->curves, result, o, err) &&
              (!o->json || output_json(json_incref(result), err));
    json_decref(result);
    return ok;
}

bool command_bench(const struct options *o, struct comm *comm, struct error *err)
{
    if (o->decode == 0 && ((o->prefill == 0 && !o->compare) || o->by_position))
        return error_input(err, "--decode is 0, which leaves nothing to %s; raise it",
                           o->by_position ? "write for --by-position" : "time");
    if (o->max_num_seqs && o->max_num_seqs < o->seqs)
        return error_input(err, "--seqs is %d, but --max-num-seqs allows %d; raise that", o->seqs,
                           o->max_num_seqs);
    struct bench b = {.options = o};
    bool ok = job_run(o, comm, &(struct job_work){false, false, prepare, run, &b}, err);
    for (int32_t i = 0; b.requests && i < o->seqs; i++)
        request_close(&b.requests[i]);
    bench_curves_close(&b.curves);
    attention_timer_close(&b.timer);
    free(b.requests);
    free(b.prompts);
    free(b.attention_ms);
    return ok;
}
