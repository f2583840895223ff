#include "serve/batch/run.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/progress.h"
#include "comm/stop.h"
#include "serve/batch/dialect.h"
#include "serve/openai/api_error.h"

/* Reading gives way this often, to a step or a signal. */
static const double READING_SLICE_S = 0.05;

enum { MOST_LOGGED_FAILURES = 10 };

/* A request that the engine has, and whose result is still to be written. */
struct pending {
    struct completion completion;
    struct run *run;
    const struct batch_item *item;
    json_t *custom_id;
    uint64_t settings;
    LIST_ENTRY(pending) link;
};

struct run {
    const struct batch_work *work;
    int64_t next; /* the first item that is left to start */
    LIST_HEAD(, pending) pending;
    struct buffer results;    /* not yet in the output */
    struct batch_tally tally; /* counts `results` too */
    double deadline_s;        /* infinite until a stop is asked for */
};

static void add_failure(struct run *run, const struct batch_item *item, json_t *custom_id,
                        struct api_failure *failure)
{
    error_prefix(&failure->cause, "line %" PRId64, item->line);
    /* OpenAI's batch errors always have a code. */
    if (!failure->code)
        failure->code = failure->status >= 500 ? "server_error" : "invalid_request";
    json_t *body = api_failure_json(failure);
    size_t begin = batch_result_begin(&run->results, run->work->output->settings.completion,
                                      batch_item_mark(item), custom_id, failure->status);
    json_format(&run->results, body, JSON_COMPACT);
    batch_result_end(&run->results, begin, json_object_get(body, "error"));
    json_decref(body);
    if (++run->tally.n_failed <= MOST_LOGGED_FAILURES)
        log_warning("%s, %s", run->work->input->reader.path, failure->cause.message);
    if (run->tally.n_failed == MOST_LOGGED_FAILURES + 1)
        log_warning("further failures are only in %s", run->work->output->path);
}

static void add_reply(struct run *run, const struct pending *p)
{
    struct api_failure failure;
    size_t begin =
        batch_result_begin(&run->results, p->settings, batch_item_mark(p->item), p->custom_id, 200);
    if (!completion_write_reply(&run->results, &p->completion, &failure)) {
        buffer_truncate(&run->results, begin);
        error_advise(&failure.cause, "other weights or another cache need a new output");
        add_failure(run, p->item, p->custom_id, &failure);
        return;
    }
    batch_result_end(&run->results, begin, NULL);
    run->tally.n_answered++;
    run->tally.usage.n_prompt += p->completion.usage.n_prompt;
    run->tally.usage.n_cached += p->completion.usage.n_cached;
    run->tally.usage.n_generated += p->completion.usage.n_generated;
}

static void finish_completion(struct completion *c)
{
    struct pending *p = c->context;
    if (c->outcome != COMPLETION_CANCELLED)
        add_reply(p->run, p);
    LIST_REMOVE(p, link);
    completion_close(c);
    json_decref(p->custom_id);
    free(p);
}

static void start_completion(struct run *run, const struct batch_item *item,
                             const struct batch_request *request)
{
    const struct batch_work *work = run->work;
    char id[24];
    snprintf(id, sizeof id, "%016" PRIx64, request->digest);
    /* The seed has 53 bits, so that it survives any tool that copies it into a request. */
    struct request_origin origin = {
        .id = id, .seed = batch_key_of(request->custom_id).words[1] >> 11, .now = work->date};
    struct api_failure failure = {400};
    struct completion_params params;
    json_t *body = NULL;
    if (!batch_dialect_translate(&body, &origin, request->envelope, &failure.cause) ||
        !params_read(&params, body, &origin, work->service, work->service->tokenizer, &failure)) {
        if (failure.cause.blames_template)
            error_advise(&failure.cause,
                         "another template needs a new output if this one has answers to chats");
        add_failure(run, item, request->custom_id, &failure);
        return;
    }
    params.created = time(NULL);
    struct batch_digests settings = work->output->settings;
    struct pending *p = memory_zeroed(1, sizeof *p);
    *p = (struct pending){{params, .on_done = finish_completion, .context = p},
                          run,
                          item,
                          json_incref(request->custom_id),
                          params.route == ROUTE_CHAT ? settings.chat : settings.completion};
    LIST_INSERT_HEAD(&run->pending, p, link);
    completion_start(&p->completion, work->service, work->engine);
}

static bool refuse_changed_input(const struct batch_input *in, struct error *err)
{
    return error_input(err, "%s changed while the job ran; run the same command to go on",
                       in->reader.path);
}

/* Starts a line's request, or writes its failure. The failure of a repeated id carries no id, so
 * that no reader takes it for the first line's result. */
static bool start_item(struct run *run, const struct batch_item *item, struct error *err)
{
    struct api_failure failure = {400};
    struct batch_request request = batch_input_parse(run->work->input, &failure.cause);
    bool ok = request.digest == item->digest || refuse_changed_input(run->work->input, err);
    if (ok && item->first_line > 0 && request.envelope)
        error_fill(&failure.cause, ERROR_INPUT,
                   "custom_id %s is repeated from line %" PRId64 "; give each request its own",
                   json_brief(request.custom_id).text, item->first_line);
    if (ok && item->owns_id && request.envelope)
        start_completion(run, item, &request);
    else if (ok)
        add_failure(run, item, item->owns_id ? request.custom_id : NULL, &failure);
    batch_request_close(&request);
    return ok;
}

static void seek_item(struct run *run, int64_t first)
{
    const struct batch_plan *plan = run->work->plan;
    run->next = first;
    while (run->next < plan->n_items &&
           (!plan->items[run->next].is_in_part || plan->items[run->next].has_result))
        run->next++;
}

static bool wants_more(const struct run *run)
{
    return run->next < run->work->plan->n_items && isinf(run->deadline_s);
}

static bool has_room(const struct engine *engine)
{
    struct engine_stats stats = engine_stats(engine);
    return stats.n_running + stats.n_waiting < stats.max_running;
}

static bool fill_engine(struct run *run, struct error *err)
{
    struct batch_input *in = run->work->input;
    double end_s = clock_seconds() + READING_SLICE_S;
    while (wants_more(run) && has_room(run->work->engine) && clock_seconds() < end_s) {
        const struct batch_item *item = &run->work->plan->items[run->next];
        bool found = false;
        if (!batch_input_next(in, &found, err))
            return false;
        if (!found)
            return refuse_changed_input(in, err);
        if (in->reader.line.number < item->line)
            continue;
        seek_item(run, run->next + 1);
        if (!start_item(run, item, err))
            return false;
    }
    return true;
}

static void check_signals(struct run *run)
{
    enum stop_level level = comm_stop_level(run->work->engine->comm);
    if (level == STOP_SOON && isinf(run->deadline_s)) {
        log_info("asked to stop: running requests have %g s to finish", run->work->drain_s);
        run->deadline_s = clock_seconds() + run->work->drain_s;
    }
    if (level == STOP_NOW)
        run->deadline_s = 0;
}

static bool save_results(struct run *run, struct batch_tally *saved, struct error *err)
{
    bool has_answer = run->tally.n_answered > saved->n_answered;
    if (run->results.size > 0 &&
        !batch_output_append(run->work->output, &run->results, has_answer, err))
        return false;
    buffer_truncate(&run->results, 0);
    *saved = run->tally;
    return batch_output_sync(run->work->output, false, err);
}

/* The other ranks still expect the steps that are in flight. */
static void cancel_pending(struct run *run)
{
    for (struct pending *p = LIST_FIRST(&run->pending), *next = NULL; p; p = next) {
        next = LIST_NEXT(p, link);
        completion_cancel(&p->completion);
    }
    struct error unused;
    while (engine_is_busy(run->work->engine) && engine_step(run->work->engine, &unused))
        continue;
}

bool batch_run(struct batch_tally *tally, const struct batch_work *work, struct error *err)
{
    const struct batch_plan *plan = work->plan;
    struct run run = {.work = work, .deadline_s = INFINITY};
    seek_item(&run, 0);
    struct progress progress =
        progress_start("requests", PROGRESS_ITEMS, work->n_done, plan->n_requests);
    bool ok = true;
    while (ok) {
        check_signals(&run);
        if (clock_seconds() >= run.deadline_s || (!wants_more(&run) && LIST_EMPTY(&run.pending)))
            break;
        ok = fill_engine(&run, err) && engine_step(work->engine, err) &&
             save_results(&run, tally, err);
        progress_update(&progress, work->n_done + tally->n_answered + tally->n_failed);
    }
    progress_finish(&progress);
    struct error later;
    ok = batch_output_sync(work->output, true, ok ? err : &later) && ok;
    cancel_pending(&run);
    buffer_close(&run.results);
    return ok;
}
