#include "engine/replicas/dispatcher.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/memory.h"
#include "engine/outputs.h"
#include "engine/replicas/address_map.h"
#include "engine/replicas/leader.h"
#include "engine/replicas/messages.h"
#include "engine/replicas/router.h"

/* How long a step waits for events while replica 0 has no work, and how often it looks. */
static const double IDLE_S = 2e-3, POLL_S = 1e-4;

/* Taking events gives way this often, to replica 0 and to the caller. */
static const double EVENTS_SLICE_S = 0.02;

/* Lasts until the request has finished and holds no cache. */
struct ticket {
    struct request *request;
    struct assignment route; /* its replica is ANY_REPLICA while it is in the queue */
    int32_t position;        /* the first whose logits have not been seen to be finite */
    TAILQ_ENTRY(ticket) queue;
};

/* What rank 0 knows of a replica. */
struct replica_link {
    int32_t leader_rank;
    struct buffer orders; /* not yet sent */
    struct replica_status status;
    int64_t n_unfinished, n_holders;
    bool owes_status, has_grammar;
    struct digest grammar; /* the latest that it was sent */
};

struct dispatcher {
    struct worker *worker;
    struct comm *comm;
    struct mail *mail;
    struct leader *leader; /* of replica 0 */
    struct router *router;
    struct replica_link *links;
    int32_t n_replicas;

    struct address_map tickets;
    TAILQ_HEAD(, ticket) queue;
    int64_t n_unfinished, n_relayed_streams;

    /* After a failure, and while it closes, no event reaches a request. */
    bool is_over;
    struct error failure;
};

static struct buffer *put_order(struct dispatcher *d, int32_t replica, struct order order)
{
    struct buffer *orders = &d->links[replica].orders;
    message_put(orders, &order, sizeof order);
    return orders;
}

static void order_cancel(struct dispatcher *d, struct ticket *t)
{
    put_order(d, t->route.replica, (struct order){t, ORDER_CANCEL});
}

static void count_on_replica(struct dispatcher *d, const struct ticket *t, int64_t sign)
{
    d->links[t->route.replica].n_unfinished += sign;
    d->n_relayed_streams += sign * (t->route.replica > 0 && t->request->streams);
}

static void put_block(struct dispatcher *d, int32_t replica, enum order_kind kind,
                      const char *bytes, size_t n)
{
    message_put(put_order(d, replica, (struct order){.kind = kind, .n_bytes = n}), bytes, n);
}

/* The choices of one completion, which may be a thousand, share one copy of their grammar. */
static void order_grammar(struct dispatcher *d, int32_t replica, const struct grammar_source *g)
{
    struct replica_link *link = &d->links[replica];
    if (!link->has_grammar)
        put_block(d, replica, ORDER_TOKEN_TABLE, g->table->data, g->table->size);
    if (!link->has_grammar || memcmp(&link->grammar, &g->digest, sizeof g->digest) != 0)
        put_block(d, replica, ORDER_GRAMMAR, g->text, g->size);
    link->has_grammar = true;
    link->grammar = g->digest;
}

static void order_add(struct dispatcher *d, struct ticket *t, int32_t n_cached)
{
    if (t->request->grammar.text)
        order_grammar(d, t->route.replica, &t->request->grammar);
    count_on_replica(d, t, 1);
    message_put_request(put_order(d, t->route.replica, (struct order){t, ORDER_ADD, n_cached}),
                        t->request);
}

static void finish(struct dispatcher *d, struct ticket *t)
{
    struct request *r = t->request;
    if (t->route.replica == ANY_REPLICA) {
        TAILQ_REMOVE(&d->queue, t, queue);
    } else {
        /* A request that chose no token may have been cancelled before its prompt was cached. */
        const struct id_list *tokens = &r->sequence.tokens;
        int32_t n_cached = tokens->n > r->n_prompt ? tokens->n - 1 : 0;
        router_finish(d->router, t->route, (struct router_tokens){r->scope, tokens->ids, n_cached});
        count_on_replica(d, t, -1);
    }
    d->n_unfinished--;
    if (!r->holds_cache) {
        address_map_remove(&d->tickets, t);
        free(t);
    }
    if (r->on_finish)
        r->on_finish(r);
}

static bool take_finish(struct dispatcher *d, struct ticket *t, enum finish_reason reason)
{
    struct request *r = t->request;
    r->finish = r->finish == FINISH_NOT_YET ? reason : r->finish;
    bool ok = r->finish != FINISH_NOT_FINITE || r->on_finish ||
              outputs_fail_not_finite(&d->worker->setup, t->position, &d->failure);
    finish(d, t);
    return ok;
}

static bool take_token(struct dispatcher *d, const struct event *event, const struct scores *scores)
{
    struct ticket *t = event->ticket;
    struct request *r = t->request;
    t->position = r->sequence.tokens.n;
    id_list_push(&r->sequence.tokens, event->number);
    r->finish = event->finish;
    router_note_token(d->router, &t->route);
    return !r->on_token ||
           r->on_token(r, event->number, r->wants_scores ? scores : NULL, &d->failure);
}

/* False, with d->failure filled, if a callback fails. A replica goes on with a request until it
 * hears that rank 0 has ended it, and what it reports meanwhile is dropped. */
static bool take_event(struct dispatcher *d, const struct event *event, const float *logits,
                       const struct scores *scores)
{
    struct ticket *t = event->ticket;
    struct request *r = t->request;
    r->sequence.n_reused = event->n_reused;
    if (event->kind == EVENT_FINISH)
        return take_finish(d, t, event->finish);
    if (r->finish != FINISH_NOT_YET)
        return true;
    bool ok = true;
    if (event->kind == EVENT_LOGITS) {
        t->position = event->number + 1;
        ok = r->on_logits(r, event->number, logits, &d->failure);
    } else if (event->kind == EVENT_PROMPT_TOKEN) {
        t->position = event->number;
        r->on_prompt_token(r, event->number, scores);
    } else {
        ok = take_token(d, event, scores);
    }
    if (!d->is_over && r->finish != event->finish)
        order_cancel(d, t);
    return ok;
}

/* Other leaders log nothing, so rank 0's worker keeps the worst clipping of the whole job. */
static void take_status(struct dispatcher *d, struct replica_link *link,
                        const struct replica_status *status)
{
    bool is_first = link->status.stats.max_running == 0;
    link->owes_status &= !is_first && !status->is_closed;
    link->status = *status;
    struct saturation *worst = &d->worker->clipping.worst;
    if (status->clipping.n_layers == 0 || status->clipping.excess <= worst->excess)
        return;
    if (worst->n_layers == 0)
        kv_saturation_warn(status->clipping, "has begun to saturate");
    *worst = status->clipping;
}

static void take_events(struct dispatcher *d, struct replica_link *link,
                        const struct buffer *events)
{
    size_t row_bytes = (size_t)d->worker->setup.config->vocab_size * sizeof(float);
    for (struct reader reader = reader_of(events); reader.next != reader.end;) {
        const struct event *event = message_take(&reader, sizeof *event);
        const float *logits = event->kind == EVENT_LOGITS ? message_take(&reader, row_bytes) : NULL;
        struct scores scores;
        if (event->has_scores)
            message_take_scores(&scores, &reader);
        if (event->kind == EVENT_FINISH && event->finish == FINISH_GRAMMAR_FAILED) {
            const struct error *failure = message_take(&reader, sizeof *failure);
            if (!d->is_over)
                request_keep_grammar_failure(event->ticket->request, failure);
        }
        if (event->kind == EVENT_STATUS)
            take_status(d, link, message_take(&reader, sizeof(struct replica_status)));
        else if (!d->is_over)
            d->is_over = !take_event(d, event, logits, &scores);
    }
}

static void take_own_events(void *dispatcher, const struct buffer *events)
{
    struct dispatcher *d = dispatcher;
    take_events(d, &d->links[0], events);
}

/* Takes what the other leaders have sent, and waits up to `wait_s` for the first of it. */
static void take_mail(struct dispatcher *d, double wait_s)
{
    for (struct replica_link *link = d->links + 1; link < d->links + d->n_replicas; link++)
        mail_expect(d->mail, link->leader_rank, link->n_unfinished > 0 || link->owes_status);
    double start_s = clock_seconds();
    do {
        int32_t rank = 0;
        const struct buffer *events = mail_receive(d->mail, &rank);
        if (events) {
            int32_t ordered_rank = comm_place_of_rank(d->comm, rank)->ordered_rank;
            take_events(d, &d->links[ordered_rank / comm_size(d->worker->setup.comm)], events);
            wait_s = 0;
        } else if (clock_seconds() < start_s + wait_s) {
            clock_sleep(POLL_S);
        } else {
            return;
        }
    } while (clock_seconds() < start_s + EVENTS_SLICE_S);
}

/* Waits for each leader's first status, or for its last. */
static void await_statuses(struct dispatcher *d)
{
    for (int32_t i = 1; i < d->n_replicas; i++)
        d->links[i].owes_status = true;
    for (int32_t i = 1; i < d->n_replicas; i++)
        while (d->links[i].owes_status)
            take_mail(d, IDLE_S);
}

static void place_queued(struct dispatcher *d)
{
    for (struct ticket *t; !d->is_over && (t = TAILQ_FIRST(&d->queue));) {
        const struct request *r = t->request;
        struct router_tokens prompt = {r->scope, r->prompt, r->n_prompt};
        if (!router_place(d->router, &t->route, prompt, r->max_tokens))
            return;
        TAILQ_REMOVE(&d->queue, t, queue);
        order_add(d, t, 0);
    }
}

/* Replica 0 comes last, so that the others need not wait for it. Its callbacks may give new orders
 * while it obeys. */
static void send_orders(struct dispatcher *d)
{
    for (int32_t i = d->n_replicas - 1; i >= 0; i--) {
        struct buffer orders = d->links[i].orders;
        d->links[i].orders = (struct buffer){0};
        if (orders.size > 0 && i > 0)
            mail_send(d->mail, d->links[i].leader_rank, &orders);
        else if (orders.size > 0)
            leader_obey(d->leader, &orders);
        buffer_close(&orders);
    }
}

static struct router *open_router(const struct dispatcher *d)
{
    const struct worker_setup *s = &d->worker->setup;
    struct router_capacity *capacities = memory_zeroed((size_t)d->n_replicas, sizeof *capacities);
    for (int32_t i = 0; i < d->n_replicas; i++) {
        const struct engine_stats *stats = &d->links[i].status.stats;
        capacities[i] = (struct router_capacity){stats->max_running,
                                                 s->limits.caches_prefixes ? stats->n_pages : 0,
                                                 (int64_t)s->limits.max_tokens * s->plan.layout.pp};
    }
    struct router *router = router_open(capacities, d->n_replicas);
    free(capacities);
    return router;
}

struct dispatcher *dispatcher_open(struct worker *worker, struct comm *job_comm)
{
    int32_t n_ranks_each = comm_size(worker->setup.comm);
    struct dispatcher *d = memory_zeroed(1, sizeof *d);
    *d = (struct dispatcher){worker, job_comm, mail_open(job_comm),
                             .n_replicas = comm_size(job_comm) / n_ranks_each};
    TAILQ_INIT(&d->queue);
    d->links = memory_zeroed((size_t)d->n_replicas, sizeof *d->links);
    for (int32_t i = 0; i < d->n_replicas; i++)
        d->links[i].leader_rank = comm_place_at(job_comm, i * n_ranks_each)->world_rank;
    d->leader = leader_open(worker, take_own_events, d);
    await_statuses(d);
    d->router = open_router(d);
    return d;
}

static void order_all(struct dispatcher *d, enum order_kind kind)
{
    for (int32_t i = 0; i < d->n_replicas; i++)
        put_order(d, i, (struct order){.kind = kind});
    send_orders(d);
}

void dispatcher_pause(struct dispatcher *d)
{
    order_all(d, ORDER_PAUSE);
}

void dispatcher_close(struct dispatcher *d)
{
    d->is_over = true;
    order_all(d, ORDER_CLOSE);
    await_statuses(d);
    leader_close(d->leader);
    mail_close(d->mail);
    router_close(d->router);
    address_map_close(&d->tickets, free);
    free(d->links);
    free(d);
}

/* Caches that are held are spread evenly, because each replica has room for only its share. */
static int32_t place_holder(struct dispatcher *d)
{
    int32_t best = 0;
    for (int32_t i = 1; i < d->n_replicas; i++)
        best = d->links[i].n_holders < d->links[best].n_holders ? i : best;
    d->links[best].n_holders++;
    return best;
}

void dispatcher_add(struct dispatcher *d, struct request *r, int32_t n_cached, int32_t replica)
{
    struct ticket *t = address_map_find(&d->tickets, r);
    if (t) {
        replica = t->route.replica;
    } else {
        t = memory_zeroed(1, sizeof *t);
        t->request = r;
        address_map_add(&d->tickets, t);
        replica = r->holds_cache ? place_holder(d) : replica;
    }
    t->position = request_sees_prompt(r) ? n_cached : r->n_prompt - 1;
    request_begin(r);
    d->n_unfinished++;
    if (replica == ANY_REPLICA) {
        t->route.replica = ANY_REPLICA;
        TAILQ_INSERT_TAIL(&d->queue, t, queue);
    } else {
        t->route = router_pin(d->router, replica, r->n_prompt - n_cached, r->max_tokens);
        order_add(d, t, n_cached);
    }
}

void dispatcher_cancel(struct dispatcher *d, struct request *r)
{
    struct ticket *t = address_map_find(&d->tickets, r);
    if (r->finish != FINISH_NOT_YET)
        return;
    r->finish = FINISH_CANCELLED;
    if (t->route.replica == ANY_REPLICA || d->is_over)
        finish(d, t);
    else
        order_cancel(d, t);
}

bool dispatcher_is_busy(const struct dispatcher *d)
{
    return d->n_unfinished > 0;
}

/* Whatever a replica does not yet run counts as waiting, wherever it is. */
struct engine_stats dispatcher_stats(const struct dispatcher *d)
{
    struct engine_stats total = {0};
    for (int32_t i = 0; i < d->n_replicas; i++) {
        const struct engine_stats *s = &d->links[i].status.stats;
        total.n_running += min_i64(s->n_running, d->links[i].n_unfinished);
        total.max_running += s->max_running;
        total.n_pages += s->n_pages;
        total.n_used_pages += s->n_used_pages;
        total.n_window_pages += s->n_window_pages;
        total.n_used_window_pages += s->n_used_window_pages;
        total.n_reused += s->n_reused;
        total.n_drafted += s->n_drafted;
        total.n_accepted += s->n_accepted;
        total.n_preempted += s->n_preempted;
        total.clipping_ratio = fmax(total.clipping_ratio, s->clipping_ratio);
    }
    total.n_waiting = d->n_unfinished - total.n_running;
    return total;
}

bool dispatcher_step(struct dispatcher *d, struct error *err)
{
    place_queued(d);
    send_orders(d);
    leader_relay_streams(d->leader, d->n_relayed_streams > 0);
    bool has_stepped = !d->is_over && leader_step(d->leader);
    take_mail(d, has_stepped || !dispatcher_is_busy(d) ? 0 : IDLE_S);
    if (d->is_over)
        *err = d->failure;
    return !d->is_over;
}
