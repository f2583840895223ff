#include "serve/batch/run.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/thread.h"
#include "comm/stop.h"
#include "serve/batch/dialect.h"
#include "serve/batch/writer.h"
#include "serve/mailbox.h"
#include "serve/openai/api_error.h"
#include "serve/openai/runner.h"

/* A request whose result is still to be written. */
struct pending {
    struct completion completion;
    struct run *run;
    const struct batch_item *item;
    json_t *custom_id;
};

struct run {
    const struct batch_work *work;
    struct runner *runner;
    struct batch_writer writer;

    /* Counts of pending sequences. Twice what can run are let in, so that every place which a step
     * frees can be filled before the reading thread has heard of it. */
    _Atomic int64_t n_pending;
    int64_t max_pending;

    struct mailbox room; /* has no messages, and only wakes the reading thread */
    bool has_new_room;   /* for the output thread alone */
    atomic_bool must_stop_reading, has_read_all, reading_failed;
    struct error reading_failure;

    double deadline_s; /* for the engine thread alone; infinite until a stop is asked for */
};

static void finish_completion(struct completion *c)
{
    struct pending *p = c->context;
    struct run *run = p->run;
    if (c->outcome != COMPLETION_CANCELLED)
        batch_writer_add_reply(&run->writer, p->item, p->custom_id, c);
    run->n_pending -= params_count_choices(&c->params);
    run->has_new_room = true;
    completion_close(c);
    json_decref(p->custom_id);
    free(p);
}

static void save_results(void *context, const struct engine_stats *stats)
{
    (void)stats;
    struct run *run = context;
    if (run->has_new_room)
        mailbox_wake(&run->room);
    run->has_new_room = false;
    batch_writer_save(&run->writer);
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
        batch_writer_add_failure(&run->writer, item, request->custom_id, &failure);
        return;
    }
    params.created = time(NULL);
    struct pending *p = memory_zeroed(1, sizeof *p);
    *p = (struct pending){{params, .on_done = finish_completion, .context = p},
                          run,
                          item,
                          json_deep_copy(request->custom_id)};
    completion_open(&p->completion, work->service);
    run->n_pending += params_count_choices(&params);
    runner_submit(run->runner, &p->completion);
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
        batch_writer_add_failure(&run->writer, item, item->owns_id ? request.custom_id : NULL,
                                 &failure);
    batch_request_close(&request);
    return ok;
}

/* An idle engine is woken only here, so that its first step finds many requests. */
static void wait_for_room(struct run *run)
{
    while (run->n_pending >= run->max_pending && !run->must_stop_reading) {
        runner_wake(run->runner);
        mailbox_wait(&run->room, -1);
    }
}

static bool read_item(struct run *run, const struct batch_item *item, struct error *err)
{
    struct batch_input *in = run->work->input;
    wait_for_room(run);
    while (!run->must_stop_reading) {
        bool found = false;
        if (!batch_input_next(in, &found, err))
            return false;
        if (!found)
            return refuse_changed_input(in, err);
        if (in->reader.line.number >= item->line)
            return start_item(run, item, err);
    }
    return true;
}

static void *run_reading_thread(void *context)
{
    struct run *run = context;
    const struct batch_plan *plan = run->work->plan;
    bool ok = true;
    for (int64_t i = 0; ok && i < plan->n_items && !run->must_stop_reading; i++)
        if (plan->items[i].is_in_part && !plan->items[i].has_result)
            ok = read_item(run, &plan->items[i], &run->reading_failure);
    run->reading_failed = !ok;
    run->has_read_all = true;
    runner_wake(run->runner);
    return NULL;
}

static void stop_reading(struct run *run)
{
    run->must_stop_reading = true;
    mailbox_wake(&run->room);
}

/* Looks at the signals, and says whether the run must end now. */
static bool must_end(struct run *run)
{
    enum stop_level level = comm_stop_level(run->work->engine->comm);
    if (level != STOP_NOT_ASKED && isinf(run->deadline_s)) {
        if (level == STOP_SOON)
            log_info("asked to stop: running requests have %g s to finish", run->work->drain_s);
        run->deadline_s = clock_seconds() + run->work->drain_s;
        stop_reading(run);
        runner_drain(run->runner);
    }
    return level == STOP_NOW || clock_seconds() >= run->deadline_s || run->reading_failed ||
           run->writer.has_failed;
}

/* A step that begins after the last line was read takes in all that is left. */
static bool run_steps(struct run *run, struct error *err)
{
    const struct engine *engine = run->work->engine;
    for (bool has_all = false; !must_end(run) && (!has_all || engine_is_busy(engine));) {
        if (!run->has_read_all && !engine_is_busy(engine))
            runner_wait(run->runner);
        has_all = run->has_read_all;
        if (!runner_step(run->runner, err))
            return false;
    }
    return true;
}

static bool read_and_run(struct run *run, struct error *err)
{
    pthread_t reading_thread;
    if (must_end(run))
        return true;
    if (!thread_start(&reading_thread, run_reading_thread, run, err))
        return false;
    bool ok = run_steps(run, err);
    stop_reading(run);
    pthread_join(reading_thread, NULL);
    if (ok && run->reading_failed)
        *err = run->reading_failure;
    return ok && !run->reading_failed;
}

bool batch_run(struct batch_tally *tally, const struct batch_work *work, struct error *err)
{
    struct run run = {.work = work,
                      .max_pending = 2 * engine_stats(work->engine).max_running,
                      .deadline_s = INFINITY};
    batch_writer_open(&run.writer, work);
    bool ok = mailbox_open(&run.room, err) &&
              runner_open(&run.runner, work->engine, save_results, &run, err) &&
              read_and_run(&run, err);
    runner_close(run.runner);
    mailbox_close(&run.room);
    struct error later;
    return batch_writer_close(&run.writer, tally, ok ? err : &later) && ok;
}
