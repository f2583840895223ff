#include "serve/openai/message.h"

#include "base/json.h"
#include "text/tokenizer/span.h"

/* Clients join a call's pieces by their index, so its id and name are sent only once. */
static json_t *call_piece(const struct completion_choice *choice, int32_t index, const char *name,
                          struct span arguments, bool is_chunk)
{
    struct call_id id = name ? choice_call_id(choice, index) : (struct call_id){""};
    return json_pack("{s:o*, s:s*, s:s*, s:{s:s*, s:o}}", "index",
                     is_chunk ? json_integer(index) : NULL, "id", name ? id.text : NULL, "type",
                     name ? "function" : NULL, "function", "name", name, "arguments",
                     json_text(arguments.data, arguments.size));
}

/* With tools, as in OpenAI's replies, a message that only calls has no content. vLLM's clients read
 * "reasoning", and SGLang's read "reasoning_content". */
json_t *message_take_new(struct choice_mark *mark, const struct completion_choice *choice,
                         bool is_chunk)
{
    const struct completion_params *params = &choice->completion->params;
    const struct reply *reply = reply_parser_reply(choice->parser);
    struct buffer content = {0}, reasoning = {0};
    json_t *calls = json_array();
    for (int32_t i = max_i32(mark->n_parts - 1, 0); i < reply->n_parts; i++) {
        const struct reply_part *part = &reply->parts[i];
        bool is_new = i == mark->n_parts;
        struct span text =
            span_part(span_of(&part->text), is_new ? 0 : mark->n_part_bytes, part->text.size);
        mark->n_calls += is_new && part->kind == PART_CALL;
        if (part->kind != PART_CALL)
            span_append(part->kind == PART_TEXT ? &content : &reasoning, text);
        else if (is_new || text.size > 0)
            json_array_append_new(calls, call_piece(choice, mark->n_calls - 1,
                                                    is_new ? part->name : NULL, text, is_chunk));
        mark->n_parts = i + 1;
        mark->n_part_bytes = part->text.size;
    }
    bool may_only_call =
        reply->n_calls > 0 || (params->asked.turn.functions && choice->finish == FINISH_NOT_YET);
    json_t *thought = reasoning.size > 0 && !params->hides_reasoning
                          ? json_text(reasoning.data, reasoning.size)
                          : NULL;
    json_t *message = json_pack(
        "{s:s*, s:o, s:O*, s:o*, s:O*}", "role", mark->n_tokens == 0 ? "assistant" : NULL,
        "content",
        content.size == 0 && may_only_call ? json_null() : json_text(content.data, content.size),
        "reasoning", thought, "reasoning_content", thought, "tool_calls",
        json_array_size(calls) > 0 ? calls : NULL);
    mark->n_tokens = choice->tokens.n;
    json_decref(calls);
    buffer_close(&content);
    buffer_close(&reasoning);
    return message;
}
