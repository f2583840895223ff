#include "serve/batch/writer.h"

#include <inttypes.h>

#include "base/json.h"
#include "base/log.h"

/* Adding saves by itself once so much has gathered. */
enum { MOST_UNSAVED_BYTES = 1 << 20 };
enum { MOST_LOGGED_FAILURES = 10 };

void batch_writer_open(struct batch_writer *w, const struct batch_work *work)
{
    *w = (struct batch_writer){.work = work,
                               .progress = progress_start("requests", PROGRESS_ITEMS, work->n_done,
                                                          work->plan->n_requests)};
    pthread_mutex_init(&w->lock, NULL);
}

/* Needs the lock, as do all static functions here. */
static void save(struct batch_writer *w)
{
    struct batch_output *output = w->work->output;
    bool has_answer = w->tally.n_answered > w->saved.n_answered;
    bool ok = !w->has_failed && (w->results.size == 0 ||
                                 batch_output_append(output, &w->results, has_answer, &w->failure));
    buffer_truncate(&w->results, 0);
    if (ok)
        w->saved = w->tally;
    w->has_failed = !ok || !batch_output_sync(output, false, &w->failure);
    progress_update(&w->progress, w->work->n_done + w->saved.n_answered + w->saved.n_failed);
}

static void add_failure(struct batch_writer *w, const struct batch_item *item, json_t *custom_id,
                        struct api_failure *failure)
{
    error_prefix(&failure->cause, "line %" PRId64, item->line);
    /* OpenAI's batch errors always have a code. */
    if (!failure->code)
        failure->code = failure->status >= 500 ? "server_error" : "invalid_request";
    json_t *body = api_failure_json(failure);
    size_t begin = batch_result_begin(&w->results, w->work->output->settings.completion,
                                      batch_item_mark(item), custom_id, failure->status);
    json_format(&w->results, body, JSON_COMPACT);
    batch_result_end(&w->results, begin, json_object_get(body, "error"));
    json_decref(body);
    if (++w->tally.n_failed <= MOST_LOGGED_FAILURES)
        log_warning("%s, %s", w->work->input->reader.path, failure->cause.message);
    if (w->tally.n_failed == MOST_LOGGED_FAILURES + 1)
        log_warning("further failures are only in %s", w->work->output->path);
}

static void add_reply(struct batch_writer *w, const struct batch_item *item, json_t *custom_id,
                      const struct completion *c)
{
    struct batch_digests settings = w->work->output->settings;
    size_t begin = batch_result_begin(
        &w->results, c->params.route == ROUTE_COMPLETIONS ? settings.completion : settings.chat,
        batch_item_mark(item), custom_id, 200);
    struct api_failure failure;
    if (!completion_write_reply(&w->results, c, &failure)) {
        buffer_truncate(&w->results, begin);
        if (failure.status >= 500)
            error_advise(&failure.cause, "other weights or another cache need a new output");
        add_failure(w, item, custom_id, &failure);
        return;
    }
    batch_result_end(&w->results, begin, NULL);
    w->tally.n_answered++;
    w->tally.usage.n_prompt += c->usage.n_prompt;
    w->tally.usage.n_cached += c->usage.n_cached;
    w->tally.usage.n_generated += c->usage.n_generated;
}

void batch_writer_add_reply(struct batch_writer *w, const struct batch_item *item,
                            json_t *custom_id, const struct completion *c)
{
    pthread_mutex_lock(&w->lock);
    add_reply(w, item, custom_id, c);
    if (w->results.size >= MOST_UNSAVED_BYTES)
        save(w);
    pthread_mutex_unlock(&w->lock);
}

void batch_writer_add_failure(struct batch_writer *w, const struct batch_item *item,
                              json_t *custom_id, struct api_failure *failure)
{
    pthread_mutex_lock(&w->lock);
    add_failure(w, item, custom_id, failure);
    if (w->results.size >= MOST_UNSAVED_BYTES)
        save(w);
    pthread_mutex_unlock(&w->lock);
}

void batch_writer_save(struct batch_writer *w)
{
    pthread_mutex_lock(&w->lock);
    save(w);
    pthread_mutex_unlock(&w->lock);
}

bool batch_writer_close(struct batch_writer *w, struct batch_tally *tally, struct error *err)
{
    batch_writer_save(w);
    progress_finish(&w->progress);
    *tally = w->saved;
    bool ok = batch_output_sync(w->work->output, true, err) && !w->has_failed;
    if (w->has_failed)
        *err = w->failure;
    buffer_close(&w->results);
    pthread_mutex_destroy(&w->lock);
    return ok;
}
