/* The parser copies the settled output into a marked text, and moves through that once. It never
 * goes back: a call that fails becomes text up to its fault. Each decision waits until more text
 * could not change it, so the reply does not depend on where tokens end. */
#include "text/reply/parser.h"

#include <stdlib.h>

#include "base/memory.h"
#include "text/reply/arguments.h"
#include "text/reply/turn_plan.h"
#include "text/tokenizer/pipeline.h"

enum state { AT_START, REASONING, AFTER_CLOSE, TEXT, ARGUMENTS, TAIL, AFTER_CALL };

/* A token's bytes in the continuation's text. A marker that the text leaves out has none. */
struct token {
    size_t begin, end;
    int32_t marker_id; /* or -1 */
};

struct reply_parser {
    const struct turn *turn;
    char *const *patterns;
    struct turn_plan plan;
    const struct continuation *output;
    struct buffer waiting; /* of struct token, from `n_taken` on */
    size_t n_taken, n_seen_bytes, n_copied_bytes;

    struct buffer marked;
    struct cursor c;
    size_t n_done; /* the marked bytes that have been given out or dropped */
    enum state state;
    bool may_call;
    bool drops_blanks; /* those that would start a part */
    bool is_streaming; /* a call's arguments, since the grammar vouches for them */
    struct arguments arguments;
    struct reply reply;
};

struct reply_parser *reply_parser_open(const struct turn *turn, const struct continuation *output)
{
    static const enum state states[] = {
        [MAY_REASON] = AT_START, [IN_REASONING] = REASONING, [IN_ANSWER] = TEXT};
    struct reply_parser *p = memory_zeroed(1, sizeof *p);
    *p = (struct reply_parser){turn, turn->syntax->patterns, turn_plan(turn), output};
    p->state = states[p->plan.start];
    p->drops_blanks = p->state == REASONING && !turn->is_continued;
    p->may_call = p->plan.has_calls;

    /* An answer in a format may start as a call with no marker does. */
    bool is_unclear =
        p->may_call && turn->syntax->calls->bare_key && turn->format && !turn->needs_call;
    p->is_streaming = p->plan.has_grammar && !is_unclear;
    p->c = (struct cursor){
        .is_loose = !p->is_streaming, .is_line_start = true, .functions = turn->functions};
    return p;
}

void reply_parser_close(struct reply_parser *parser)
{
    if (!parser)
        return;
    for (int32_t i = 0; i < parser->reply.n_parts; i++)
        buffer_close(&parser->reply.parts[i].text);
    free(parser->reply.parts);
    arguments_close(&parser->arguments);
    buffer_close(&parser->waiting);
    buffer_close(&parser->marked);
    free(parser);
}

const struct reply *reply_parser_reply(const struct reply_parser *parser)
{
    return &parser->reply;
}

static struct reply_part *last_part(const struct reply *reply)
{
    return &reply->parts[reply->n_parts - 1];
}

static void add_part(struct reply *reply, enum part_kind kind, const char *name)
{
    size_t n = (size_t)reply->n_parts++;
    if ((n & (n - 1)) == 0)
        reply->parts = memory_resize(reply->parts, 2 * n + 1, sizeof *reply->parts);
    reply->parts[n] = (struct reply_part){kind, name};
    buffer_append(&reply->parts[n].text, "", 0);
    reply->n_calls += kind == PART_CALL;
}

static bool is_left_out(const struct reply_parser *p, int32_t id)
{
    return !p->output->stream.keep_special &&
           decoder_kind(&p->turn->syntax->tokenizer->decoder, id) == TOKEN_SPECIAL;
}

/* Gives out the text up to the cursor, as the continuation has it. */
static void give(struct reply_parser *p, enum part_kind kind)
{
    const struct reply_syntax *syntax = p->turn->syntax;
    for (; p->n_done < p->c.at; p->n_done = span_after(p->c.text, p->n_done)) {
        struct span text = span_part(p->c.text, p->n_done, span_after(p->c.text, p->n_done));
        if (*text.data == *MARK) {
            if (is_left_out(p, syntax->marker_ids.ids[mark_index(text.data)]))
                continue;
            text = syntax->spellings[mark_index(text.data)];
        }
        bool is_new = p->reply.n_parts == 0 || last_part(&p->reply)->kind != kind;
        if (is_new && p->drops_blanks && is_blank(*text.data))
            continue;
        if (is_new)
            add_part(&p->reply, kind, NULL);
        span_append(&last_part(&p->reply)->text, text);
    }
}

/* Drops the markup up to the cursor. Like each function for a state, says whether to go on. */
static bool enter(struct reply_parser *p, enum state state, bool drops_blanks)
{
    p->state = state;
    p->n_done = p->c.at;
    p->drops_blanks = drops_blanks;
    p->c.is_line_start = true;
    return true;
}

/* `before`, which may be NULL, is the pattern that leads to the head. */
static enum match begin_call(struct reply_parser *p, const char *before)
{
    struct cursor c = p->c;
    c.name = NULL;
    enum match found = before ? pattern_take(&c, before) : MATCH_YES;
    if (found == MATCH_YES && before)
        found = pattern_take(&c, GAP);
    if (found == MATCH_YES && (found = pattern_take(&c, p->patterns[CALL_HEAD])) == MATCH_NO)
        found = pattern_take(&c, p->patterns[CALL_OTHER_HEAD]);
    if (found != MATCH_YES)
        return found;
    p->c = c;
    p->state = ARGUMENTS;
    const json_t *function = json_object_get(p->turn->functions, c.name);
    arguments_open(&p->arguments, p->turn->syntax, json_object_get(function, "parameters"));
    if (p->is_streaming)
        add_part(&p->reply, PART_CALL, c.name);
    return MATCH_YES;
}

/* Whether the turn has ended where the pattern could have gone on. */
static bool is_cut_off(const struct reply_parser *p, const char *pattern)
{
    struct cursor c = p->c;
    c.is_last = false;
    return p->c.is_last && pattern_take(&c, pattern) == MATCH_MORE;
}

static bool read_start(struct reply_parser *p)
{
    const char *header = p->patterns[ANSWER_HEADER];
    struct cursor c = p->c;
    if (pattern_take(&c, GAP) == MATCH_MORE)
        return false;
    enum state next = REASONING;
    enum match found = pattern_take(&c, p->patterns[THINK_OPEN]);
    if (found == MATCH_NO) {
        found = pattern_take(&c, header ? header : p->patterns[THINK_CLOSE]);
        next = header ? TEXT : AFTER_CLOSE;
    }
    if (found == MATCH_YES) {
        p->c = c;
        return enter(p, next, next == REASONING);
    }
    if (found == MATCH_MORE ||
        (header && (is_cut_off(p, header) || is_cut_off(p, p->patterns[THINK_OPEN]))))
        return false;
    p->state = TEXT;
    return true;
}

/* White space waits for what follows it. */
static bool read_reasoning(struct reply_parser *p)
{
    enum match closes = pattern_take(&p->c, p->patterns[THINK_CLOSE]);
    if (closes == MATCH_YES)
        return enter(p, AFTER_CLOSE, false);
    if (closes == MATCH_MORE || p->c.at == p->c.text.size)
        return false;
    if (!is_blank(*cursor_step(&p->c).data))
        give(p, PART_REASONING);
    return true;
}

static bool read_after_close(struct reply_parser *p)
{
    const char *start = p->patterns[MESSAGE_START];
    if (start)
        return pattern_take(&p->c, start) != MATCH_MORE && !is_cut_off(p, start) &&
               enter(p, AT_START, false);
    if (!p->plan.has_exact_separator)
        return enter(p, TEXT, true);
    return pattern_take(&p->c, p->patterns[THINK_SEPARATOR]) != MATCH_MORE && enter(p, TEXT, false);
}

static bool read_text(struct reply_parser *p)
{
    bool may_close = p->patterns[MESSAGE_START] && !p->turn->format;
    if (p->c.at == p->c.text.size) {
        if (p->c.is_last || !p->may_call)
            give(p, PART_TEXT);
        return false;
    }
    enum match found = p->may_call ? begin_call(p, p->patterns[CALLS_OPEN]) : MATCH_NO;
    if (found == MATCH_NO && may_close) {
        struct cursor c = p->c;
        if ((found = pattern_take(&c, p->patterns[THINK_CLOSE])) == MATCH_YES) {
            p->c = c;
            return enter(p, AFTER_CLOSE, false);
        }
    }
    if (found != MATCH_NO)
        return found == MATCH_YES;
    char byte = *cursor_step(&p->c).data;
    p->c.is_line_start = byte == '\n' || (p->c.is_line_start && is_blank(byte));
    p->may_call &= !p->turn->format || is_blank(byte);
    if (!is_blank(byte) || !p->may_call)
        give(p, PART_TEXT);
    return true;
}

/* What has been given out as a call stays one. */
static bool give_up_call(struct reply_parser *p)
{
    arguments_close(&p->arguments);
    p->reply.has_cut_call = p->is_streaming && p->c.is_last;
    if (p->reply.has_cut_call)
        p->c.at = p->c.text.size;
    if (p->is_streaming)
        enter(p, TEXT, true);
    give(p, PART_TEXT);
    p->state = TEXT;
    p->c.is_line_start = false;
    p->may_call = !p->turn->format;
    return true;
}

static void give_arguments(struct reply_parser *p)
{
    struct buffer *given = &last_part(&p->reply)->text;
    struct span json = span_of(&p->arguments.json);
    span_append(given, span_part(json, given->size, json.size));
}

static bool read_arguments(struct reply_parser *p)
{
    enum match found = arguments_read(&p->arguments, &p->c);
    if (p->is_streaming)
        give_arguments(p);
    if (found == MATCH_YES)
        p->state = TAIL;
    return found == MATCH_NO ? give_up_call(p) : found == MATCH_YES;
}

/* Whole arguments make a call even if the turn ends before its last marker. */
static bool read_tail(struct reply_parser *p)
{
    const char *tail = p->patterns[CALL_TAIL];
    if (tail)
        cursor_skip_blanks(&p->c);
    enum match found = tail ? pattern_take(&p->c, tail) : MATCH_YES;
    if (found == MATCH_MORE)
        return false;
    if (!p->c.name || (found == MATCH_NO && !is_cut_off(p, tail)))
        return give_up_call(p);
    if (found == MATCH_NO)
        p->c.at = p->c.text.size;
    if (!p->is_streaming) {
        add_part(&p->reply, PART_CALL, p->c.name);
        give_arguments(p);
    }
    arguments_close(&p->arguments);
    p->reply.is_complete = p->turn->allows_one_call;
    return enter(p, AFTER_CALL, true);
}

static bool read_after_call(struct reply_parser *p)
{
    if (!cursor_skip_blanks(&p->c))
        return false;
    enum match found = begin_call(p, p->patterns[CALLS_BETWEEN]);
    if (found != MATCH_NO)
        return found == MATCH_YES;
    const char *close = p->patterns[CALLS_CLOSE];
    return pattern_take(&p->c, close) != MATCH_MORE && !is_cut_off(p, close) &&
           enter(p, TEXT, true);
}

static void read_on(struct reply_parser *p)
{
    static bool (*const readers[])(struct reply_parser * p) = {
        [AT_START] = read_start,          [REASONING] = read_reasoning,
        [AFTER_CLOSE] = read_after_close, [TEXT] = read_text,
        [ARGUMENTS] = read_arguments,     [TAIL] = read_tail,
        [AFTER_CALL] = read_after_call};
    p->c.text = span_of(&p->marked);
    while (!p->reply.is_complete && readers[p->state](p))
        continue;
}

static void copy_text(struct reply_parser *p, size_t end)
{
    end = end < p->output->n_settled ? end : p->output->n_settled;
    if (end > p->n_copied_bytes) {
        span_append(&p->marked, span_part(span_of(&p->output->text), p->n_copied_bytes, end));
        p->n_copied_bytes = end;
    }
}

/* A marker that a stop string has cut is plain text. */
static struct token find_token(const struct reply_parser *p, int32_t id)
{
    const struct reply_syntax *syntax = p->turn->syntax;
    struct span text = span_of(&p->output->text);
    struct token token = {p->n_seen_bytes, text.size, -1};
    for (int32_t i = 0; i < syntax->marker_ids.n && token.begin <= text.size; i++) {
        if (syntax->marker_ids.ids[i] != id)
            continue;
        struct span own = is_left_out(p, id) ? (struct span){"", 0} : syntax->spellings[i];
        const char *at =
            memmem(text.data + token.begin, text.size - token.begin, own.data, own.size);
        if (at)
            return (struct token){(size_t)(at - text.data), (size_t)(at - text.data) + own.size,
                                  id};
    }
    return token;
}

/* A token counts as reasoning if it neither opens nor closes that. */
void reply_parser_push(struct reply_parser *parser, int32_t id, bool is_last)
{
    struct reply_parser *p = parser;
    if (id >= 0) {
        struct token token = find_token(p, id);
        buffer_append(&p->waiting, &token, sizeof token);
        p->n_seen_bytes = p->output->text.size;
    }
    struct token token = {.marker_id = -1};
    for (; p->n_taken * sizeof token < p->waiting.size; p->n_taken++) {
        memcpy(&token, p->waiting.data + p->n_taken * sizeof token, sizeof token);
        if (token.end > p->output->n_settled && !is_last)
            break;
        bool was_reasoning = p->state == REASONING;
        if (token.marker_id >= 0 && token.end <= p->output->n_settled) {
            copy_text(p, token.begin);
            syntax_mark(&p->marked, p->turn->syntax, token.marker_id);
            p->n_copied_bytes = token.end;
        }
        copy_text(p, token.end);
        read_on(p);
        p->reply.n_reasoning_tokens += was_reasoning && p->state == REASONING;
    }
    copy_text(p, is_last || token.marker_id < 0 ? SIZE_MAX : token.begin);
    p->c.is_last = is_last;
    read_on(p);
}
