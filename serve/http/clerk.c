/* The server's threads for text: from a body to a query, and from a call to its reply. */
#include <inttypes.h>
#include <stdio.h>

#include "base/random.h"
#include "serve/http/exchange.h"
#include "serve/openai/api_error.h"
#include "serve/openai/token_routes.h"

/* Up to about ten milliseconds of work. */
enum { SMALL_BODY_BYTES = 32 << 10, SMALL_REPLY_ENTRIES = 8 << 10 };

static bool is_small(const struct exchange *x)
{
    const struct query *q = &x->call.query;
    if (x->task != TASK_WRITE_REPLY)
        return x->n_body_bytes <= SMALL_BODY_BYTES;
    int64_t n_echoed = q->echoes || q->shows_ids ? x->call.usage.n_prompt * q->n_samples : 0;
    return q->streams ||
           (x->call.usage.n_generated + n_echoed) * (q->n_top + 1) <= SMALL_REPLY_ENTRIES;
}

void clerk_assign(struct exchange *x)
{
    mailbox_send(is_small(x) ? &x->server->quick_clerk.mailbox : &x->server->slow_clerk.mailbox, x);
}

/* Takes over the reply, which may be NULL, and gives up the exchange. */
static void answer(struct exchange *x, int status, json_t *reply)
{
    x->status = status;
    if (reply)
        x->reply = http_json_text(reply);
    json_decref(reply);
    call_close(&x->call);
    mailbox_send(&x->server->front.mailbox, x);
}

static json_t *parse_body(const char *bytes, size_t n, struct error *err)
{
    json_error_t problem;
    json_t *json = json_loadb(bytes, n, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &problem);
    if (!json)
        error_fill(err, ERROR_INPUT, "the body is not valid JSON, at byte %d: %s", problem.position,
                   problem.text);
    return json;
}

/* An idle server takes a request of any size, or that could never run. */
static void admit(struct exchange *x)
{
    struct server *s = x->server;
    int32_t n = query_choices(&x->call.query), n_before = atomic_fetch_add(&s->n_sequences, n);
    if (n_before == 0 || n_before + n <= s->max_sequences) {
        mailbox_send(&s->mailbox, x);
        return;
    }
    s->n_sequences -= n;
    char message[160];
    snprintf(message, sizeof message,
             "the queue is full: %d of %d sequences are under way (--max-queue); try again later",
             n_before, s->max_sequences);
    answer(x, 429, api_error(429, message));
}

static bool read_query(struct exchange *x, const json_t *body, struct tokenizer *encoder,
                       struct api_failure *failure)
{
    const struct server *s = x->server;
    char id[17];
    snprintf(id, sizeof id, "%016" PRIx64, random_bits(s->entropy[1], x->number));
    struct query_origin origin = {x->task == TASK_CHAT ? ROUTE_CHAT : ROUTE_COMPLETIONS, id,
                                  random_bits(s->entropy[0], x->number), time(NULL),
                                  x->caller.text};
    return query_read(&x->call.query, body, &origin, s->settings.service, encoder, failure);
}

static void read_request(struct exchange *x, struct tokenizer *encoder)
{
    const struct service *service = x->server->settings.service;
    char *bytes = atomic_exchange(&x->body, NULL);
    bool is_dropped = !bytes || x->server->stop == STOP_NOW, is_query = false;
    struct api_failure failure = {is_dropped ? 503 : 400,
                                  .cause.message =
                                      "the request was dropped, because the job is stopping"};
    json_t *body = is_dropped ? NULL : parse_body(bytes, x->n_body_bytes, &failure.cause);
    free(bytes);
    json_t *reply = NULL;
    if (body && x->task == TASK_TOKENIZE)
        reply = route_tokenize(body, service, encoder, &failure.cause);
    else if (body && x->task == TASK_DETOKENIZE)
        reply = route_detokenize(body, service, &failure.cause);
    else if (body)
        is_query = read_query(x, body, encoder, &failure);
    json_decref(body);

    if (is_query)
        admit(x);
    else
        answer(x, reply ? 200 : failure.status, reply ? reply : api_failure_json(&failure));
}

static void write_reply(struct exchange *x)
{
    struct api_failure failure;
    bool is_sent = x->call.query.streams && x->call.outcome == CALL_ANSWERED;
    if (is_sent || x->is_abandoned || call_write_reply(&x->reply, &x->call, &failure))
        answer(x, 200, NULL);
    else
        answer(x, failure.status, api_failure_json(&failure));
}

void *clerk_run(void *clerk)
{
    struct clerk *c = clerk;
    while (!c->server->is_closing) {
        mailbox_wait(&c->mailbox, -1);
        for (struct letter letter; mailbox_take(&c->mailbox, &letter);)
            if (letter.exchange->task == TASK_WRITE_REPLY)
                write_reply(letter.exchange);
            else
                read_request(letter.exchange, c->encoder);
    }
    return NULL;
}
