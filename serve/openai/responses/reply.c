#include "serve/openai/responses/reply.h"

#include <inttypes.h>

#include "base/random.h"
#include "serve/openai/json_writer.h"
#include "serve/openai/responses/tools.h"

enum { ID_TOKENS = 256 };

/* clang-format off */
static const struct {
    const char *item, *id_prefix, *text; /* `text` names the item's content, and its events */
} names[] = {
    [PART_REASONING] = {"reasoning", "rs", "reasoning_text"},
    [PART_TEXT] = {"message", "msg", "output_text"},
    [PART_CALL] = {"function_call", "fc", "function_call_arguments"}};
/* clang-format on */

/* A part of the reply as an output item. */
struct item {
    const struct completion_choice *choice;
    const struct reply_part *part;
    int32_t part_index, output_index, call_index;
    bool is_last; /* of the parts so far */
};

static const struct reply *reply_of(const struct completion_choice *choice)
{
    return reply_parser_reply(choice->parser);
}

static bool is_shown(const struct completion_choice *choice, int32_t part_index)
{
    return reply_of(choice)->parts[part_index].kind != PART_REASONING ||
           !choice->completion->params.hides_reasoning;
}

static struct item item_at(const struct completion_choice *choice, int32_t part_index,
                           int32_t output_index, int32_t call_index)
{
    const struct reply *reply = reply_of(choice);
    return (struct item){choice,     &reply->parts[part_index],       part_index, output_index,
                         call_index, part_index == reply->n_parts - 1};
}

/* Every event has its item's id, so the id comes from only the seed and the prompt's length and
 * end. The length alone keeps it apart from those of earlier turns. */
static void write_id(struct buffer *out, const char *lead, struct item item)
{
    const struct sampling *sampling = &item.choice->completion->params.sampling;
    const struct id_list *prompt = &item.choice->prompt->ids;
    uint64_t bits =
        random_bits(sampling->temperature > 0 ? sampling->seed : 0, (uint64_t)prompt->n);
    for (int32_t i = max_i32(prompt->n - ID_TOKENS, 0); i < prompt->n; i++)
        bits = random_bits(bits, (uint64_t)prompt->ids[i]);
    buffer_format(out, "%s\"%s_%016" PRIx64 "\"", lead, names[item.part->kind].id_prefix,
                  random_bits(bits, (uint64_t)item.part_index));
}

static void write_text(struct buffer *out, const char *lead, struct item item, size_t begin)
{
    const struct buffer *text = &item.part->text;
    write_value(out, lead,
                begin < text->size ? json_stringn(text->data + begin, text->size - begin)
                                   : json_string(""));
}

/* The position of a message's first token, or `earliest` if that is later. A request with logprobs
 * has no calls, so its message is the end of the output. Tokens that give no text, such as the
 * first bytes of a character, belong to the message unless they are markers. */
static int32_t find_first_token(struct item item, int32_t earliest)
{
    const struct completion_choice *choice = item.choice;
    const struct id_list *markers = reply_syntax_marker_ids(choice->completion->service->syntax);
    int32_t n_prompt = choice->prompt->ids.n, first = choice->tokens.n;
    size_t at = choice->output.n_settled - item.part->text.size, end = choice->output.text.size;
    for (; first > max_i32(earliest, n_prompt); first--) {
        size_t begin = (size_t)choice->text_begins.ids[first - 1 - n_prompt];
        if (end <= at && (begin < at || id_list_has(markers, choice->tokens.ids[first - 1])))
            break;
        end = begin;
    }
    return first;
}

static void write_logprobs(struct buffer *out, struct item item, int32_t earliest)
{
    const struct completion_choice *choice = item.choice;
    if (item.part->kind != PART_TEXT)
        return;
    buffer_format(out, ",\"logprobs\":");
    if (!choice->completion->params.has_logprobs || !item.is_last) {
        buffer_format(out, "[]");
        return;
    }
    struct range positions = {find_first_token(item, earliest), choice->tokens.n};
    struct buffer object = {0};
    logprobs_write_chat(&object, &choice->scores, positions);
    const char *list = strchr(object.data, '[');
    buffer_append(out, list, (size_t)(strrchr(list, ']') + 1 - list));
    buffer_close(&object);
}

static void write_content(struct buffer *out, struct item item, bool is_done)
{
    buffer_format(out, "{\"type\":\"%s\"%s", names[item.part->kind].text,
                  item.part->kind == PART_TEXT ? ",\"annotations\":[]" : "");
    write_text(out, ",\"text\":", item, is_done ? 0 : SIZE_MAX);
    write_logprobs(out, item, is_done ? 0 : INT32_MAX);
    buffer_append(out, "}", 1);
}

/* Appends the members of an object, each after a comma. */
static void write_members(struct buffer *out, json_t *object)
{
    buffer_append(out, ",", 1);
    json_format(out, object, JSON_COMPACT | JSON_EMBED);
}

/* An item that is not done is written as it begins, with no text. */
static void write_item(struct buffer *out, struct item item, bool is_done)
{
    enum part_kind kind = item.part->kind;
    bool is_cut = item.is_last &&
                  (item.choice->finish == FINISH_LENGTH || reply_of(item.choice)->has_cut_call);
    write_id(out, "{\"id\":", item);
    buffer_format(out, ",\"type\":\"%s\",\"status\":\"%s\"", names[kind].item,
                  !is_done ? "in_progress"
                  : is_cut ? "incomplete"
                           : "completed");
    if (kind == PART_CALL) {
        json_t *name =
            responses_split_name(item.choice->completion->params.echoed, item.part->name);
        write_members(out, name);
        json_decref(name);
        buffer_format(out, ",\"call_id\":\"%s\"",
                      choice_call_id(item.choice, item.call_index).text);
        write_text(out, ",\"arguments\":", item, is_done ? 0 : SIZE_MAX);
    } else {
        buffer_format(out, ",%s,\"content\":[",
                      kind == PART_TEXT ? "\"role\":\"assistant\"" : "\"summary\":[]");
        if (is_done)
            write_content(out, item, true);
        buffer_append(out, "]", 1);
    }
    buffer_append(out, "}", 1);
}

/* No cached token is counted, so that no reply depends on other requests. */
static json_t *usage_of(const struct completion_choice *choice)
{
    int32_t n_input = choice->prompt->ids.n;
    return json_pack("{s:i, s:{s:i, s:i}, s:i, s:{s:i}, s:i}", "input_tokens", n_input,
                     "input_tokens_details", "cached_tokens", 0, "cache_write_tokens", 0,
                     "output_tokens", choice->tokens.n - n_input, "output_tokens_details",
                     "reasoning_tokens", reply_of(choice)->n_reasoning_tokens, "total_tokens",
                     choice->tokens.n);
}

static const char *status_of(enum finish_reason finish)
{
    return finish == FINISH_NOT_YET  ? "in_progress"
           : finish == FINISH_LENGTH ? "incomplete"
                                     : "completed";
}

/* With FINISH_NOT_YET, the response is written as it begins, with no output. */
static void write_response(struct buffer *out, const struct completion_choice *choice,
                           enum finish_reason finish)
{
    const struct completion_params *params = &choice->completion->params;
    const char *model = choice->completion->service->model_name;
    write_value(out, "{\"id\":", json_incref(params->id));
    buffer_format(out, ",\"object\":\"response\",\"created_at\":%lld,\"status\":\"%s\"",
                  (long long)params->created, status_of(finish));
    write_value(out, ",\"model\":", json_text(model, strlen(model)));
    buffer_format(out, ",\"error\":null,\"incomplete_details\":%s,\"output\":[",
                  finish == FINISH_LENGTH ? "{\"reason\":\"max_output_tokens\"}" : "null");
    int32_t n_parts = finish == FINISH_NOT_YET ? 0 : reply_of(choice)->n_parts;
    for (int32_t i = 0, n_items = 0, n_calls = 0; i < n_parts; i++) {
        if (!is_shown(choice, i))
            continue;
        buffer_append(out, ",", n_items > 0);
        write_item(out, item_at(choice, i, n_items++, n_calls), true);
        n_calls += reply_of(choice)->parts[i].kind == PART_CALL;
    }
    write_value(out, "],\"usage\":", finish == FINISH_NOT_YET ? json_null() : usage_of(choice));
    write_members(out, params->echoed);
    buffer_append(out, "}", 1);
}

void responses_write_whole(struct buffer *out, const struct completion *c)
{
    write_response(out, c->choices, c->choices->finish);
}

static void send_event(struct completion_choice *choice, struct buffer event)
{
    buffer_format(&event, ",\"sequence_number\":%d}", choice->sent.n_events++);
    choice->completion->on_event(choice->completion, event);
}

static void send_response(struct completion_choice *choice, const char *name,
                          enum finish_reason finish)
{
    struct buffer event = {0};
    buffer_format(&event, "{\"type\":\"response.%s\",\"response\":", name);
    write_response(&event, choice, finish);
    send_event(choice, event);
}

static void send_item(struct completion_choice *choice, struct item item, bool is_done)
{
    struct buffer event = {0};
    buffer_format(&event, "{\"type\":\"response.output_item.%s\",\"output_index\":%d,\"item\":",
                  is_done ? "done" : "added", item.output_index);
    write_item(&event, item, is_done);
    send_event(choice, event);
}

/* Begins an event about what is inside an item. */
static struct buffer begin_event(struct item item, const char *subject, const char *step)
{
    struct buffer event = {0};
    buffer_format(&event, "{\"type\":\"response.%s.%s\",\"output_index\":%d%s", subject, step,
                  item.output_index, item.part->kind == PART_CALL ? "" : ",\"content_index\":0");
    write_id(&event, ",\"item_id\":", item);
    return event;
}

static void send_content(struct completion_choice *choice, struct item item, bool is_done)
{
    if (item.part->kind == PART_CALL)
        return;
    struct buffer event = begin_event(item, "content_part", is_done ? "done" : "added");
    buffer_format(&event, ",\"part\":");
    write_content(&event, item, is_done);
    send_event(choice, event);
}

static void send_delta(struct completion_choice *choice, struct item item)
{
    struct choice_mark *sent = &choice->sent;
    bool has_logprobs = item.part->kind == PART_TEXT && choice->completion->params.has_logprobs;
    if (sent->n_part_bytes == item.part->text.size && !has_logprobs)
        return;
    struct buffer event = begin_event(item, names[item.part->kind].text, "delta");
    write_text(&event, ",\"delta\":", item, sent->n_part_bytes);
    write_logprobs(&event, item, sent->n_tokens);
    send_event(choice, event);
    sent->n_part_bytes = item.part->text.size;
    if (has_logprobs)
        sent->n_tokens = choice->tokens.n;
}

static void send_end(struct completion_choice *choice, struct item item)
{
    bool is_call = item.part->kind == PART_CALL;
    struct buffer event = begin_event(item, names[item.part->kind].text, "done");
    write_text(&event, is_call ? ",\"arguments\":" : ",\"text\":", item, 0);
    write_logprobs(&event, item, 0);
    send_event(choice, event);
    send_content(choice, item, true);
    send_item(choice, item, true);
}

static int32_t count_items_before(const struct completion_choice *choice, int32_t part_index)
{
    int32_t n = part_index;
    for (int32_t i = 0; choice->completion->params.hides_reasoning && i < part_index; i++)
        n -= !is_shown(choice, i);
    return n;
}

void responses_send_events(struct completion_choice *choice)
{
    struct choice_mark *sent = &choice->sent;
    const struct reply *reply = reply_of(choice);
    if (sent->n_events == 0) {
        send_response(choice, "created", FINISH_NOT_YET);
        send_response(choice, "in_progress", FINISH_NOT_YET);
    }
    for (int32_t i = max_i32(sent->n_parts - 1, 0); i < reply->n_parts; i++) {
        bool is_new = i == sent->n_parts;
        if (is_new) {
            sent->n_parts++;
            sent->n_calls += reply->parts[i].kind == PART_CALL;
            sent->n_part_bytes = 0;
        }
        if (!is_shown(choice, i))
            continue;
        struct item item = item_at(choice, i, count_items_before(choice, i), sent->n_calls - 1);
        if (is_new) {
            send_item(choice, item, false);
            send_content(choice, item, false);
        }
        send_delta(choice, item);
        if (!item.is_last || choice->finish != FINISH_NOT_YET)
            send_end(choice, item);
    }
    if (choice->finish != FINISH_NOT_YET)
        send_response(choice, status_of(choice->finish), choice->finish);
}
