/* batch: runs a file of OpenAI requests, and goes on from where an earlier run ended.
 *
 * Rank 0 reads both files before any weight is loaded, while the other ranks wait without a
 * deadline. A job with nothing left to do ends there. Any other job reads the output again at its
 * end, so that success rests on what the file holds, and not on what was written to it. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "base/output.h"
#include "base/range.h"
#include "comm/stop.h"
#include "launcher/commands.h"
#include "launcher/serving_layout.h"
#include "serve/batch/run.h"
#include "serve/batch/settings.h"
#include "serve/batch/survey.h"
#include "serve/service.h"

struct batch_job {
    const struct options *options;
    struct batch_part part;
    struct service service;
    struct batch_input input;
    struct batch_output output;
    struct batch_record record;
    struct batch_plan plan;
    struct batch_settings settings;
    struct batch_survey survey;
    int64_t n_resumed; /* the answers of earlier runs */

    bool has_run;
    struct batch_tally tally;
    double seconds;
    struct engine_stats stats;
    json_t *ranks;

    /* How the batch ended on rank 0. Once set, it replaces the result of job_run() on every rank.
     */
    struct outcome {
        bool is_set, ok;
        struct error error;
    } outcome;
};

static bool report(const struct batch_job *b, int64_t n_answered, int64_t n_failed,
                   struct error *err)
{
    const struct usage *usage = &b->tally.usage;
    const char *path = b->options->output;
    int64_t n_left = b->plan.n_requests - n_answered - n_failed;
    if (b->options->json)
        return output_json(
            json_pack(
                "{s:b, s:o, s:I, s:I, s:I, s:I, s:I, s:I, s:I, s:I, s:I, s:I, s:f, s:f, s:O*}",
                "finished", n_left == 0, "output", json_from_name(path), "requests",
                (json_int_t)b->plan.n_requests, "completed", (json_int_t)n_answered, "failed",
                (json_int_t)n_failed, "remaining", (json_int_t)n_left, "resumed_from",
                (json_int_t)b->n_resumed, "prompt_tokens", (json_int_t)usage->n_prompt,
                "cached_tokens", (json_int_t)usage->n_cached, "completion_tokens",
                (json_int_t)usage->n_generated, "draft_tokens", (json_int_t)b->stats.n_drafted,
                "accepted_tokens", (json_int_t)b->stats.n_accepted, "seconds", b->seconds,
                "kv_cache_clipping_ratio", b->stats.clipping_ratio, "ranks", b->ranks),
            err);
    printf("%s: %" PRId64 " completed, %" PRId64 " failed, %" PRId64 " remaining\n", path,
           n_answered, n_failed, n_left);
    if (b->seconds > 0)
        printf("this run: %" PRId64 " in %.1f s, with %" PRId64 " prompt tokens (%" PRId64
               " cached) and %" PRId64 " generated (%.0f a second)\n",
               b->tally.n_answered + b->tally.n_failed, b->seconds, usage->n_prompt,
               usage->n_cached, usage->n_generated, (double)usage->n_generated / b->seconds);
    if (b->stats.n_drafted > 0)
        printf("speculation: %" PRId64 " of %" PRId64 " draft tokens accepted (%.0f%%)\n",
               b->stats.n_accepted, b->stats.n_drafted,
               100 * (double)b->stats.n_accepted / (double)b->stats.n_drafted);
    if (b->stats.clipping_ratio > 0)
        printf("the fp8 KV cache saturated: values were clipped at up to %.3g times what "
               "their scale holds\n",
               b->stats.clipping_ratio);
    return true;
}

static bool check_settings(void *context, const struct batch_origins *origins, struct error *err)
{
    const struct batch_job *b = context;
    return batch_record_compare(&b->record, b->settings, origins, b->output.path, err);
}

/* Until the device is open, `auto` is taken to choose the device that began the output. */
static bool check_settings_early(void *context, const struct batch_origins *origins,
                                 struct error *err)
{
    struct batch_job *b = context;
    int32_t asked = b->options->job.device.kind;
    bool was_gpu = json_is_text(json_member(b->record.settings, "device"), "cuda");
    struct error unused;
    batch_settings_set_device(b->settings, !was_gpu);
    if (asked == DEVICE_AUTO && check_settings(b, origins, &unused))
        return true;
    batch_settings_set_device(b->settings, asked == DEVICE_AUTO ? was_gpu : asked == DEVICE_CUDA);
    return check_settings(b, origins, err);
}

static bool read_files(struct batch_job *b, const struct job *job, struct error *err)
{
    const struct options *o = b->options;
    /* Another job may hang while it holds its turn to write the output. */
    double patience_s = o->timeout_s / 2;
    if (!batch_plan_open(&b->plan, &b->input, b->part, err) ||
        !batch_record_open(&b->record, o->output, err) ||
        !batch_settings_collect(&b->settings, &job->model, &b->service, err) ||
        !batch_output_open(&b->output, o->output, b->part, patience_s, err))
        return false;
    b->survey = (struct batch_survey){
        &b->plan, &b->output, o->input, b->record.path, .vet = check_settings_early, .context = b};
    if (!batch_survey(&b->survey, err))
        return false;
    b->n_resumed = b->survey.n_answered;
    batch_plan_sort_by_line(&b->plan);
    return true;
}

static bool prepare(struct limits *limits, const struct job *job, void *context, struct error *err)
{
    struct batch_job *b = context;
    bool ok = service_open(&b->service, limits, job, &b->options->service, err) &&
              read_files(b, job, err);
    if (ok && b->n_resumed < b->plan.n_requests) {
        if (b->n_resumed > 0)
            log_info("resuming %s: %" PRId64 " of %" PRId64 " requests have their answers",
                     b->output.path, b->n_resumed, b->plan.n_requests);
        if (b->survey.n_failed > 0)
            log_info("trying again the lines that failed: %" PRId64 " of them", b->survey.n_failed);
        return true;
    }
    ok = ok && report(b, b->n_resumed, 0, err);
    if (ok)
        error_fill(err, ERROR_STOPPED, "nothing is left to do");
    b->outcome = (struct outcome){true, ok, *err};
    return false;
}

static struct layout_choice choose_layout(const struct job *job, struct rank_room room,
                                          void *context)
{
    const struct batch_job *b = context;
    return serving_layout_choose(job, room, &b->options->service,
                                 b->plan.n_requests - b->n_resumed);
}

static bool settle_record(struct batch_job *b, const struct job *job, struct error *err)
{
    const struct batch_origins *origins = &b->survey.origins;
    batch_settings_set_device(b->settings, strncmp(job->backend->description, "cpu", 3) != 0);
    if (!check_settings(b, origins, err) ||
        !batch_record_settle(&b->record, b->settings, origins, ARITHMETIC_VERSION, err))
        return false;
    b->output.settings = batch_digests_of(b->settings.now);
    if (b->record.arithmetic_version != ARITHMETIC_VERSION)
        log_warning("%s was begun with arithmetic version %d and goes on with %d, so later answers "
                    "may differ from an unbroken run's",
                    b->output.path, b->record.arithmetic_version, ARITHMETIC_VERSION);
    return true;
}

static bool run_requests(struct batch_job *b, struct job *job, struct error *err)
{
    struct batch_work work = {&b->input,           &b->output,   &b->plan,
                              &b->service,         &job->engine, b->record.started,
                              b->options->drain_s, b->n_resumed};
    double began_s = clock_seconds();
    bool ok = batch_run(&b->tally, &work, err);
    b->seconds = clock_seconds() - began_s;
    b->stats = engine_stats(&job->engine);
    return ok;
}

static bool run(struct job *job, void *context, struct error *err)
{
    struct batch_job *b = context;
    b->ranks = json_incref(job->ranks);
    b->has_run = settle_record(b, job, err) && run_requests(b, job, err);
    if (!b->has_run)
        b->outcome = (struct outcome){true, false, *err};
    return b->has_run;
}

static bool conclude(struct batch_job *b, struct error *err)
{
    int64_t n_requests = b->plan.n_requests, n_answered = b->n_resumed + b->tally.n_answered;
    int64_t n_left = n_requests - n_answered - b->tally.n_failed;
    if (n_left > 0) {
        if (report(b, n_answered, b->tally.n_failed, err))
            error_fill(err, ERROR_STOPPED,
                       "stopped on request with %" PRId64 " of %" PRId64
                       " requests left; run the same command to go on",
                       n_left, n_requests);
        return false;
    }
    struct batch_survey *s = &b->survey;
    s->is_last = true;
    s->vet = check_settings;
    if (!batch_survey(s, err))
        return false;
    /* An old copy of the file may hold failures of lines that this run has answered. */
    int64_t n_failed = min_i64(s->n_failed, b->tally.n_failed);
    n_left = n_requests - s->n_answered - n_failed;
    if (!report(b, s->n_answered, n_failed, err))
        return false;
    if (n_left > 0)
        return error_runtime(err,
                             "%s was changed while the job ran, and lacks %" PRId64 " of %" PRId64
                             " results; run the same command to go on",
                             b->output.path, n_left, n_requests);
    return s->n_answered > 0 ||
           error_input(err, "every request failed, and %s says why; mend them, and run again",
                       b->output.path);
}

static bool check_options(struct batch_job *b, struct error *err)
{
    const struct options *o = b->options;
    if (!o->input || !o->output)
        return error_input(err, "batch needs %s",
                           o->input ? "-o FILE, for the results" : "-i FILE, the requests");
    return batch_part_parse(&b->part, o->part, err);
}

/* Collective. `ok` is the result of job_run(). */
static bool share_outcome(struct batch_job *b, struct comm *comm, bool ok, struct error *err)
{
    if (ok && b->has_run && !conclude(b, err))
        b->outcome = (struct outcome){true, false, *err};
    comm_share_bytes(comm, &b->outcome, sizeof b->outcome);
    if (b->outcome.is_set)
        *err = b->outcome.error;
    return b->outcome.is_set ? b->outcome.ok : ok;
}

bool command_batch(const struct options *o, struct comm *comm, struct error *err)
{
    struct batch_job b = {.options = o};
    struct job_work work = {SERVICE_TEXT_USES, .prepare = prepare, .run = run, .context = &b,
                            .choose_layout = choose_layout};
    bool is_rank_0 = comm_self(comm)->world_rank == 0;
    comm_relay_stops(comm);
    bool ok = comm_agree(comm,
                         check_options(&b, err) &&
                             (!is_rank_0 || batch_input_open(&b.input, o->input, err)),
                         err) &&
              share_outcome(&b, comm, job_run(&o->job, comm, &work, err), err);
    json_decref(b.ranks);
    batch_settings_close(&b.settings);
    batch_plan_close(&b.plan);
    batch_record_close(&b.record);
    batch_output_close(&b.output);
    batch_input_close(&b.input);
    service_close(&b.service);
    return ok;
}
