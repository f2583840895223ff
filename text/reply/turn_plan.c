#include "text/reply/turn_plan.h"

#include "base/json.h"
#include "base/range.h"
#include "text/detokenizer.h"
#include "text/tokenizer/pipeline.h"

/* Enough for any marker and the white space after it, even at a byte a token. */
enum { N_LAST_TOKENS = 64 };

/* Appends the end of the prompt as marked text. It starts after the last special token that is no
 * marker, since that belongs to the header of a message. */
static void mark_prompt_end(struct buffer *text, const struct turn *turn)
{
    const struct reply_syntax *syntax = turn->syntax;
    const int32_t *ids = turn->prompt->ids, n = turn->prompt->n;
    int32_t first = n, least = turn->is_continued ? 0 : max_i32(0, n - N_LAST_TOKENS);
    while (first > least &&
           (decoder_kind(&syntax->tokenizer->decoder, ids[first - 1]) != TOKEN_SPECIAL ||
            id_list_has(&syntax->marker_ids, ids[first - 1])))
        first--;
    struct detokenizer stream = detokenizer_start(syntax->tokenizer, true);
    for (int32_t i = first; i < n; i++)
        if (!syntax_mark(text, syntax, ids[i]))
            detokenizer_push(text, &stream, ids[i]);
}

/* The header of a new message follows all that users wrote, so only a marker at the very end of the
 * prompt counts for one. */
static enum turn_start find_start(const struct turn *turn)
{
    char *const *patterns = turn->syntax->patterns;
    if (!patterns[THINK_OPEN])
        return IN_ANSWER;
    struct buffer text = {0};
    mark_prompt_end(&text, turn);
    struct cursor c = {span_of(&text), .is_last = true};
    enum turn_start start = MAY_REASON;
    while (c.at < c.text.size) {
        if (pattern_take(&c, patterns[THINK_OPEN]) == MATCH_YES)
            start = IN_REASONING;
        else if (pattern_take(&c, patterns[THINK_CLOSE]) == MATCH_YES)
            start = patterns[MESSAGE_START] ? MAY_REASON : IN_ANSWER;
        else if (pattern_take(&c, patterns[ANSWER_HEADER]) == MATCH_YES)
            start = IN_ANSWER;
        else if (!is_blank(*cursor_step(&c).data) && !turn->is_continued)
            start = MAY_REASON;
    }
    buffer_close(&text);
    return start;
}

struct turn_plan turn_plan(const struct turn *turn)
{
    struct turn_plan plan = {find_start(turn)};
    plan.has_calls = turn->syntax->calls && json_object_size(turn->functions) > 0;
    plan.has_budget = turn->thinking_budget != NO_THINKING_BUDGET && plan.start != IN_ANSWER;
    plan.has_exact_separator =
        turn->format && !turn->needs_call && !json_object_get(turn->format, "json_schema");
    const char *name;
    const json_t *function;
    json_object_foreach (turn->functions, name, function)
        plan.has_strict |= json_is_true(json_object_get(function, "strict"));
    plan.has_grammar = turn->format || turn->needs_call || plan.has_budget || plan.has_strict;
    return plan;
}
