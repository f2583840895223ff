#include "serve/openai/completion.h"

#include <assert.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/random.h"
#include "serve/openai/reply.h"

/* Sends the event with what is new in a choice or, for a NULL choice, the event with the usage. */
static void emit(struct completion *c, struct completion_choice *choice)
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
    logprob_table_set(&((struct completion_choice *)r->context)->scores, index, scores);
}

static bool take_token(struct request *r, int32_t id, const struct scores *scores,
                       struct error *err)
{
    (void)err;
    struct completion_choice *choice = r->context;
    struct completion *c = choice->completion;
    c->usage.n_generated++;
    if (c->params.has_logprobs) {
        logprob_table_set(&choice->scores, r->sequence.tokens.n - 1, scores);
        id_list_push(&choice->text_begins, (int32_t)choice->output.text.size);
    }
    if (continuation_push(&choice->output, r->finish == FINISH_STOP ? -1 : id,
                          r->finish != FINISH_NOT_YET))
        r->finish = FINISH_STOP;
    if (c->params.streams)
        emit(c, choice);
    return true;
}

static void count_finished(struct completion *c)
{
    if (--c->n_unfinished > 0)
        return;
    if (c->outcome == COMPLETION_ANSWERED && c->params.streams && c->params.streams_usage)
        emit(c, NULL);
    c->on_done(c);
}

/* Cancels every choice. The caller holds one count of n_unfinished, so on_done cannot come yet. */
static void abandon(struct completion *c, enum completion_outcome outcome)
{
    c->outcome = outcome;
    for (int32_t i = 0; i < params_count_choices(&c->params); i++)
        engine_cancel(c->engine, &c->choices[i].request);
}

static void finish_choice(struct request *r)
{
    struct completion_choice *choice = r->context;
    struct completion *c = choice->completion;
    if ((choice - c->choices) % c->params.n_samples == 0)
        c->usage.n_cached += r->sequence.n_reused;
    if (r->finish == FINISH_NOT_FINITE && c->outcome == COMPLETION_ANSWERED)
        abandon(c, COMPLETION_FAILED);
    if (r->finish == FINISH_LENGTH && r->max_tokens == 0) {
        continuation_push(&choice->output, -1, true);
        if (c->params.streams)
            emit(c, choice);
    }
    count_finished(c);
}

/* A prompt's first sample has the request's seed, so that `n` and other prompts do not change it.
 */
static void start_choice(struct completion_choice *choice, struct completion *c,
                         const struct encoded_prompt *p, int32_t sample)
{
    const struct completion_params *params = &c->params;
    *choice = (struct completion_choice){
        .completion = c,
        .prompt = p,
        .request = {.prompt = p->ids.ids,
                    .n_prompt = p->ids.n,
                    .max_tokens = p->max_tokens,
                    .sampling = params->sampling,
                    .stop_ids = &params->stop_ids,
                    .scope = params->scope,
                    .streams = params->streams,
                    .on_prompt_token =
                        params->echoes && params->has_logprobs ? take_prompt_token : NULL,
                    .n_top = params->n_top,
                    .on_token = take_token,
                    .wants_scores = params->has_logprobs,
                    .on_finish = finish_choice,
                    .context = choice},
        .scores = {c->service->tokenizer,
                   &choice->request.sequence.tokens,
                   {params->echoes ? 0 : p->ids.n, p->ids.n + p->max_tokens},
                   params->n_top}};
    if (sample > 0)
        choice->request.sampling.seed = random_bits(params->sampling.seed, (uint64_t)sample);
    struct buffer unused = {0};
    continuation_open(&choice->output, &unused, c->service->tokenizer, params->keeps_special,
                      &p->ids, &params->stops);
    buffer_close(&unused);

    struct error err;
    bool is_added = engine_add(c->engine, &choice->request, &err);
    assert(is_added && "params_read() has made the engine's checks");
}

void completion_start(struct completion *c, const struct service *service, struct engine *engine)
{
    const struct completion_params *params = &c->params;
    c->service = service;
    c->engine = engine;
    c->n_unfinished = params_count_choices(params);
    c->choices = memory_zeroed((size_t)c->n_unfinished, sizeof *c->choices);
    for (int32_t i = 0; i < params->n_prompts; i++) {
        c->usage.n_prompt += params->prompts[i].ids.n;
        for (int32_t sample = 0; sample < params->n_samples; sample++)
            start_choice(&c->choices[i * params->n_samples + sample], c, &params->prompts[i],
                         sample);
    }
}

void completion_cancel(struct completion *c)
{
    if (c->outcome != COMPLETION_ANSWERED)
        return;
    c->n_unfinished++;
    abandon(c, COMPLETION_CANCELLED);
    count_finished(c);
}

bool completion_write_reply(struct buffer *out, const struct completion *c,
                            struct api_failure *failure)
{
    if (c->outcome == COMPLETION_ANSWERED) {
        reply_write_whole(out, c);
        return true;
    }
    if (c->outcome == COMPLETION_CANCELLED)
        return api_fail(failure, 503, "the request was dropped, because the job is stopping");
    return api_fail(failure, 500, "the logits hold NaN or infinity; " NOT_FINITE_CAUSES);
}

void completion_close(struct completion *c)
{
    for (int32_t i = 0; c->choices && i < params_count_choices(&c->params); i++) {
        request_close(&c->choices[i].request);
        continuation_close(&c->choices[i].output);
        logprob_table_close(&c->choices[i].scores);
        id_list_close(&c->choices[i].text_begins);
    }
    free(c->choices);
    params_close(&c->params);
    *c = (struct completion){0};
}
