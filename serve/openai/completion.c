#include "serve/openai/completion.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/random.h"
#include "serve/openai/reply.h"
#include "serve/openai/responses/reply.h"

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
    struct completion *c = choice->completion;
    bool is_stopped = continuation_push(&choice->output, id, finish != FINISH_NOT_YET);
    if (choice->parser) {
        const struct reply *reply = reply_parser_reply(choice->parser);
        int32_t n_before = reply->n_reasoning_tokens;
        reply_parser_push(choice->parser, id, is_stopped || finish != FINISH_NOT_YET);
        c->usage.n_reasoning += reply->n_reasoning_tokens - n_before;
        is_stopped |= reply->is_complete;
    }
    choice->finish = is_stopped || finish == FINISH_COMPLETE ? FINISH_STOP : finish;
    if (choice->finish != FINISH_NOT_YET)
        choice->is_over = true;
    if (c->params.streams && c->params.route == ROUTE_RESPONSES)
        responses_send_events(choice);
    else if (c->params.streams)
        emit(c, choice);
}

/* A grammar's failure counts only with the engine's end of the choice. */
bool choice_take_token(struct completion_choice *choice, int32_t id, enum finish_reason finish)
{
    struct completion *c = choice->completion;
    finish = finish == FINISH_GRAMMAR_FAILED ? FINISH_NOT_YET : finish;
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
    bool is_cut_short = !choice->is_over && finish != FINISH_LENGTH && finish != FINISH_COMPLETE;
    if (is_cut_short) {
        c->outcome = finish == FINISH_CANCELLED ? COMPLETION_CANCELLED : COMPLETION_FAILED;
        c->grammar_failure = choice->grammar_failure;
        for (int32_t i = 0; i < params_count_choices(&c->params); i++)
            c->choices[i].is_over = true;
    } else if (!choice->is_over) {
        /* It only scored its prompt, or its grammar allows no further token. */
        copy_prompt(choice);
        extend_text(choice, -1, finish);
    }
    if (--c->n_unfinished > 0)
        return is_cut_short;
    if (c->outcome == COMPLETION_ANSWERED && c->params.streams && c->params.streams_usage &&
        c->params.route != ROUTE_RESPONSES)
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
                    .grammar = params->grammar,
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
    if (params->grammar.text)
        continuation_keep_start(&choice->output);
    if (params->route != ROUTE_COMPLETIONS)
        choice->parser = reply_parser_open(&params->asked.turn, &choice->output);
}

struct call_id choice_call_id(const struct completion_choice *choice, int32_t index)
{
    static const char DIGITS[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    const struct completion *c = choice->completion;
    const struct sampling *sampling = &c->params.sampling;
    uint64_t bits = sampling->temperature > 0 ? sampling->seed : 0;
    for (int32_t i = 0; i < choice->prompt->ids.n; i++)
        bits = random_bits(bits, (uint64_t)choice->prompt->ids.ids[i]);
    bits = random_bits(random_bits(bits, (uint64_t)(choice - c->choices)), (uint64_t)index);
    struct call_id id = {""};
    for (size_t i = 0; i < sizeof id.text - 1; i++, bits /= sizeof DIGITS - 1)
        id.text[i] = DIGITS[bits % (sizeof DIGITS - 1)];
    return id;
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
        (c->params.route == ROUTE_RESPONSES ? responses_write_whole : reply_write_whole)(out, c);
        return true;
    }
    if (c->outcome == COMPLETION_FAILED && c->grammar_failure)
        return params_blame_grammar(failure, &c->params, c->grammar_failure);
    if (c->outcome == COMPLETION_CANCELLED)
        return api_fail(failure, 503, "the request was dropped, because the job is stopping");
    return api_fail(failure, 500, "the logits hold NaN or infinity; " NOT_FINITE_CAUSES);
}

void completion_close(struct completion *c)
{
    for (int32_t i = 0; c->choices && i < params_count_choices(&c->params); i++) {
        id_list_close(&c->choices[i].tokens);
        reply_parser_close(c->choices[i].parser);
        free(c->choices[i].grammar_failure);
        continuation_close(&c->choices[i].output);
        logprob_table_close(&c->choices[i].scores);
        id_list_close(&c->choices[i].text_begins);
    }
    free(c->choices);
    params_close(&c->params);
    *c = (struct completion){0};
}
