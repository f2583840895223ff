/* Private to the server: its threads, and the task that carries a request between them.
 *
 *     HTTP thread -> text worker -> engine thread -> output thread -> text worker -> HTTP thread
 *
 * The HTTP thread owns the connections, and itself answers the routes that need no work. A text
 * worker parses, renders and encodes a body, and later writes its reply. One worker takes small
 * tasks and one takes large ones, so that neither tokens nor small requests wait for a long text.
 * The engine thread, which owns MPI, and the output thread are those of serve/openai/runner.h. The
 * output thread keeps the metrics, and sends the events of a stream straight to the HTTP thread. */
#ifndef TRELLIS_SERVE_HTTP_THREADS_H
#define TRELLIS_SERVE_HTTP_THREADS_H

#include <stdatomic.h>

#include "comm/stop.h"
#include "serve/http/http.h"
#include "serve/http/metrics.h"
#include "serve/http/server.h"
#include "serve/mailbox.h"
#include "serve/openai/runner.h"

enum task_kind { TASK_GENERATE, TASK_TOKENIZE, TASK_DETOKENIZE, TASK_WRITE_REPLY };

/* A POST, from its body to its reply. The thread that last took it from a mailbox owns it. */
struct server_task {
    struct server *server;
    struct http_connection *connection; /* for the HTTP thread alone; NULL once it is abandoned */
    atomic_bool is_abandoned;

    enum task_kind kind;
    enum api_route route; /* of a task that generates */
    _Atomic(char *) body; /* taken by a text worker, or by the HTTP thread on a hang-up */
    size_t n_body_bytes;
    struct digest_text caller;
    uint64_t number; /* in order of arrival */
    double arrival_s;

    struct completion completion;
    STAILQ_ENTRY(server_task) link;

    int status;
    struct buffer reply; /* or the last event of a stream, if it has one more */
};

struct server_thread {
    struct mailbox mailbox;
    pthread_t id;
    bool has_started;
};

struct text_worker {
    struct server *server;
    struct server_thread thread;
    struct tokenizer *encoder;
};

struct server {
    struct server_settings settings;
    uint64_t entropy[2]; /* for seeds, and for ids */
    time_t started;
    int32_t max_sequences; /* running and waiting */

    struct server_thread http_thread;
    struct text_worker small_worker, large_worker;
    _Atomic int32_t n_tasks, n_sequences;
    _Atomic int64_t n_prompt_tokens;
    _Atomic enum stop_level stop;
    atomic_bool is_closing, has_failed;
    struct comm *comm;
    struct engine *engine; /* for the engine thread alone */
    struct runner *runner;

    /* For the HTTP thread alone. */
    struct http *http;
    uint64_t n_arrivals;
    int64_t n_replies[N_STATUSES];

    /* For the output thread alone. */
    STAILQ_HEAD(, server_task) finished;
    bool has_new_events; /* for which the HTTP thread is yet to be woken */
    struct engine_metrics metrics;

    pthread_mutex_t shown_lock;
    struct engine_metrics shown_metrics; /* as of the last step */
};

/* Sets s->http, which http_run() then serves on the HTTP thread. */
MUST_CHECK bool http_thread_open(struct server *s, struct error *err);

/* Gives the runner a task whose body has been read. */
void results_await(struct server_task *task);

/* The runner's listener: it publishes the metrics, and passes on events and finished tasks. */
void results_pass_on(void *server, const struct engine_stats *stats);

void *text_worker_run(void *worker);

/* Passes a task to the text worker that suits its size. */
void text_worker_assign(struct server_task *task);

#endif
