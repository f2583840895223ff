#include "engine/replicas/leader.h"

#include <stdlib.h>
#include <sys/queue.h>

#include "base/memory.h"
#include "engine/replicas/address_map.h"
#include "engine/replicas/messages.h"

/* A step's events go in one message, unless whole logits make it larger than this. */
enum { LARGE_REPORT_BYTES = 1 << 20 };

/* Stands for one of rank 0's requests, until it has finished and holds no cache. */
struct proxy {
    struct ticket *ticket;
    struct leader *leader;
    struct request_copy copy;
    LIST_ENTRY(proxy) unfinished;
};

struct leader {
    struct worker *worker;
    struct replica *replica; /* NULL once it is closed */
    struct address_map proxies;
    LIST_HEAD(, proxy) unfinished;
    struct buffer events, token_table, grammar;
    leader_report *report;
    void *context;
};

static void send_events(struct leader *l)
{
    l->report(l->context, &l->events);
    buffer_truncate(&l->events, 0);
}

static void send_status(struct leader *l, bool is_closed)
{
    struct replica_status status = {replica_stats(l->replica), l->worker->clipping.worst,
                                    is_closed};
    message_put(&l->events, &(struct event){.kind = EVENT_STATUS}, sizeof(struct event));
    message_put(&l->events, &status, sizeof status);
    send_events(l);
}

struct leader *leader_open(struct worker *worker, leader_report *report, void *context)
{
    struct leader *l = memory_zeroed(1, sizeof *l);
    *l = (struct leader){worker, replica_open(worker), .report = report, .context = context};
    send_status(l, false);
    return l;
}

static void free_proxy(void *proxy)
{
    request_copy_close(&((struct proxy *)proxy)->copy);
    free(proxy);
}

void leader_close(struct leader *l)
{
    address_map_close(&l->proxies, free_proxy);
    buffer_close(&l->events);
    buffer_close(&l->token_table);
    buffer_close(&l->grammar);
    free(l);
}

static struct leader *put_event(const struct request *r, enum event_kind kind, int32_t number,
                                const struct scores *scores)
{
    const struct proxy *p = r->context;
    struct event event = {p->ticket, kind, number, r->finish, r->sequence.n_reused, scores != NULL};
    message_put(&p->leader->events, &event, sizeof event);
    if (scores)
        message_put_scores(&p->leader->events, scores);
    return p->leader;
}

static bool relay_logits(struct request *r, int32_t position, const float *logits,
                         struct error *err)
{
    (void)err;
    struct leader *l = put_event(r, EVENT_LOGITS, position, NULL);
    message_put(&l->events, logits, (size_t)l->worker->setup.config->vocab_size * sizeof *logits);
    if (l->events.size > LARGE_REPORT_BYTES)
        send_events(l);
    return true;
}

static void relay_prompt_token(struct request *r, int32_t index, const struct scores *scores)
{
    put_event(r, EVENT_PROMPT_TOKEN, index, scores);
}

static bool relay_token(struct request *r, int32_t id, const struct scores *scores,
                        struct error *err)
{
    (void)err;
    put_event(r, EVENT_TOKEN, id, scores);
    return true;
}

static void relay_finish(struct request *r)
{
    struct proxy *p = r->context;
    struct leader *l = put_event(r, EVENT_FINISH, 0, NULL);
    if (r->finish == FINISH_GRAMMAR_FAILED)
        message_put(&l->events, r->grammar_failure, sizeof *r->grammar_failure);
    LIST_REMOVE(p, unfinished);
    if (r->holds_cache)
        return;
    address_map_remove(&l->proxies, p);
    free_proxy(p);
}

static void add(struct leader *l, const struct order *order, struct reader *reader)
{
    struct proxy *p = address_map_find(&l->proxies, order->ticket);
    if (!p) {
        p = memory_zeroed(1, sizeof *p);
        *p = (struct proxy){order->ticket, l};
        address_map_add(&l->proxies, p);
    }
    LIST_INSERT_HEAD(&l->unfinished, p, unfinished);
    message_take_request(&p->copy, reader);
    struct request *r = &p->copy.request;
    r->on_logits = r->on_logits ? relay_logits : NULL;
    r->on_prompt_token = r->on_prompt_token ? relay_prompt_token : NULL;
    r->on_token = relay_token;
    r->on_finish = relay_finish;
    r->context = p;
    r->grammar.text = r->grammar.text ? l->grammar.data : NULL;
    r->grammar.table = &l->token_table;
    replica_add(l->replica, r, order->n_cached);
}

/* The request may have finished while the order was on its way. */
static void cancel(struct leader *l, const struct ticket *ticket)
{
    struct proxy *p = address_map_find(&l->proxies, ticket);
    if (p)
        replica_cancel(l->replica, &p->copy.request);
}

static void stop(struct leader *l, bool closes)
{
    while (!LIST_EMPTY(&l->unfinished)) {
        for (struct proxy *p = LIST_FIRST(&l->unfinished), *next; p; p = next) {
            next = LIST_NEXT(p, unfinished);
            replica_cancel(l->replica, &p->copy.request);
        }
        leader_step(l);
    }
    send_status(l, closes);
    if (closes) {
        replica_close(l->replica);
        l->replica = NULL;
    } else {
        worker_dismiss(l->worker);
    }
}

bool leader_obey(struct leader *l, const struct buffer *orders)
{
    for (struct reader reader = reader_of(orders); reader.next != reader.end;) {
        const struct order *order = message_take(&reader, sizeof *order);
        if (order->kind == ORDER_TOKEN_TABLE || order->kind == ORDER_GRAMMAR) {
            struct buffer *kept = order->kind == ORDER_GRAMMAR ? &l->grammar : &l->token_table;
            buffer_truncate(kept, 0);
            buffer_append(kept, message_take(&reader, order->n_bytes), order->n_bytes);
        } else if (order->kind == ORDER_ADD) {
            add(l, order, &reader);
        } else if (order->kind == ORDER_CANCEL) {
            cancel(l, order->ticket);
        } else {
            stop(l, order->kind == ORDER_CLOSE);
            return false;
        }
    }
    if (l->events.size > 0)
        send_status(l, false);
    return true;
}

bool leader_step(struct leader *l)
{
    if (!replica_is_busy(l->replica))
        return false;
    struct error err;
    if (!replica_step(l->replica, &err))
        comm_abort(l->worker->setup.comm, &err);
    send_status(l, false);
    return true;
}

void leader_relay_streams(struct leader *l, bool relays)
{
    replica_relay_streams(l->replica, relays);
}

void leader_serve(struct leader *l, struct mail *mail)
{
    for (;;) {
        int32_t sender = 0;
        const struct buffer *orders = mail_receive(mail, &sender);
        if (!orders && !leader_step(l))
            orders = mail_await_rank_0(mail);
        if (orders && !leader_obey(l, orders))
            return;
    }
}
