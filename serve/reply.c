#include "serve/reply.h"

#include "base/json.h"
#include "text/spelling.h"

static size_t count_characters(const char *text, size_t n)
{
    size_t count = 0;
    for (size_t i = 0; i < n; i++)
        count += ((uint8_t)text[i] & 0xC0) != 0x80;
    return count;
}

static const struct scored_token *scored_at(const struct choice_run *choice, int32_t position)
{
    return &choice->scored[position - choice->first_scored];
}

/* Appends the prompt's text, and where each token starts in it. A string is echoed as it was given,
 * so the text of tokens that were put before it does not count. */
static void echo_prompt(struct buffer *text, json_t *offsets, const struct choice_run *choice)
{
    const struct query_prompt *p = choice->prompt;
    struct detokenizer stream = detokenizer_start(choice->call->service->tokenizer,
                                                  p->text || choice->call->query.keeps_special);
    size_t n_characters = 0;
    for (int32_t i = 0; i < p->ids.n; i++) {
        size_t begin = text->size;
        json_array_append_new(offsets, json_integer((json_int_t)n_characters));
        detokenizer_push(text, &stream, p->ids.ids[i]);
        n_characters += count_characters(text->data + begin, text->size - begin);
    }
    if (!p->text)
        return;
    buffer_truncate(text, 0);
    buffer_append(text, json_string_value(p->text), json_string_length(p->text));
    int64_t n_added = (int64_t)n_characters - (int64_t)count_characters(text->data, text->size);
    for (size_t i = 0; n_added > 0 && i < json_array_size(offsets); i++) {
        json_t *offset = json_array_get(offsets, i);
        json_integer_set(offset, max_i64(json_integer_value(offset) - n_added, 0));
    }
}

/* The text since the mark, which it moves. `offsets` gets each new token's place in the whole text
 * of the choice, in characters. */
static json_t *take_text(struct choice_mark *mark, json_t *offsets, const struct choice_run *choice)
{
    const struct query *q = &choice->call->query;
    const struct continuation *said = &choice->said;
    struct buffer text = {0};
    if (mark->n_tokens == 0 && q->echoes)
        echo_prompt(&text, offsets, choice);
    size_t at = mark->n_bytes, offset = mark->n_characters + count_characters(text.data, text.size);
    for (int32_t i = max_i32(mark->n_tokens, choice->request.n_prompt);
         q->has_logprobs && i < choice->request.sequence.tokens.n; i++) {
        size_t begin = scored_at(choice, i)->text_begin;
        begin = begin < said->text.size ? begin : said->text.size;
        offset += count_characters(said->text.data + at, begin - at);
        at = begin;
        json_array_append_new(offsets, json_integer((json_int_t)offset));
    }
    buffer_append(&text, said->text.data + mark->n_bytes, said->n_settled - mark->n_bytes);
    *mark = (struct choice_mark){choice->request.sequence.tokens.n, said->n_settled,
                                 mark->n_characters + count_characters(text.data, text.size)};
    json_t *string = json_stringn(text.data, text.size);
    buffer_close(&text);
    return string;
}

/* The likeliest tokens, then the actual one. Of those that share a text, the first stays. */
static json_t *top_by_text(const struct tokenizer *tokenizer, int32_t id, const struct scores *s)
{
    json_t *top = json_object();
    for (int32_t i = 0; i <= s->n_top; i++) {
        json_t *text = spelling_text(tokenizer, i < s->n_top ? s->top_ids[i] : id);
        if (!json_object_get(top, json_string_value(text)))
            json_object_set_new(top, json_string_value(text),
                                json_real(i < s->n_top ? s->top_logprobs[i] : s->logprob));
        json_decref(text);
    }
    return top;
}

static json_t *completion_logprobs(const struct choice_run *choice, struct range positions,
                                   json_t *offsets)
{
    const struct tokenizer *tokenizer = choice->call->service->tokenizer;
    json_t *tokens = json_array(), *logprobs = json_array(), *tops = json_array();
    for (int32_t i = positions.begin; i < positions.end; i++) {
        int32_t id = choice->request.sequence.tokens.ids[i];
        const struct scores *s = i > 0 ? &scored_at(choice, i)->scores : NULL;
        json_array_append_new(tokens, spelling_text(tokenizer, id));
        json_array_append_new(logprobs, s ? json_real(s->logprob) : json_null());
        json_array_append_new(tops, s ? top_by_text(tokenizer, id, s) : json_null());
    }
    return json_pack("{s:o, s:o, s:o, s:O}", "tokens", tokens, "token_logprobs", logprobs,
                     "top_logprobs", tops, "text_offset", offsets);
}

static json_t *chat_token(const struct tokenizer *tokenizer, int32_t id, double logprob)
{
    return json_pack("{s:o, s:f, s:o}", "token", spelling_text(tokenizer, id), "logprob", logprob,
                     "bytes", spelling_bytes(tokenizer, id));
}

static json_t *chat_logprobs(const struct choice_run *choice, struct range positions)
{
    const struct tokenizer *tokenizer = choice->call->service->tokenizer;
    json_t *content = json_array();
    for (int32_t i = positions.begin; i < positions.end; i++) {
        const struct scores *s = &scored_at(choice, i)->scores;
        json_t *entry = chat_token(tokenizer, choice->request.sequence.tokens.ids[i], s->logprob);
        json_t *top = json_array();
        for (int32_t k = 0; k < s->n_top; k++)
            json_array_append_new(top, chat_token(tokenizer, s->top_ids[k], s->top_logprobs[k]));
        json_object_set_new(entry, "top_logprobs", top);
        json_array_append_new(content, entry);
    }
    return json_pack("{s:o}", "content", content);
}

static void add_ids(json_t *out, const struct request *r, int32_t n_sent)
{
    int32_t begin = max_i32(n_sent, r->n_prompt);
    if (n_sent == 0)
        json_object_set_new(out, "prompt_token_ids", json_from_ids(r->prompt, r->n_prompt));
    json_object_set_new(
        out, "token_ids",
        json_from_ids(r->sequence.tokens.ids + begin, r->sequence.tokens.n - begin));
}

/* What the choice has gained since the mark, which it moves. */
static json_t *describe(struct choice_mark *mark, const struct choice_run *choice, bool is_chunk)
{
    const struct query *q = &choice->call->query;
    const struct request *r = &choice->request;
    int32_t n_sent = mark->n_tokens;
    struct range positions = {max_i32(n_sent, choice->first_scored), r->sequence.tokens.n};
    json_t *offsets = json_array(), *text = take_text(mark, offsets, choice);
    json_t *logprobs = !q->has_logprobs         ? json_null()
                       : q->route == ROUTE_CHAT ? chat_logprobs(choice, positions)
                                                : completion_logprobs(choice, positions, offsets);
    json_decref(offsets);
    if (q->route == ROUTE_CHAT)
        text = json_pack("{s:s*, s:o}", "role", n_sent == 0 ? "assistant" : NULL, "content", text);
    const char *key = q->route != ROUTE_CHAT ? "text" : is_chunk ? "delta" : "message";
    const char *reason = r->finish == FINISH_STOP     ? "stop"
                         : r->finish == FINISH_LENGTH ? "length"
                                                      : NULL;
    json_t *out = json_pack("{s:i, s:o, s:o, s:s?}", "index", (int)(choice - choice->call->choices),
                            key, text, "logprobs", logprobs, "finish_reason", reason);
    if (q->shows_ids)
        add_ids(out, r, n_sent);
    return out;
}

/* `usage` may be NULL. */
static json_t *wrap(const struct query *q, bool is_chunk, json_t *choices, json_t *usage)
{
    const char *object = q->route != ROUTE_CHAT ? "text_completion"
                         : is_chunk             ? "chat.completion.chunk"
                                                : "chat.completion";
    return json_pack("{s:O, s:s, s:I, s:O, s:o, s:o*}", "id", q->id, "object", object, "created",
                     (json_int_t)q->created, "model", q->model, "choices", choices, "usage", usage);
}

/* What came from the cache is left out, so that a reply does not depend on other requests. */
static json_t *usage_of(const struct usage *u)
{
    return json_pack("{s:I, s:I, s:I}", "prompt_tokens", (json_int_t)u->n_prompt,
                     "completion_tokens", (json_int_t)u->n_generated, "total_tokens",
                     (json_int_t)u->n_prompt + u->n_generated);
}

json_t *reply_whole(const struct call *c)
{
    json_t *choices = json_array();
    for (int32_t i = 0; i < query_choices(&c->query); i++)
        json_array_append_new(choices, describe(&(struct choice_mark){0}, &c->choices[i], false));
    return wrap(&c->query, false, choices, usage_of(&c->usage));
}

json_t *reply_chunk(struct choice_run *choice)
{
    return wrap(&choice->call->query, true, json_pack("[o]", describe(&choice->sent, choice, true)),
                NULL);
}

json_t *reply_usage_chunk(const struct call *c)
{
    return wrap(&c->query, true, json_array(), usage_of(&c->usage));
}
