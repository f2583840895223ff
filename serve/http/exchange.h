/* Private to the server: its threads, and the request that travels between them.
 *
 *     front -> clerk -> engine -> clerk -> front
 *
 * The front speaks HTTP, and answers at once what needs no work. Clerks parse, render and encode a
 * body, and later write its reply. One takes small jobs and one takes large ones, so that neither
 * tokens nor small requests wait for a long text. The engine's thread owns MPI, and sends the
 * events of a stream straight to the front. Whoever took an exchange from a mailbox last owns it.
 */
#ifndef TRELLIS_SERVE_HTTP_EXCHANGE_H
#define TRELLIS_SERVE_HTTP_EXCHANGE_H

#include <stdatomic.h>
#include <stdlib.h>

#include "comm/stop.h"
#include "serve/http/http.h"
#include "serve/http/mailbox.h"
#include "serve/http/metrics.h"
#include "serve/http/server.h"
#include "serve/openai/call.h"

enum task { TASK_COMPLETE, TASK_CHAT, TASK_TOKENIZE, TASK_DETOKENIZE, TASK_WRITE_REPLY };

struct exchange {
    struct server *server;
    struct http_client *client; /* always the front's; NULL after a hang-up */
    atomic_bool is_abandoned;
    _Atomic int32_t n_holders; /* its owner, and the letter that tells of a hang-up */

    enum task task;
    _Atomic(char *) body; /* taken by a clerk, or by the front on a hang-up */
    size_t n_body_bytes;
    struct digest_text caller;
    uint64_t number;
    double arrival_s;

    struct call call;
    bool is_running, has_first_token; /* always the engine's thread's */
    TAILQ_ENTRY(exchange) link;
    LIST_ENTRY(exchange) front_link;

    int status;
    struct buffer reply; /* empty for a stream that went well */
};

struct clerk {
    struct server *server;
    struct tokenizer *encoder;
    struct mailbox mailbox;
    pthread_t thread;
    bool has_thread;
};

struct front {
    struct event_base *base;
    struct http *http;
    struct event *bell;
    struct mailbox mailbox;
    pthread_t thread;
    bool has_thread;
    LIST_HEAD(, exchange) exchanges;
    uint64_t n_arrivals;
    int64_t n_replies[N_STATUSES];
};

TAILQ_HEAD(exchange_list, exchange);

struct server {
    struct server_settings settings;
    uint64_t entropy[2]; /* for seeds, and for ids */
    time_t started;
    int32_t max_sequences; /* running and waiting */

    struct front front;
    struct clerk quick_clerk, slow_clerk;
    _Atomic int32_t n_exchanges, n_sequences;
    _Atomic enum stop_level stop;
    atomic_bool is_closing;
    struct comm *comm;
    atomic_bool has_failed;

    /* The engine's thread's own. */
    struct engine *engine;
    struct mailbox mailbox, hang_ups;
    struct exchange_list running, finished; /* the running are in order of arrival */
    bool has_unrung_events;
    struct engine_metrics metrics;

    pthread_mutex_t shown_lock;
    struct engine_metrics shown_metrics; /* as of the last step */
};

static inline void exchange_release(struct exchange *x)
{
    if (--x->n_holders == 0)
        free(x);
}

MUST_CHECK bool front_open(struct server *s, struct error *err);
void *front_run(void *server);
void front_close(struct front *f);

void *clerk_run(void *clerk);

/* Passes an exchange to the clerk that suits its size. */
void clerk_assign(struct exchange *x);

#endif
