#include "serve/openai/reply.h"

#include "serve/openai/json_writer.h"
#include "serve/openai/message.h"

static size_t count_characters(const char *text, size_t n)
{
    size_t count = 0;
    for (size_t i = 0; i < n; i++)
        count += ((uint8_t)text[i] & 0xC0) != 0x80;
    return count;
}

/* Appends the prompt's text, and where each token starts in it. A string is echoed as it was given,
 * so the text of the tokens that were put around it does not count. */
static void echo_prompt(struct buffer *text, struct id_list *offsets,
                        const struct completion_choice *choice)
{
    const struct encoded_prompt *p = choice->prompt;
    struct detokenizer stream =
        detokenizer_start(choice->completion->service->tokenizer,
                          p->text || choice->completion->params.keeps_special);
    size_t n_characters = 0;
    for (int32_t i = 0; i < p->ids.n; i++) {
        size_t begin = text->size;
        id_list_push(offsets, (int32_t)n_characters);
        detokenizer_push(text, &stream, p->ids.ids[i]);
        n_characters += count_characters(text->data + begin, text->size - begin);
    }
    if (!p->text)
        return;
    const char *given = json_string_value(p->text), *found = NULL;
    size_t size = json_string_length(p->text);
    if (size < text->size && memcmp(text->data + text->size - size, given, size) != 0)
        found = memmem(text->data, text->size, given, size);
    int32_t n_given = (int32_t)count_characters(given, size);
    int32_t n_before = found ? (int32_t)count_characters(text->data, (size_t)(found - text->data))
                             : max_i32((int32_t)n_characters - n_given, 0);
    for (int32_t i = 0; i < offsets->n; i++)
        offsets->ids[i] = min_i32(max_i32(offsets->ids[i] - n_before, 0), n_given);
    buffer_truncate(text, 0);
    buffer_append(text, given, size);
}

/* Appends a completion's text since the mark, and moves the mark. With logprobs, `offsets`
 * gets each new token's place in the whole text, in characters. A token that starts inside what
 * may yet be a stop string has no place so far, and waits for a later chunk. */
static void take_text(struct buffer *text, struct id_list *offsets, struct choice_mark *mark,
                      const struct completion_choice *choice)
{
    const struct completion_params *params = &choice->completion->params;
    int32_t n_prompt = choice->prompt->ids.n;
    const struct continuation *output = &choice->output;
    if (mark->n_tokens == 0 && params->echoes)
        echo_prompt(text, offsets, choice);
    int32_t end = params->has_logprobs ? max_i32(mark->n_tokens, n_prompt) : choice->tokens.n;
    size_t at = mark->n_bytes,
           offset = mark->n_characters + count_characters(text->data, text->size);
    for (; end < choice->tokens.n; end++) {
        size_t begin = (size_t)choice->text_begins.ids[end - n_prompt];
        if (begin > output->n_settled && choice->finish == FINISH_NOT_YET)
            break;
        begin = begin < output->n_settled ? begin : output->n_settled;
        offset += count_characters(output->text.data + at, begin - at);
        at = begin;
        id_list_push(offsets, (int32_t)offset);
    }
    buffer_append(text, output->text.data + mark->n_bytes, output->n_settled - mark->n_bytes);
    *mark = (struct choice_mark){end, output->n_settled,
                                 mark->n_characters + count_characters(text->data, text->size)};
}

static void write_ids(struct buffer *out, const struct completion_choice *choice,
                      struct range positions)
{
    const struct id_list *prompt = &choice->prompt->ids;
    int32_t begin = max_i32(positions.begin, prompt->n);
    if (positions.begin == 0)
        write_integers(out, ",\"prompt_token_ids\":", prompt->ids, prompt->n);
    write_integers(out, ",\"token_ids\":", choice->tokens.ids + begin, positions.end - begin);
}

/* As in OpenAI's replies, a call that the request named ends with "stop". So does one that a stop
 * string has cut, which is not fit to run. */
static const char *finish_json(const struct completion_choice *choice)
{
    if (choice->finish != FINISH_STOP)
        return choice->finish == FINISH_LENGTH ? "\"length\"" : "null";
    const struct reply *reply = choice->parser ? reply_parser_reply(choice->parser) : NULL;
    bool chose_calls = reply && reply->n_calls > 0 && !reply->has_cut_call &&
                       !choice->completion->params.asked.names_function;
    return chose_calls ? "\"tool_calls\"" : "\"stop\"";
}

/* Writes what a choice has gained since the mark, and moves the mark. */
static void write_choice(struct buffer *out, struct choice_mark *mark,
                         const struct completion_choice *choice, bool is_chunk)
{
    const struct completion_params *params = &choice->completion->params;
    int32_t n_sent = mark->n_tokens;
    struct buffer text = {0};
    struct id_list offsets = {0};
    buffer_format(out, "{\"index\":%d", (int)(choice - choice->completion->choices));
    if (params->route == ROUTE_CHAT) {
        write_value(out, is_chunk ? ",\"delta\":" : ",\"message\":",
                    message_take_new(mark, choice, is_chunk));
    } else {
        take_text(&text, &offsets, mark, choice);
        write_value(out, ",\"text\":", json_stringn(text.data, text.size));
    }

    struct range scored = {max_i32(n_sent, choice->scores.positions.begin), mark->n_tokens};
    buffer_format(out, ",\"logprobs\":%s", params->has_logprobs ? "" : "null");
    if (params->has_logprobs && params->route == ROUTE_CHAT)
        logprobs_write_chat(out, &choice->scores, scored);
    else if (params->has_logprobs)
        logprobs_write_completion(out, &choice->scores, scored, offsets.ids);

    buffer_format(out, ",\"finish_reason\":%s", finish_json(choice));
    if (params->shows_ids)
        write_ids(out, choice, (struct range){n_sent, mark->n_tokens});
    buffer_append(out, "}", 1);
    id_list_close(&offsets);
    buffer_close(&text);
}

/* Writes a reply or a chunk up to the opening of its list of choices. */
static void write_head(struct buffer *out, const struct completion *c, bool is_chunk)
{
    const struct completion_params *params = &c->params;
    const char *model = c->service->model_name;
    write_value(out, "{\"id\":", json_incref(params->id));
    buffer_format(out, ",\"object\":\"%s\",\"created\":%lld",
                  params->route != ROUTE_CHAT ? "text_completion"
                  : is_chunk                  ? "chat.completion.chunk"
                                              : "chat.completion",
                  (long long)params->created);
    write_value(out, ",\"model\":", json_text(model, strlen(model)));
    buffer_format(out, ",\"choices\":[");
}

/* The usage leaves out the count of cached tokens, so that no reply depends on other requests. */
static void write_usage_tail(struct buffer *out, const struct completion *c)
{
    const struct usage *u = &c->usage;
    bool may_reason =
        c->params.route == ROUTE_CHAT && reply_syntax_names(c->service->syntax).reasoning;
    write_value(out, "],\"usage\":",
                json_pack("{s:I, s:I, s:I, s:o*}", "prompt_tokens", (json_int_t)u->n_prompt,
                          "completion_tokens", (json_int_t)u->n_generated, "total_tokens",
                          (json_int_t)u->n_prompt + u->n_generated, "completion_tokens_details",
                          may_reason
                              ? json_pack("{s:I}", "reasoning_tokens", (json_int_t)u->n_reasoning)
                              : NULL));
    buffer_append(out, "}", 1);
}

void reply_write_whole(struct buffer *out, const struct completion *c)
{
    write_head(out, c, false);
    for (int32_t i = 0; i < params_count_choices(&c->params); i++) {
        buffer_append(out, ",", i > 0);
        write_choice(out, &(struct choice_mark){0}, &c->choices[i], false);
    }
    write_usage_tail(out, c);
}

void reply_write_chunk(struct buffer *out, struct completion_choice *choice)
{
    write_head(out, choice->completion, true);
    write_choice(out, &choice->sent, choice, true);
    buffer_append(out, "]}", 2);
}

void reply_write_usage_chunk(struct buffer *out, const struct completion *c)
{
    write_head(out, c, true);
    write_usage_tail(out, c);
}
