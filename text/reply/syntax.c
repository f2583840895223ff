/* Finds a model's rows, by having its template write a known reply and parsing that back. */
#include "text/reply/syntax.h"

#include <stdlib.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/range.h"
#include "text/reply/parser.h"
#include "text/reply/table.h"
#include "text/tokenizer/pipeline.h"

/* Some tokenizers have added tokens for white space, which is no marker. */
static void find_tokens(struct reply_syntax *s, const char *pattern, enum added_pass pass)
{
    const struct added_tokens *added = &s->tokenizer->added;
    struct added_scan scan = {.text = {pattern, strlen(pattern)}, .pass = pass};
    for (added_tokens_next(&scan, added); scan.id >= 0; added_tokens_next(&scan, added)) {
        const struct added_token *token = added->tokens;
        while (token->id != scan.id)
            token++;
        struct span content = token->content;
        if (content.size > 2 && !is_blank(*content.data) && !id_list_has(&s->marker_ids, scan.id) &&
            s->marker_ids.n < COUNT_OF(s->spellings)) {
            s->spellings[s->marker_ids.n] = content;
            id_list_push(&s->marker_ids, scan.id);
        }
    }
}

bool syntax_mark(struct buffer *text, const struct reply_syntax *syntax, int32_t id)
{
    for (int32_t i = 0; i < syntax->marker_ids.n; i++)
        if (syntax->marker_ids.ids[i] == id) {
            buffer_format(text, MARK "%c", 0x80 + i);
            return true;
        }
    return false;
}

static char *mark_pattern(struct reply_syntax *s, const char *pattern)
{
    find_tokens(s, pattern, ADDED_RAW);
    find_tokens(s, pattern, ADDED_NORMALIZED);
    struct buffer marked = {0};
    for (struct span rest = {pattern, strlen(pattern)}; rest.size > 0;) {
        int32_t id = -1;
        size_t n = 1;
        for (int32_t i = 0; i < s->marker_ids.n; i++)
            if (s->spellings[i].size > n && span_starts_with(rest, s->spellings[i])) {
                id = s->marker_ids.ids[i];
                n = s->spellings[i].size;
            }
        if (!syntax_mark(&marked, s, id))
            buffer_append(&marked, rest.data, 1);
        rest = span_part(rest, n, rest.size);
    }
    return marked.data;
}

struct reply_syntax *syntax_of_rows(const struct tokenizer *tokenizer, const struct row *calls,
                                    const struct row *reasoning)
{
    struct reply_syntax *s = memory_zeroed(1, sizeof *s);
    *s = (struct reply_syntax){
        tokenizer, {calls ? calls->names[0] : NULL, reasoning ? reasoning->names[0] : NULL}, calls};
    for (int slot = 0; slot < N_SLOTS; slot++) {
        const struct row *row = slot < THINK_OPEN ? calls : reasoning;
        if (row && row->patterns[slot])
            s->patterns[slot] = mark_pattern(s, row->patterns[slot]);
    }
    return s;
}

void reply_syntax_close(struct reply_syntax *syntax)
{
    if (!syntax)
        return;
    for (int slot = 0; slot < N_SLOTS; slot++)
        free(syntax->patterns[slot]);
    id_list_close(&syntax->marker_ids);
    free(syntax);
}

#define ARGUMENTS "{\"place\": \"Oslo\", \"span\": [3]}"
static const char FUNCTIONS[] =
    "{\"probe\": {\"name\": \"probe\", \"description\": \"Looks.\", \"parameters\": {\"type\": "
    "\"object\", \"required\": [\"place\"], \"properties\": {\"place\": {\"type\": \"string\", "
    "\"description\": \"Where.\"}, \"span\": {\"type\": \"array\", \"description\": \"When.\", "
    "\"items\": {\"type\": \"integer\"}}}}}}";

struct samples {
    const struct chat *chat;
    struct tokenizer *tokenizer;
    json_t *functions;
    struct id_list answer, call;
    int32_t n_shared; /* the ids that open both */
};

/* Takes over the assistant's message. A template that refuses it leaves `ids` empty. */
static void render(struct id_list *ids, const struct samples *s, json_t *message)
{
    json_t *body =
        json_pack("{s:[{s:s, s:s}, o], s:b, s:[{s:s, s:O}]}", "messages", "role", "user", "content",
                  "Ask", message, "add_generation_prompt", false, "tools", "type", "function",
                  "function", json_object_get(s->functions, "probe"));
    struct error refusal;
    if (!chat_encode(ids, NULL, s->chat, s->tokenizer, body, 0, &refusal) &&
        json_object_del(body, "tools") == 0 &&
        !chat_encode(ids, NULL, s->chat, s->tokenizer, body, 0, &refusal))
        ids->n = 0;
    json_decref(body);
}

static void render_samples(struct samples *s)
{
    s->functions = json_loads(FUNCTIONS, 0, NULL);
    render(&s->answer, s, json_pack("{s:s, s:s}", "role", "assistant", "content", "Answer"));
    render(&s->call, s,
           json_pack("{s:s, s:[{s:s, s:s, s:{s:s, s:s}}]}", "role", "assistant", "tool_calls", "id",
                     "call00001", "type", "function", "function", "name", "probe", "arguments",
                     ARGUMENTS));
    while (s->n_shared < min_i32(s->answer.n, s->call.n) &&
           s->answer.ids[s->n_shared] == s->call.ids[s->n_shared])
        s->n_shared++;
}

/* The sample of a call may differ from that of an answer only part of the way into its first
 * marker. But a call with no marker must start at once, or it has one that we do not know. */
static bool parses_back(const struct samples *s, const struct row *row)
{
    struct reply_syntax *syntax = syntax_of_rows(s->tokenizer, row, NULL);
    int32_t first = row->bare_key ? s->n_shared : max_i32(0, s->n_shared - 32);
    struct id_list prompt = {0};
    struct turn turn = {syntax, &prompt, NO_THINKING_BUDGET, s->functions, true, true};
    struct stop_set no_stops = {0};
    struct continuation output;
    continuation_open(&output, NULL, s->tokenizer, true, &prompt, &no_stops);
    struct reply_parser *parser = reply_parser_open(&turn, &output);
    const struct reply *reply = reply_parser_reply(parser);
    for (int32_t i = first; i < s->call.n && !reply->is_complete; i++) {
        continuation_push(&output, s->call.ids[i], i + 1 == s->call.n);
        reply_parser_push(parser, s->call.ids[i], i + 1 == s->call.n);
    }
    bool is_call =
        reply->is_complete &&
        (!row->bare_key || (reply->n_parts == 1 && strstr(output.text.data, row->bare_key)));
    json_t *got = is_call ? json_loads(reply->parts[reply->n_parts - 1].text.data, 0, NULL) : NULL;
    json_t *want = json_loads(ARGUMENTS, 0, NULL);
    bool fits = json_equal(got, want);
    json_decref(got);
    json_decref(want);
    reply_parser_close(parser);
    continuation_close(&output);
    reply_syntax_close(syntax);
    return fits;
}

/* Many templates never write reasoning back: they only open it, or cut it out of earlier turns. So
 * the sign is that the template spells a marker. The end of a message is not one of those. */
static bool spells_reasoning(const struct samples *s, const struct row *row)
{
    const char *source = json_string_value(chat_source(s->chat));
    return strstr(source, row->patterns[THINK_OPEN]) ||
           (!row->patterns[MESSAGE_START] && strstr(source, row->patterns[THINK_CLOSE]));
}

static const char *own_name(const struct row *row, const char *name)
{
    for (const char *const *own = row->names; *own; own++)
        if (strcmp(*own, name) == 0)
            return *own;
    return NULL;
}

/* The first row that has the name, if one is given, and fits. Failing that, the first with it. */
static const struct row *find_row(const struct row *rows, const char *name, const struct samples *s,
                                  bool (*fits)(const struct samples *s, const struct row *row))
{
    const struct row *named = NULL;
    for (const struct row *row = rows; row->names[0]; row++) {
        if (name && !own_name(row, name))
            continue;
        if (fits(s, row))
            return row;
        named = named || !name ? named : row;
    }
    return named;
}

static bool check_name(const struct row *rows, const char *name, const char *flag,
                       struct error *err)
{
    struct buffer known = {0};
    bool is_known = !name || strcmp(name, "none") == 0;
    for (const struct row *row = rows; row->names[0] && !is_known; row++) {
        is_known = own_name(row, name);
        for (int i = 0; row->names[i] && !(row > rows && own_name(row - 1, row->names[i])); i++)
            buffer_format(&known, "%s, ", row->names[i]);
    }
    bool ok = is_known || error_input(err, "%s is \"%.100s\", but must be one of %sor none", flag,
                                      name, known.data);
    buffer_close(&known);
    return ok;
}

bool reply_syntax_open(struct reply_syntax **out, const struct chat *chat,
                       struct tokenizer *tokenizer, struct parser_names given, struct error *err)
{
    *out = NULL;
    if (!check_name(call_rows, given.tool_calls, "--tool-call-parser", err) ||
        !check_name(reasoning_rows, given.reasoning, "--reasoning-parser", err))
        return false;
    struct samples s = {chat, tokenizer};
    render_samples(&s);
    const struct row *calls = find_row(call_rows, given.tool_calls, &s, parses_back);
    const struct row *reasoning = find_row(reasoning_rows, given.reasoning, &s, spells_reasoning);
    *out = syntax_of_rows(tokenizer, calls, reasoning);
    if (calls && given.tool_calls)
        (*out)->names.tool_calls = own_name(calls, given.tool_calls);
    if (reasoning && given.reasoning)
        (*out)->names.reasoning = own_name(reasoning, given.reasoning);
    json_decref(s.functions);
    id_list_close(&s.answer);
    id_list_close(&s.call);
    return true;
}

struct parser_names reply_syntax_names(const struct reply_syntax *syntax)
{
    return syntax->names;
}

const struct id_list *reply_syntax_marker_ids(const struct reply_syntax *syntax)
{
    return &syntax->marker_ids;
}

void reply_syntax_stop_ids(struct id_list *ids, const struct reply_syntax *syntax)
{
    const char *token = syntax && syntax->calls ? syntax->calls->hand_over : NULL;
    if (!token)
        return;
    int32_t id = added_tokens_find(&syntax->tokenizer->added, (struct span){token, strlen(token)});
    if (id >= 0 && !id_list_has(ids, id))
        id_list_push(ids, id);
}

bool reply_syntax_needs_special(const struct reply_syntax *syntax)
{
    for (const char *at = syntax->patterns[THINK_CLOSE]; at && (at = strchr(at, *MARK)); at += 2)
        if (decoder_kind(&syntax->tokenizer->decoder, syntax->marker_ids.ids[mark_index(at)]) ==
            TOKEN_SPECIAL)
            return true;
    return false;
}
