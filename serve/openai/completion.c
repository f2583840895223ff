#include "serve/openai/completion.h"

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

/* The prompt is copied only now, so that a choice which waits takes less memory. */
static void copy_prompt(struct completion_choice *choice)
{
    const struct id_list *prompt = &choice->prompt->ids;
    while (choice->tokens.n < prompt->n)
        id_list_push(&choice->tokens, prompt->ids[choice->tokens.n]);
}

/* An id of -1 adds no text. */
static void extend_text(struct completion_choice *choice, int32_t id, enum finish_reason finish)
{
    bool is_stopped = continuation_push(&choice->output, id, finish != FINISH_NOT_YET);
    choice->finish = is_stopped ? FINISH_STOP : finish;
    if (choice->finish != FINISH_NOT_YET)
        choice->is_over = true;
    if (choice->completion->params.streams)
        emit(choice->completion, choice);
}

bool choice_take_token(struct completion_choice *choice, int32_t id, enum finish_reason finish)
{
    struct completion *c = choice->completion;
    if (c->usage.n_generated++ == 0 && c->on_first_token)
        c->on_first_token(c);
    copy_prompt(choice);
    id_list_push(&choice->tokens, id);
    if (c->params.has_logprobs)
        id_list_push(&choice->text_begins, (int32_t)choice->output.text.size);
    extend_text(choice, finish == FINISH_STOP ? -1 : id, finish);
    return choice->is_over && finish == FINISH_NOT_YET;
}

/* How the engine ended a choice counts only if the choice was not yet over. */
bool choice_take_end(struct completion_choice *choice, enum finish_reason finish, int32_t n_reused)
{
    struct completion *c = choice->completion;
    if ((choice - c->choices) % c->params.n_samples == 0)
        c->usage.n_cached += n_reused;
    bool is_cut_short = !choice->is_over && finish != FINISH_LENGTH;
    if (is_cut_short) {
        c->outcome = finish == FINISH_NOT_FINITE ? COMPLETION_FAILED : COMPLETION_CANCELLED;
        for (int32_t i = 0; i < params_count_choices(&c->params); i++)
            c->choices[i].is_over = true;
    } else if (!choice->is_over) {
        /* It only scored its prompt. */
        copy_prompt(choice);
        extend_text(choice, -1, finish);
    }
    if (--c->n_unfinished > 0)
        return is_cut_short;
    if (c->outcome == COMPLETION_ANSWERED && c->params.streams && c->params.streams_usage)
        emit(c, NULL);
    c->on_done(c);
    return false;
}

/* A prompt's first sample has the request's seed, so that `n` and other prompts do not change it.
 */
static void open_choice(struct completion_choice *choice, struct completion *c,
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
                    .wants_scores = params->has_logprobs,
                    .n_top = params->n_top},
        .scores = {c->service->tokenizer,
                   &choice->tokens,
                   {params->echoes ? 0 : p->ids.n, p->ids.n + p->max_tokens},
                   params->n_top}};
    if (sample > 0)
        choice->request.sampling.seed = random_bits(params->sampling.seed, (uint64_t)sample);
    struct buffer unused = {0};
    continuation_open(&choice->output, &unused, c->service->tokenizer, params->keeps_special,
                      &p->ids, &params->stops);
    buffer_close(&unused);
}

void completion_open(struct completion *c, const struct service *service)
{
    const struct completion_params *params = &c->params;
    c->service = service;
    c->n_unfinished = params_count_choices(params);
    c->choices = memory_zeroed((size_t)c->n_unfinished, sizeof *c->choices);
    for (int32_t i = 0; i < params->n_prompts; i++) {
        c->usage.n_prompt += params->prompts[i].ids.n;
        for (int32_t sample = 0; sample < params->n_samples; sample++)
            open_choice(&c->choices[i * params->n_samples + sample], c, &params->prompts[i],
                        sample);
    }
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
        id_list_close(&c->choices[i].tokens);
        continuation_close(&c->choices[i].output);
        logprob_table_close(&c->choices[i].scores);
        id_list_close(&c->choices[i].text_begins);
    }
    free(c->choices);
    params_close(&c->params);
    *c = (struct completion){0};
}
