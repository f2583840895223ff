#include "serve/call.h"

#include <assert.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/random.h"
#include "serve/api_error.h"
#include "serve/reply.h"

/* Room for the scores of a position. They come in order. */
static struct scored_token *next_scored(struct choice_run *choice, int32_t position)
{
    int32_t index = position - choice->first_scored;
    if (index >= choice->scored_capacity) {
        choice->scored_capacity = 2 * index + 16;
        choice->scored =
            memory_resize(choice->scored, (size_t)choice->scored_capacity, sizeof *choice->scored);
    }
    return &choice->scored[index];
}

static void emit(struct call *c, json_t *chunk)
{
    c->on_chunk(c, chunk);
    json_decref(chunk);
}

static void take_prompt_token(struct request *r, int32_t index, const struct scores *scores)
{
    *next_scored(r->context, index) = (struct scored_token){.scores = *scores};
}

static bool take_token(struct request *r, int32_t id, const struct logits *logits,
                       struct error *err)
{
    (void)err;
    struct choice_run *choice = r->context;
    struct call *c = choice->call;
    c->usage.n_generated++;
    if (c->query.has_logprobs) {
        struct scored_token *scored = next_scored(choice, r->sequence.tokens.n - 1);
        logits_score(&scored->scores, logits, id, r->n_top);
        scored->text_begin = choice->said.text.size;
    }
    if (continuation_push(&choice->said, r->finish == FINISH_STOP ? -1 : id,
                          r->finish != FINISH_NOT_YET))
        r->finish = FINISH_STOP;
    if (c->query.streams)
        emit(c, reply_chunk(choice));
    return true;
}

static void count_finished(struct call *c)
{
    if (--c->n_unfinished > 0)
        return;
    if (c->outcome == CALL_ANSWERED && c->query.streams && c->query.streams_usage)
        emit(c, reply_usage_chunk(c));
    c->on_done(c);
}

/* The caller holds one count of n_unfinished, so on_done cannot come from in here. */
static void abandon(struct call *c, enum call_outcome outcome)
{
    c->outcome = outcome;
    for (int32_t i = 0; i < query_choices(&c->query); i++)
        engine_cancel(c->engine, &c->choices[i].request);
}

static void finish_choice(struct request *r)
{
    struct choice_run *choice = r->context;
    struct call *c = choice->call;
    if ((choice - c->choices) % c->query.n_samples == 0)
        c->usage.n_cached += r->sequence.n_reused;
    if (r->finish == FINISH_NOT_FINITE && c->outcome == CALL_ANSWERED)
        abandon(c, CALL_FAILED);
    if (r->finish == FINISH_LENGTH && r->max_tokens == 0) {
        continuation_push(&choice->said, -1, true);
        if (c->query.streams)
            emit(c, reply_chunk(choice));
    }
    count_finished(c);
}

/* A prompt's first sample has the query's seed, so that `n` and other prompts do not change it. */
static void start_choice(struct choice_run *choice, struct call *c, const struct query_prompt *p,
                         int32_t sample)
{
    const struct query *q = &c->query;
    *choice = (struct choice_run){
        .call = c,
        .prompt = p,
        .request = {.prompt = p->ids.ids,
                    .n_prompt = p->ids.n,
                    .max_tokens = p->max_tokens,
                    .sampling = q->sampling,
                    .stop_ids = &q->stop_ids,
                    .on_prompt_token = q->echoes && q->has_logprobs ? take_prompt_token : NULL,
                    .n_top = q->n_top,
                    .on_token = take_token,
                    .reads_logits = q->has_logprobs,
                    .on_finish = finish_choice,
                    .context = choice},
        .said = {.stops = (const char *const *)q->stops, .n_stops = q->n_stops},
        .first_scored = q->echoes ? 0 : p->ids.n};
    if (sample > 0)
        choice->request.sampling.seed = random_bits(q->sampling.seed, (uint64_t)sample);
    struct buffer unused = {0};
    continuation_start(&choice->said, &unused, c->service->tokenizer, q->keeps_special, &p->ids);
    buffer_close(&unused);

    struct error err;
    bool is_added = engine_add(c->engine, &choice->request, &err);
    assert(is_added && "query_parse() has made the engine's checks");
}

void call_start(struct call *c, const struct service *service, struct engine *engine)
{
    const struct query *q = &c->query;
    c->service = service;
    c->engine = engine;
    c->n_unfinished = query_choices(q);
    c->choices = memory_zeroed((size_t)c->n_unfinished, sizeof *c->choices);
    for (int32_t i = 0; i < q->n_prompts; i++) {
        c->usage.n_prompt += q->prompts[i].ids.n;
        for (int32_t sample = 0; sample < q->n_samples; sample++)
            start_choice(&c->choices[i * q->n_samples + sample], c, &q->prompts[i], sample);
    }
}

void call_cancel(struct call *c)
{
    if (c->outcome != CALL_ANSWERED)
        return;
    c->n_unfinished++;
    abandon(c, CALL_CANCELLED);
    count_finished(c);
}

json_t *call_reply(const struct call *c, int *status)
{
    *status = c->outcome == CALL_ANSWERED ? 200 : c->outcome == CALL_FAILED ? 500 : 503;
    if (c->outcome == CALL_ANSWERED)
        return reply_whole(c);
    return api_error(*status, c->outcome == CALL_FAILED
                                  ? "the logits hold NaN or infinity; the weights are damaged, or "
                                    "an f16 cache overflowed (try --kv-cache-dtype bf16)"
                                  : "the request was dropped, because the job is stopping");
}

void call_close(struct call *c)
{
    for (int32_t i = 0; c->choices && i < query_choices(&c->query); i++) {
        request_close(&c->choices[i].request);
        buffer_close(&c->choices[i].said.text);
        free(c->choices[i].scored);
    }
    free(c->choices);
    query_close(&c->query);
    *c = (struct call){0};
}
