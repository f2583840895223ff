/* The grammar of a turn: reasoning, if any, and then an answer or calls. Wherever the parser finds
 * the head of a call, the grammar must have found it too, since the parser then trusts the rest. */
#include "text/reply/turn.h"

#include "base/json.h"
#include "base/range.h"
#include "text/grammar/amend.h"
#include "text/grammar/grammar.h"
#include "text/reply/schema.h"
#include "text/reply/tag_grammar.h"
#include "text/reply/turn_plan.h"

struct writer {
    struct lark lark;
    const struct turn *turn;
    struct turn_plan plan;
    char *const *patterns;
};

static void end_rule(struct writer *w, const char *name, struct buffer *body)
{
    buffer_format(&w->lark.text, "%s: %s\n", name, span_of(body).data);
    buffer_close(body);
}

/* Defines PROSE, which is any text that does not start as reasoning does. */
static void write_prose(struct writer *w)
{
    struct buffer rule = {0};
    buffer_format(&rule, "ANY");
    for (enum slot slot = THINK_OPEN; slot <= THINK_CLOSE && w->plan.start == MAY_REASON; slot++)
        if (!strstr(w->patterns[slot], MARK)) {
            buffer_format(&rule, " & ~(GAP?");
            lark_pattern(&rule, &w->lark, w->patterns[slot], NULL);
            buffer_format(&rule, " ANY)");
        }
    end_rule(w, "PROSE", &rule);
}

static bool write_reasoning(struct buffer *rule, struct writer *w, struct error *err)
{
    const char *close = w->patterns[THINK_CLOSE];
    bool is_optional = w->plan.start == MAY_REASON;
    if (w->plan.has_budget && *close != *MARK)
        return error_field(err, "thinking_token_budget",
                           "cannot be enforced, since the tokenizer has no single token for %s; "
                           "leave it out",
                           close);
    buffer_format(rule, " ((");
    if (is_optional)
        lark_text_until(rule, &w->lark, "GAP?", false, w->patterns[THINK_OPEN], NULL);
    if (w->plan.has_budget && w->turn->thinking_budget > 0)
        buffer_format(rule, " <[^%d]>{0,%d}", w->turn->syntax->marker_ids.ids[mark_index(close)],
                      w->turn->thinking_budget);
    lark_text_until(rule, &w->lark, w->plan.has_budget ? NULL : "ANY", true, close, NULL);
    if (is_optional && !w->patterns[MESSAGE_START]) {
        buffer_format(rule, " |");
        lark_text_until(rule, &w->lark, "GAP?", false, close, NULL);
    }
    buffer_format(rule, ")");
    lark_pattern(rule, &w->lark, w->patterns[MESSAGE_START], NULL);
    if (w->plan.has_exact_separator)
        lark_pattern(rule, &w->lark, w->patterns[THINK_SEPARATOR], NULL);
    else if (w->turn->format && !w->patterns[MESSAGE_START])
        buffer_format(rule, " GAP?");
    buffer_format(rule, is_optional ? ")?" : ")");
    return true;
}

static bool write_arguments(struct buffer *rule, struct writer *w, struct function f,
                            struct error *err)
{
    if (!(schema_kinds(f.parameters, f.parameters, NULL) & KIND_OBJECT))
        return error_field(err, "tools", "has a function %.64s whose parameters are not an object",
                           f.name);
    if (w->patterns[TAG_OPEN])
        return tag_grammar_write(rule, &w->lark, f, err);
    json_t *schema =
        json_is_object(f.parameters) ? json_copy((json_t *)f.parameters) : json_object();
    json_object_set_new(schema, "type", json_string("object"));
    buffer_format(rule, " GAP?");
    lark_subgrammar(rule, &w->lark,
                    grammar_of_schema(schema, (struct schema_options){f.is_lenient}));
    json_decref(schema);
    return true;
}

/* A call with no marker starts as a JSON answer does. The lexer can follow both only if both are
 * schemas, with the same white space. */
static void write_bare_call(struct buffer *rule, struct writer *w, struct function f)
{
    const char *key = w->turn->syntax->calls->bare_key;
    json_t *arguments = schema_extract(f.parameters, f.parameters, &w->lark.n_schema_nodes);
    json_t *schema =
        json_pack("{s:s, s:{s:{s:s}, s:o}, s:[s, s], s:b, s:O}", "type", "object", "properties",
                  "name", "const", f.name, key, arguments, "required", "name", key,
                  "additionalProperties", false, "$defs", json_object_get(arguments, "$defs"));
    json_object_del(arguments, "$defs");
    json_object_set_new(arguments, "type", json_string("object"));
    const json_t *options = json_member(json_member(w->turn->format, "json_schema"), "x-guidance");
    const char *whitespace = json_string_value(json_member(options, "whitespace_pattern"));
    struct schema_options same = {f.is_lenient, whitespace || !options ? whitespace : ""};
    lark_subgrammar(rule, &w->lark, grammar_of_schema(schema, same));
    json_decref(schema);
}

/* Free text may stand before the first marker of the calls. */
static void write_after_prose(struct buffer *rule, struct writer *w, const char *pattern,
                              const char *name)
{
    const char *text = *pattern == *LINE ? "(PROSE \"\\n\")? /[ \\t\\r]*/" : "PROSE";
    lark_text_until(rule, &w->lark, text, true, pattern, name);
}

/* A new schema. A function that is neither strict nor forced is in the grammar only for the sake of
 * other things, and may have any arguments. Tags still need its schema, for the kinds of values. */
static json_t *schema_to_enforce(const struct writer *w, const json_t *function, bool is_lenient)
{
    if (is_lenient && !w->turn->needs_call && !w->patterns[TAG_OPEN])
        return json_object();
    json_t *schema = json_deep_copy(json_member(function, "parameters"));
    amend_prune(schema, is_lenient);
    return schema;
}

/* Defines `call`, and `led_call`, which has free text before it. */
static bool write_call_rules(struct writer *w, bool is_led, struct error *err)
{
    const struct turn *turn = w->turn;
    struct buffer calls = {0}, led_calls = {0};
    const char *name;
    const json_t *function;
    bool ok = true;
    json_object_foreach (turn->functions, name, function) {
        const json_t *strict = json_member(function, "strict");
        bool is_lenient = strict ? !json_is_true(strict) : !turn->needs_call;
        json_t *schema = schema_to_enforce(w, function, is_lenient);
        struct function f = {name, schema, is_lenient};
        struct buffer rest = {0};
        ok = ok && write_arguments(&rest, w, f, err);
        buffer_format(&rest, w->patterns[CALL_TAIL] ? " GAP?" : " ");
        lark_pattern(&rest, &w->lark, w->patterns[CALL_TAIL], name);
        int32_t n = lark_define(&w->lark, &rest);
        for (enum slot slot = CALL_HEAD; slot <= CALL_OTHER_HEAD && w->patterns[slot]; slot++) {
            buffer_append(&calls, " |", calls.size > 0 ? 2 : 0);
            if (*w->patterns[slot] == *LINE && turn->format && !turn->needs_call) {
                write_bare_call(&calls, w, f);
                continue;
            }
            lark_pattern(&calls, &w->lark, w->patterns[slot], name);
            buffer_format(&calls, " r%d", n);
            if (is_led) {
                buffer_append(&led_calls, " |", led_calls.size > 0 ? 2 : 0);
                write_after_prose(&led_calls, w, w->patterns[slot], name);
                buffer_format(&led_calls, " r%d", n);
            }
        }
        json_decref(schema);
    }
    end_rule(w, "call", &calls);
    if (is_led)
        end_rule(w, "led_call", &led_calls);
    return ok;
}

/* Calls end the turn. */
static bool write_calls(struct buffer *rule, struct writer *w, struct error *err)
{
    const char *open = w->patterns[CALLS_OPEN], *header = w->patterns[ANSWER_HEADER];
    bool has_prose = !w->turn->format && !w->turn->needs_call;
    bool is_led = has_prose && !header && !open;
    if (has_prose && header) {
        buffer_format(rule, " (");
        lark_pattern(rule, &w->lark, w->plan.start == IN_ANSWER ? NULL : header, NULL);
        lark_text_until(rule, &w->lark, "ANY", true, w->patterns[THINK_CLOSE], NULL);
        lark_pattern(rule, &w->lark, w->patterns[MESSAGE_START], NULL);
        buffer_format(rule, ")?");
    }
    if (open && has_prose && !header) {
        write_after_prose(rule, w, open, NULL);
    } else if (open) {
        buffer_format(rule, " GAP?");
        lark_pattern(rule, &w->lark, open, NULL);
    }
    buffer_format(rule, is_led ? " led_call" : " GAP? call");
    if (!w->turn->allows_one_call && !w->turn->syntax->calls->is_single) {
        buffer_format(rule, " (GAP?");
        lark_pattern(rule, &w->lark, w->patterns[CALLS_BETWEEN], NULL);
        buffer_format(rule, w->patterns[CALLS_BETWEEN] ? " GAP? call)*" : " call)*");
    }
    buffer_format(rule, " GAP?");
    lark_pattern(rule, &w->lark, w->patterns[CALLS_CLOSE], NULL);
    buffer_format(rule, w->patterns[CALLS_CLOSE] ? " GAP?" : " ");
    return write_call_rules(w, is_led, err);
}

/* The parser takes an answer that is spelt as a call with no marker for one, which would slip past
 * a strict function's schema. So an answer may have a call's key only if its schema names that. */
static void keep_from_calls(json_t *format)
{
    static const char *const keys[] = {"arguments", "parameters"};
    json_t *schema = json_deep_copy(json_member(format, "json_schema"));
    if (!schema)
        return;
    json_object_update_missing_new(schema, json_pack("{s:{}}", "properties"));
    for (int32_t i = 0; i < COUNT_OF(keys); i++) {
        const json_t *own = schema_child(schema, schema, (struct span){keys[i], strlen(keys[i])});
        if (!own || own == json_member(schema, "additionalProperties"))
            json_object_set_new(json_member(schema, "properties"), keys[i], json_false());
    }
    json_object_set_new(format, "json_schema", schema);
}

static void write_answer(struct buffer *rule, struct writer *w)
{
    if (w->plan.start != IN_ANSWER)
        lark_pattern(rule, &w->lark, w->patterns[ANSWER_HEADER], NULL);
    json_t *format = json_copy(w->turn->format);
    if (w->plan.has_calls && w->plan.has_strict && w->turn->syntax->calls->bare_key)
        keep_from_calls(format);
    if (format)
        lark_subgrammar(rule, &w->lark, format);
    else
        buffer_format(rule, " PROSE");
}

bool turn_write_grammar(struct buffer *out, const struct turn *turn, struct error *err)
{
    struct writer w = {.turn = turn, turn_plan(turn), turn->syntax->patterns};
    if (turn->needs_call && !w.plan.has_calls)
        return error_field(err, "tool_choice", "asks for a call, but none can be made");
    if (!w.plan.has_grammar)
        return true;
    if (w.plan.start == IN_ANSWER && turn->format && !w.plan.has_calls) {
        json_t *alone = json_pack("[O]", turn->format);
        grammar_write(out, alone);
        json_decref(alone);
        return true;
    }
    lark_open(&w.lark, turn->syntax);
    write_prose(&w);
    struct buffer start = {0};
    bool ok = w.plan.start == IN_ANSWER || write_reasoning(&start, &w, err);
    buffer_format(&start, " (");
    if (!turn->needs_call)
        write_answer(&start, &w);
    buffer_format(&start, !turn->needs_call && w.plan.has_calls ? " |" : " ");
    ok = ok && (!w.plan.has_calls || write_calls(&start, &w, err));
    buffer_format(&start, ")");
    end_rule(&w, "start", &start);
    lark_close(&w.lark, ok ? out : NULL);
    return ok;
}
