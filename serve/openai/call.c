#include "serve/openai/call.h"

#include <assert.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/random.h"
#include "serve/openai/reply.h"

/* Sends the event with what is new in a choice or, for a NULL choice, the event with the usage. */
static void emit(struct call *c, struct choice_run *choice)
{
    struct buffer event = {0};
    if (choice)
        reply_write_chunk(&event, choice);
    else
        reply_write_usage_chunk(&event, c);
    c->on_event(c, event);
}

static void take_prompt_token(struct request *r, int32_t index, const struct scores *scores)
{
    logprob_table_set(&((struct choice_run *)r->context)->scores, index, scores);
}

static bool take_token(struct request *r, int32_t id, const struct logits *logits,
                       struct error *err)
{
    (void)err;
    struct choice_run *choice = r->context;
    struct call *c = choice->call;
    c->usage.n_generated++;
    if (c->query.has_logprobs) {
        struct scores scores;
        logits_score(&scores, logits, id, r->n_top);
        logprob_table_set(&choice->scores, r->sequence.tokens.n - 1, &scores);
        id_list_push(&choice->text_begins, (int32_t)choice->output.text.size);
    }
    if (continuation_push(&choice->output, r->finish == FINISH_STOP ? -1 : id,
                          r->finish != FINISH_NOT_YET))
        r->finish = FINISH_STOP;
    if (c->query.streams)
        emit(c, choice);
    return true;
}

static void count_finished(struct call *c)
{
    if (--c->n_unfinished > 0)
        return;
    if (c->outcome == CALL_ANSWERED && c->query.streams && c->query.streams_usage)
        emit(c, NULL);
    c->on_done(c);
}

/* Cancels every choice. The caller holds one count of n_unfinished, so on_done cannot come yet. */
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
        continuation_push(&choice->output, -1, true);
        if (c->query.streams)
            emit(c, choice);
    }
    count_finished(c);
}

/* A prompt's first sample has the request's seed, so that `n` and other prompts do not change it.
 */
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
                    .scope = q->scope,
                    .on_prompt_token = q->echoes && q->has_logprobs ? take_prompt_token : NULL,
                    .n_top = q->n_top,
                    .on_token = take_token,
                    .reads_logits = q->has_logprobs,
                    .on_finish = finish_choice,
                    .context = choice},
        .scores = {c->service->tokenizer,
                   &choice->request.sequence.tokens,
                   {q->echoes ? 0 : p->ids.n, p->ids.n + p->max_tokens},
                   q->n_top}};
    if (sample > 0)
        choice->request.sampling.seed = random_bits(q->sampling.seed, (uint64_t)sample);
    struct buffer unused = {0};
    continuation_open(&choice->output, &unused, c->service->tokenizer, q->keeps_special, &p->ids,
                      &q->stops);
    buffer_close(&unused);

    struct error err;
    bool is_added = engine_add(c->engine, &choice->request, &err);
    assert(is_added && "query_read() has made the engine's checks");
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

bool call_write_reply(struct buffer *out, const struct call *c, struct api_failure *failure)
{
    if (c->outcome == CALL_ANSWERED) {
        reply_write_whole(out, c);
        return true;
    }
    *failure = (struct api_failure){.status = c->outcome == CALL_FAILED ? 500 : 503};
    if (c->outcome == CALL_CANCELLED)
        return error_runtime(&failure->cause,
                             "the request was dropped, because the job is stopping");
    return error_runtime(&failure->cause, "the logits hold NaN or infinity; " NOT_FINITE_CAUSES);
}

void call_close(struct call *c)
{
    for (int32_t i = 0; c->choices && i < query_choices(&c->query); i++) {
        request_close(&c->choices[i].request);
        continuation_close(&c->choices[i].output);
        logprob_table_close(&c->choices[i].scores);
        id_list_close(&c->choices[i].text_begins);
    }
    free(c->choices);
    query_close(&c->query);
    *c = (struct call){0};
}
