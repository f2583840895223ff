/* bench: times whole requests through the engine, sampling included, on random tokens.
 *
 * The cache is filled to --depth once. Prefill and decode each start from there, and each has one
 * run that is not timed, to touch the memory. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/random.h"
#include "launcher/commands.h"
#include "launcher/job.h"
#include "launcher/output.h"

enum { WARM_UP_STEPS = 4 };

struct bench {
    const struct options *options;
    int32_t n_positions;
    int32_t *prompts; /* [seqs][n_positions] */
    struct request *requests;
    struct file_draft curve_file;
    double *step_ms; /* [decode step][repeat], as the first sequence sees them */
    int32_t repeat;  /* -1 when the steps are not being timed */
    double last_token_s;
};

static int compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values, int32_t n)
{
    qsort(values, (size_t)n, sizeof *values, compare_doubles);
    return (values[(n - 1) / 2] + values[n / 2]) / 2;
}

static bool time_token(struct request *r, int32_t id, const struct logits *logits,
                       struct error *err)
{
    (void)id, (void)logits, (void)err;
    struct bench *b = r->context;
    double now_s = clock_seconds();
    int64_t step = r->sequence.tokens.n - r->n_prompt - 1;
    if (b->step_ms && b->repeat >= 0)
        b->step_ms[step * b->options->repeats + b->repeat] = 1e3 * (now_s - b->last_token_s);
    b->last_token_s = now_s;
    return true;
}

static bool prepare(struct limits *limits, const struct job *job, void *context, struct error *err)
{
    struct bench *b = context;
    const struct options *o = b->options;
    b->n_positions = o->depth + max_i32(o->prefill, o->decode);
    if (b->n_positions > job->model.context)
        return error_input(err,
                           "the benchmark reaches %d positions, and the context holds %d; lower "
                           "--depth, --prefill or --decode, or raise --max-model-len",
                           b->n_positions, job->model.context);
    bool ok = (!o->by_position || file_draft_open(&b->curve_file, o->by_position, err)) &&
              model_limits(limits, o, job->layout, o->seqs, b->n_positions, err);
    limits->seqs_hold_pages = true;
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
    double start_s = b->last_token_s = clock_seconds();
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
    b->repeat = -1;
    bool ok = n_runs == 0 || run_requests(&seconds, b, engine, o->depth, n_fed,
                                          min_i32(n_chosen, WARM_UP_STEPS), err);
    for (b->repeat = 0; ok && b->repeat < n_runs; b->repeat++) {
        ok = run_requests(&seconds, b, engine, o->depth, n_fed, n_chosen, err);
        rates[b->repeat] = (double)n_tokens * o->seqs / seconds;
        json_array_append_new(runs, json_real(rates[b->repeat]));
    }
    char key[32];
    snprintf(key, sizeof key, "%s_tok_s", phase);
    json_object_set_new(result, key, n_runs > 0 ? json_real(median(rates, n_runs)) : json_null());
    snprintf(key, sizeof key, "%s_runs_tok_s", phase);
    json_object_set_new(result, key, runs);
    if (ok && n_runs > 0 && !o->json)
        printf("%-8s%10.1f tokens/s  (%d x %d at depth %d; median of %d, from %.1f to %.1f)\n",
               phase, median(rates, n_runs), o->seqs, n_tokens, o->depth, n_runs, rates[0],
               rates[n_runs - 1]);
    free(rates);
    return ok;
}

static bool write_curve(struct bench *b, struct error *err)
{
    struct buffer text = {0};
    for (int64_t step = 0; step < b->options->decode; step++)
        buffer_format(&text, "%s%.4f", step == 0 ? "[" : ", ",
                      median(b->step_ms + step * b->options->repeats, b->options->repeats));
    buffer_format(&text, "]\n");
    bool ok = file_write(b->curve_file.fd, b->curve_file.path, text.data, text.size, err) &&
              file_draft_publish(&b->curve_file, err);
    buffer_close(&text);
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
                                          .on_token = i == 0 ? time_token : NULL,
                                          .context = b,
                                          .holds_cache = true};
    if (o->by_position)
        b->step_ms = memory_zeroed((size_t)o->decode, (size_t)o->repeats * sizeof *b->step_ms);
}

static json_t *describe_set_up(const struct job *job)
{
    const struct options *o = job->options;
    return json_pack("{s:o, s:s, s:b, s:s, s:i, s:i, s:i, s:i, s:i, s:i, s:i, s:i, s:O}", "model",
                     json_text(o->model, strlen(o->model)), "weights",
                     dtype_name(source_matrix_type(job->model.source)), "dummy_weights",
                     o->dummy_weights, "kv_cache_dtype", dtype_name(job->model.kv_type), "tp",
                     job->layout.tp, "pp", job->layout.pp, "prefill", o->prefill, "decode",
                     o->decode, "seqs", o->seqs, "depth", o->depth, "repeats", o->repeats,
                     "max_num_batched_tokens", job->worker.setup.limits.max_tokens, "ranks",
                     job->ranks);
}

static bool run(struct job *job, void *context, struct error *err)
{
    struct bench *b = context;
    const struct options *o = b->options;
    make_requests(b, job->model.config.vocab_size);
    json_t *result = describe_set_up(job);
    double seconds = 0;
    bool ok = (o->depth == 0 || run_requests(&seconds, b, &job->engine, 0, o->depth, 0, err)) &&
              measure(result, "prefill", b, &job->engine, o->prefill, 1, err) &&
              measure(result, "decode", b, &job->engine, 1, o->decode, err) &&
              (!o->by_position || write_curve(b, err)) &&
              (!o->json || output_json(json_incref(result), err));
    json_decref(result);
    return ok;
}

bool command_bench(const struct options *o, struct comm *comm, struct error *err)
{
    if (o->decode == 0 && (o->prefill == 0 || o->by_position))
        return error_input(err, "--decode is 0, which leaves nothing to %s; raise it",
                           o->by_position ? "write for --by-position" : "time");
    if (o->max_num_seqs && o->max_num_seqs < o->seqs)
        return error_input(err, "--seqs is %d, but --max-num-seqs allows %d; raise that", o->seqs,
                           o->max_num_seqs);
    struct bench b = {.options = o};
    bool ok = job_run(o, comm, &(struct job_work){false, false, prepare, run, &b}, err);
    for (int32_t i = 0; b.requests && i < o->seqs; i++)
        request_close(&b.requests[i]);
    file_draft_close(&b.curve_file);
    free(b.requests);
    free(b.prompts);
    free(b.step_ms);
    return ok;
}
