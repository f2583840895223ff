#include "text/grammar/compiler.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/thread.h"
#include "text/grammar/amend.h"
#include "text/grammar/llguidance.h"
#include "text/grammar/trial.h"

enum { MOST_THREADS = 4 };

/* What is kept of the compilations that no request holds. Their time stands for their memory. */
enum { MOST_KEPT = 256 };
static const double MOST_KEPT_S = 1;

struct compilation {
    struct digest digest;
    struct buffer text;
    int32_t n_holders;
    bool has_begun;
    TAILQ_ENTRY(compilation) link;

    atomic_bool has_ended; /* after which the rest does not change */
    struct matcher *matcher;
    struct error failure;
    double seconds;
};

struct compiler {
    struct buffer table;

    pthread_mutex_t lock;
    pthread_cond_t has_work;
    TAILQ_HEAD(compilations, compilation) all; /* those held longest ago come first */
    pthread_t threads[MOST_THREADS];
    int32_t n_threads, n_unended;
    bool is_closing;

    pthread_mutex_t index_lock;
    struct token_index index;
};

bool grammar_source_make(struct grammar_source *out, const struct buffer *text,
                         const struct buffer *table, struct digest scope, struct error *err)
{
    *out = (struct grammar_source){0};
    if (text->size == 0)
        return true;
    if (text->size > MAX_GRAMMAR_BYTES)
        return error_input(err, "it takes %zu bytes as a grammar, and the limit is %d; shorten it",
                           text->size, MAX_GRAMMAR_BYTES);
    struct sha256 hash = {0};
    sha256_add(&hash, &scope, sizeof scope);
    sha256_add(&hash, text->data, text->size);
    *out = (struct grammar_source){text->data, text->size, sha256_finish(&hash), table};
    return llguidance_load(err);
}

static bool open_index(struct compiler *c, struct error *err)
{
    pthread_mutex_lock(&c->index_lock);
    bool ok = c->index.tokenizer || token_index_open(&c->index, &c->table, err);
    pthread_mutex_unlock(&c->index_lock);
    return ok;
}

static void compile(struct compiler *c, struct compilation *job, struct trial *trial)
{
    if (amend_schemas(&job->text, &job->failure) &&
        trial_run(trial, &c->table, &job->text, &job->failure) && open_index(c, &job->failure)) {
        double start_s = clock_seconds();
        if (!matcher_open(&job->matcher, &c->index, job->text.data, &job->failure) ||
            !matcher_warm(job->matcher, &c->index, &job->failure)) {
            matcher_close(job->matcher);
            job->matcher = NULL;
        }
        job->seconds = clock_seconds() - start_s;
    }
    buffer_close(&job->text);
}

static void *run_thread(void *compiler)
{
    struct compiler *c = compiler;
    struct trial trial = {0};
    pthread_mutex_lock(&c->lock);
    while (!c->is_closing) {
        struct compilation *job = TAILQ_FIRST(&c->all);
        while (job && job->has_begun)
            job = TAILQ_NEXT(job, link);
        if (!job) {
            pthread_cond_wait(&c->has_work, &c->lock);
            continue;
        }
        job->has_begun = true;
        pthread_mutex_unlock(&c->lock);
        compile(c, job, &trial);
        pthread_mutex_lock(&c->lock);
        job->has_ended = true;
        c->n_unended--;
    }
    pthread_mutex_unlock(&c->lock);
    trial_close(&trial);
    return NULL;
}

struct compiler *compiler_open(void)
{
    struct compiler *c = memory_zeroed(1, sizeof *c);
    TAILQ_INIT(&c->all);
    pthread_mutex_init(&c->lock, NULL);
    pthread_mutex_init(&c->index_lock, NULL);
    pthread_cond_init(&c->has_work, NULL);
    return c;
}

static void drop(struct compiler *c, struct compilation *job)
{
    TAILQ_REMOVE(&c->all, job, link);
    c->n_unended -= !job->has_ended;
    matcher_close(job->matcher);
    buffer_close(&job->text);
    free(job);
}

void compiler_close(struct compiler *c)
{
    pthread_mutex_lock(&c->lock);
    c->is_closing = true;
    pthread_mutex_unlock(&c->lock);
    pthread_cond_broadcast(&c->has_work);
    for (int32_t i = 0; i < c->n_threads; i++)
        pthread_join(c->threads[i], NULL);
    for (struct compilation *job = TAILQ_FIRST(&c->all), *next; job; job = next) {
        next = TAILQ_NEXT(job, link);
        drop(c, job);
    }
    token_index_close(&c->index);
    buffer_close(&c->table);
    pthread_cond_destroy(&c->has_work);
    pthread_mutex_destroy(&c->lock);
    pthread_mutex_destroy(&c->index_lock);
    free(c);
}

/* A thread starts only when all the others have work. With none, the compilation fails. */
static struct compilation *begin(struct compiler *c, const struct grammar_source *source)
{
    if (!c->table.data)
        buffer_append(&c->table, source->table->data, source->table->size);
    struct compilation *job = memory_zeroed(1, sizeof *job);
    job->digest = source->digest;
    buffer_append(&job->text, source->text, source->size);
    TAILQ_INSERT_TAIL(&c->all, job, link);
    if (c->n_unended >= c->n_threads && c->n_threads < MOST_THREADS)
        c->n_threads += thread_start(&c->threads[c->n_threads], run_thread, c, &job->failure);
    job->has_ended = job->has_begun = c->n_threads == 0;
    c->n_unended += !job->has_ended;
    pthread_cond_signal(&c->has_work);
    return job;
}

struct compilation *compiler_hold(struct compiler *c, const struct grammar_source *source)
{
    pthread_mutex_lock(&c->lock);
    struct compilation *job = TAILQ_LAST(&c->all, compilations);
    while (job && memcmp(&job->digest, &source->digest, sizeof job->digest) != 0)
        job = TAILQ_PREV(job, compilations, link);
    job = job ? job : begin(c, source);
    job->n_holders++;
    pthread_mutex_unlock(&c->lock);
    return job;
}

/* Drops what nobody holds and has not begun, has failed, or is past what is kept. */
static void trim(struct compiler *c)
{
    int32_t n_kept = 0;
    double kept_s = 0;
    for (struct compilation *job = TAILQ_LAST(&c->all, compilations), *next; job; job = next) {
        next = TAILQ_PREV(job, compilations, link);
        if (job->n_holders > 0 || (job->has_begun && !job->has_ended))
            continue;
        kept_s += job->seconds;
        if (!job->matcher || ++n_kept > MOST_KEPT || kept_s > MOST_KEPT_S)
            drop(c, job);
    }
}

void compiler_release(struct compiler *c, struct compilation *compilation)
{
    pthread_mutex_lock(&c->lock);
    if (--compilation->n_holders == 0) {
        TAILQ_REMOVE(&c->all, compilation, link);
        TAILQ_INSERT_TAIL(&c->all, compilation, link);
        trim(c);
    }
    pthread_mutex_unlock(&c->lock);
}

bool compilation_has_ended(const struct compilation *compilation)
{
    return compilation->has_ended;
}

bool compilation_result(const struct matcher **out, const struct compilation *compilation,
                        struct error *err)
{
    *out = compilation->matcher;
    if (!*out)
        *err = compilation->failure;
    return *out != NULL;
}
