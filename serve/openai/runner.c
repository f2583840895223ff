#include "serve/openai/runner.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/thread.h"
#include "serve/mailbox.h"
#include "serve/openai/choice.h"

static const double WAIT_S = 0.05, QUIET_S = 0.25;

/* The engine waits for an output thread that is this far behind. A GPU job makes so many tokens in
 * about a second, which leaves time to sync a file. */
enum { MOST_RECORDS = 1 << 16 };

/* A choice's next token or, if `id` is -1, word that the engine has let go of the choice. */
struct record {
    struct completion_choice *choice;
    int32_t id, n_reused;
    enum finish_reason finish;
};

struct runner {
    struct mailbox submitted;
    atomic_bool has_unwanted; /* some running choice may need to be cancelled */

    /* For the engine thread alone. */
    struct engine *engine;
    TAILQ_HEAD(, completion_choice) running; /* in order of arrival, and not cancelled */
    struct buffer recorded;                  /* of struct record */
    bool refuses_more;
    double quiet_until_s;

    /* What the engine thread has handed over. */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct buffer handed;
    struct engine_stats stats;
    bool has_news, is_closing;

    pthread_t output_thread;
    bool has_started;
    runner_listener *on_steps;
    void *context;
};

/* Returns the number of tokens that counted. */
static int64_t replay(struct runner *r, const struct buffer *records)
{
    int64_t n_tokens = 0;
    for (size_t at = 0; at < records->size; at += sizeof(struct record)) {
        struct record next;
        memcpy(&next, records->data + at, sizeof next);
        bool needs_cancel = false;
        if (next.id < 0) {
            needs_cancel = choice_take_end(next.choice, next.finish, next.n_reused);
        } else if (!next.choice->is_over) {
            needs_cancel = choice_take_token(next.choice, next.id, next.finish);
            n_tokens++;
        }
        if (needs_cancel)
            r->has_unwanted = true;
    }
    return n_tokens;
}

static void *run_output_thread(void *runner)
{
    struct runner *r = runner;
    struct buffer records = {0};
    int64_t n_tokens = 0;
    for (bool is_last = false; !is_last;) {
        pthread_mutex_lock(&r->lock);
        while (!r->has_news)
            pthread_cond_wait(&r->changed, &r->lock);
        struct buffer emptied = records;
        records = r->handed;
        r->handed = emptied;
        struct engine_stats stats = r->stats;
        is_last = r->is_closing;
        r->has_news = false;
        pthread_mutex_unlock(&r->lock);
        pthread_cond_signal(&r->changed);

        stats.n_chosen = n_tokens += replay(r, &records);
        buffer_truncate(&records, 0);
        r->on_steps(r->context, &stats);
    }
    buffer_close(&records);
    return NULL;
}

/* Only this thread writes r->stats, so it may read them without the lock. */
static void hand_over(struct runner *r, bool is_last)
{
    struct engine_stats stats = engine_stats(r->engine);
    double now_s = clock_seconds();
    if (r->recorded.size == 0 && !is_last && now_s < r->quiet_until_s &&
        stats.n_running == r->stats.n_running && stats.n_waiting == r->stats.n_waiting)
        return;
    pthread_mutex_lock(&r->lock);
    while (r->handed.size >= MOST_RECORDS * sizeof(struct record))
        pthread_cond_wait(&r->changed, &r->lock);
    if (r->recorded.size > 0)
        buffer_append(&r->handed, r->recorded.data, r->recorded.size);
    r->stats = stats;
    r->is_closing = is_last;
    r->has_news = true;
    pthread_mutex_unlock(&r->lock);
    pthread_cond_signal(&r->changed);
    buffer_truncate(&r->recorded, 0);
    r->quiet_until_s = now_s + QUIET_S;
}

/* A choice that we have cancelled ends as such, even if the engine was about to finish it. */
static void record(struct completion_choice *choice, int32_t id)
{
    const struct request *request = &choice->request;
    struct record next = {choice, id, request->sequence.n_reused,
                          choice->is_running ? request->finish : FINISH_CANCELLED};
    buffer_append(&choice->runner->recorded, &next, sizeof next);
}

/* Scores go straight to their row of the table, which the output thread reads only once it has a
 * later record. */
static void record_prompt_token(struct request *request, int32_t index, const struct scores *scores)
{
    logprob_table_set(&((struct completion_choice *)request->context)->scores, index, scores);
}

static bool record_token(struct request *request, int32_t id, const struct scores *scores,
                         struct error *err)
{
    (void)err;
    struct completion_choice *choice = request->context;
    choice->completion->has_begun = true;
    if (scores)
        logprob_table_set(&choice->scores, request->sequence.tokens.n - 1, scores);
    if (choice->is_running)
        record(choice, id);
    return true;
}

static void stop_running(struct completion_choice *choice)
{
    if (choice->is_running)
        TAILQ_REMOVE(&choice->runner->running, choice, link);
    choice->is_running = false;
}

static void record_end(struct request *request)
{
    struct completion_choice *choice = request->context;
    choice->grammar_failure = request->grammar_failure;
    request->grammar_failure = NULL;
    record(choice, -1);
    stop_running(choice);
    request_close(request);
}

static void cancel(struct completion_choice *choice)
{
    stop_running(choice);
    if (choice->request.finish == FINISH_NOT_YET)
        engine_cancel(choice->runner->engine, &choice->request);
}

static bool is_abandoned(const struct completion *c)
{
    return c->is_abandoned && *c->is_abandoned;
}

static void start_choice(struct runner *r, struct completion_choice *choice)
{
    const struct completion_params *params = &choice->completion->params;
    struct request *request = &choice->request;
    request->on_prompt_token = params->echoes && params->has_logprobs ? record_prompt_token : NULL;
    request->on_token = record_token;
    request->on_finish = record_end;
    request->context = choice;
    choice->runner = r;
    if (r->refuses_more || is_abandoned(choice->completion)) {
        record(choice, -1);
        return;
    }
    choice->is_running = true;
    TAILQ_INSERT_TAIL(&r->running, choice, link);
    struct error err;
    bool is_added = engine_add(r->engine, request, &err);
    assert(is_added && "params_read() has made the engine's checks");
}

static void start_submitted(struct runner *r)
{
    for (struct message m; mailbox_take(&r->submitted, &m);) {
        struct completion *c = m.task;
        for (int32_t i = 0; i < params_count_choices(&c->params); i++)
            start_choice(r, &c->choices[i]);
    }
}

static void cancel_unwanted(struct runner *r)
{
    if (!atomic_exchange(&r->has_unwanted, false))
        return;
    for (struct completion_choice *choice = TAILQ_FIRST(&r->running), *next; choice;
         choice = next) {
        next = TAILQ_NEXT(choice, link);
        if (choice->is_over || is_abandoned(choice->completion))
            cancel(choice);
    }
}

bool runner_step(struct runner *r, struct error *err)
{
    bool ok = !engine_is_busy(r->engine) || engine_step(r->engine, err);
    cancel_unwanted(r);
    start_submitted(r);
    hand_over(r, false);
    return ok;
}

/* A completion that is still in its prompt shows no sign of running, so its place must tell. */
void runner_drain(struct runner *r)
{
    r->refuses_more = true;
    int64_t n_places = engine_stats(r->engine).max_running;
    for (struct completion_choice *choice = TAILQ_FIRST(&r->running), *next; choice;
         choice = next) {
        next = TAILQ_NEXT(choice, link);
        choice->completion->has_begun |= n_places-- > 0;
        if (!choice->completion->has_begun)
            cancel(choice);
    }
}

void runner_cancel_all(struct runner *r)
{
    r->refuses_more = true;
    while (!TAILQ_EMPTY(&r->running))
        cancel(TAILQ_FIRST(&r->running));
}

void runner_submit(struct runner *r, struct completion *c)
{
    mailbox_put(&r->submitted, (struct message){c});
}

void runner_wake(struct runner *r)
{
    mailbox_wake(&r->submitted);
}

void runner_note_abandoned(struct runner *r)
{
    r->has_unwanted = true;
}

void runner_wait(struct runner *r)
{
    mailbox_wait(&r->submitted, WAIT_S);
}

bool runner_open(struct runner **out, struct engine *engine, runner_listener *on_steps,
                 void *context, struct error *err)
{
    struct runner *r = *out = memory_zeroed(1, sizeof *r);
    *r = (struct runner){.engine = engine, .on_steps = on_steps, .context = context};
    TAILQ_INIT(&r->running);
    pthread_mutex_init(&r->lock, NULL);
    pthread_cond_init(&r->changed, NULL);
    r->has_started = mailbox_open(&r->submitted, err) &&
                     thread_start(&r->output_thread, run_output_thread, r, err);
    return r->has_started;
}

/* The other ranks still expect the steps that are in flight. */
void runner_close(struct runner *r)
{
    if (!r)
        return;
    if (r->has_started) {
        runner_cancel_all(r);
        for (struct error unused; runner_step(r, &unused) && engine_is_busy(r->engine);)
            continue;
        hand_over(r, true);
        pthread_join(r->output_thread, NULL);
    }
    buffer_close(&r->recorded);
    buffer_close(&r->handed);
    pthread_cond_destroy(&r->changed);
    pthread_mutex_destroy(&r->lock);
    mailbox_close(&r->submitted);
    free(r);
}
