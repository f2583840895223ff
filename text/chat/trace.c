#include "text/chat/trace.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "text/chat/messages.h"
#include "text/jinja/chars.h"

/* A tag to follow the text that is continued. Its space shows whether the template trims. */
#define END_TAG "END_OF_THE_CONTINUED_TEXT"

/* The kinds of source that must show in the prompt. */
enum duty { DUTY_NONE, DUTY_TEXT, DUTY_CALL, DUTY_TOOLS };

struct source {
    json_t *value;
    int32_t turn; /* -1 outside the messages */
    enum duty duty;
    bool is_guarded, is_shown;
};

struct tracer {
    const struct chat_template *template;
    const struct chat_request *request;
    const struct chat_turns *turns;
    unsigned adaptations;
    struct buffer list;     /* of struct source */
    struct source *sources; /* the data of `list` */
    int32_t n_sources;
};

static bool says_something(const json_t *value)
{
    size_t n = json_string_length(value);
    if (json_is_string(value))
        return chars_skip_spaces(json_string_value(value), n, 0) < n;
    return json_is_number(value) || json_is_boolean(value) ||
           json_object_size(value) + json_array_size(value) > 0;
}

/* jansson has one true, one false and one null, so those cannot be told apart by place. A result
 * that is true or false is thus never seen to be shown, and is judged by its stand-in. */
static void follow(struct tracer *t, json_t *value, int32_t turn, enum duty duty, bool is_guarded)
{
    if (!value || json_is_null(value) || (json_is_boolean(value) && duty != DUTY_TEXT))
        return;
    struct source source = {json_is_boolean(value) ? NULL : value, turn,
                            says_something(value) ? duty : DUTY_NONE, is_guarded};
    buffer_append(&t->list, &source, sizeof source);
    t->sources = (struct source *)(void *)t->list.data;
    t->n_sources++;
}

static void follow_call(struct tracer *t, const json_t *call, int32_t turn)
{
    json_t *name = t->adaptations & ADAPT_NAMED_IDS ? json_member(call, "id")
                                                    : json_member(chat_function_of(call), "name");
    follow(t, name, turn, DUTY_CALL, true);
    follow(t, json_member(chat_function_of(call), "arguments"), turn, DUTY_CALL, true);
}

/* Templates build control tokens from a role, so one that is a mere word counts as theirs. */
static bool is_word(const json_t *role)
{
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_";
    return strspn(json_string_value(role), letters) == json_string_length(role);
}

/* All is guarded but the role, and what the system, the developer and the assistant say. Text
 * that calls or the tools' description were written into is guarded as they are. */
static void follow_message(struct tracer *t, json_t *message, int32_t turn)
{
    const json_t *given = json_array_get(t->request->messages, (size_t)t->turns->numbers.ids[turn]);
    bool is_trusted =
        (chat_is_instruction(message) || chat_has_role(message, "assistant")) &&
        !(t->adaptations & ADAPT_WRITE_CALLS && chat_has_calls(given)) &&
        !(t->adaptations & ADAPT_DESCRIBE && turn == 0 && chat_is_instruction(message));
    follow(t, message, turn, DUTY_NONE, true);
    const char *key;
    json_t *value;
    json_object_foreach (message, key, value)
        if (strcmp(key, "role") == 0)
            follow(t, value, turn, DUTY_NONE, !is_word(value));
        else if (strcmp(key, "content") == 0)
            follow(t, value, turn, DUTY_TEXT, !is_trusted);
        else if (json_is_string(value))
            follow(t, value, turn, DUTY_NONE, !is_trusted || strcmp(key, "name") == 0);
    const json_t *calls = json_member(message, "tool_calls");
    for (size_t i = 0; i < json_array_size(calls); i++)
        follow_call(t, json_array_get(calls, i), turn);
    follow_call(t, json_member(message, "function_call"), turn);
}

/* Reasoning stands under several names, any of which the template may read. */
static void tag_continued(json_t *message, const char *member)
{
    json_t *text = json_incref(json_member(message, member));
    struct buffer tagged = {0};
    buffer_append(&tagged, json_string_value(text), json_string_length(text));
    buffer_format(&tagged, END_TAG " ");
    for (const char *const *key = chat_reasoning_keys; *key; key++)
        if (strcmp(member, "content") != 0 && json_equal(json_member(message, *key), text))
            json_object_set_new(message, *key, json_text(tagged.data, tagged.size));
    json_object_set_new(message, member, json_text(tagged.data, tagged.size));
    buffer_close(&tagged);
    json_decref(text);
}

static json_t *make_variables(struct tracer *t)
{
    const struct chat_request *request = t->request;
    json_t *variables = json_object(), *messages = json_array(), *value;
    const char *key;
    json_object_foreach ((json_t *)t->template->special_tokens, key, value)
        if (json_is_string(value))
            json_object_set_new(variables, key, json_copy(value));
    json_object_set_new(variables, "documents", json_null());
    json_object_update(variables, request->arguments);
    json_object_set_new(variables, "add_generation_prompt",
                        json_boolean(request->add_generation_prompt));
    json_object_set(variables, "tools", request->tools ? (json_t *)request->tools : json_null());
    json_object_set_new(variables, "messages", messages);
    for (int32_t i = 0, n = t->turns->numbers.n; i < n; i++) {
        json_t *message = json_copy(json_array_get(t->turns->messages, (size_t)i));
        json_array_append_new(messages, message);
        if (request->continued && i == n - 1)
            tag_continued(message, request->continued);
        follow_message(t, message, i);
        json_t *content = json_member(message, "content");
        if (t->adaptations & ADAPT_PARTS && json_is_string(content))
            json_object_set_new(message, "content",
                                json_pack("[{s:s, s:O}]", "type", "text", "text", content));
    }
    bool is_described = t->adaptations & (ADAPT_DESCRIBE | ADAPT_DESCRIBE_AS_USER);
    follow(t, (json_t *)request->tools, -1,
           request->needs_tools && !is_described ? DUTY_TOOLS : DUTY_NONE, true);
    follow(t, json_member(request->arguments, "documents"), -1, DUTY_NONE, true);
    return variables;
}

/* Where the tag begins, in the last run of the final message that ends with it. */
static size_t find_tag(const struct tracer *t, const struct jinja_output *output)
{
    const char *text = output->text.data;
    for (size_t i = output->n_runs, n = strlen(END_TAG); i-- > 0;) {
        struct jinja_run run = output->runs[i];
        size_t end = run.end - (text[run.end - 1] == ' ');
        if (run.origin > 0 && t->sources[run.origin - 1].turn == t->turns->numbers.n - 1 &&
            end >= run.begin + n && memcmp(text + end - n, END_TAG, n) == 0)
            return end - n;
    }
    return NOT_FOUND;
}

/* As transformers does: the text must be there whole, and is trimmed if the template trims. */
static bool cut_at_tag(struct jinja_output *output, const struct tracer *t, struct error *err)
{
    const json_t *last = json_array_get(t->turns->messages, (size_t)t->turns->numbers.n - 1);
    const json_t *given = json_member(last, t->request->continued);
    const char *text = output->text.data, *said = given ? json_string_value(given) : "";
    size_t begin = chars_skip_spaces(said, json_string_length(given), 0);
    size_t end = chars_trim_spaces(said, begin, json_string_length(given));
    size_t at = find_tag(t, output);
    if (at == NOT_FOUND || !memmem(text, at, said + begin, end - begin))
        return error_input(err, "it changes or leaves out the text of the last message, so that "
                                "cannot be continued; leave out \"continue_final_message\"");
    buffer_truncate(&output->text,
                    text[at + strlen(END_TAG)] == ' ' ? at : chars_trim_spaces(text, 0, at));
    return true;
}

static void take_prompt(struct chat_prompt *out, struct tracer *t, struct jinja_output *output)
{
    size_t n = output->text.size;
    out->text = output->text;
    output->text = (struct buffer){0};
    out->guard = memory_zeroed(n + 1, 1);
    for (size_t i = 0; i < output->n_runs && output->runs[i].begin < n; i++) {
        struct jinja_run run = output->runs[i];
        if (run.origin == 0)
            continue;
        struct source *source = &t->sources[run.origin - 1];
        source->is_shown = true;
        memset(out->guard + run.begin, source->is_guarded, (run.end < n ? run.end : n) - run.begin);
    }
}

static bool is_lost(const struct tracer *t, const struct source *source)
{
    bool is_continued = t->request->continued && source->turn == t->turns->numbers.n - 1 &&
                        strcmp(t->request->continued, "content") == 0 && source->duty == DUTY_TEXT;
    return source->duty != DUTY_NONE && !source->is_shown && !is_continued;
}

/* A template that never reads content is no layout for a conversation. It shows what it is made
 * to show, and so is held only to showing something of any messages that it reads. */
static int32_t count_lost(const struct tracer *t)
{
    int32_t n_lost = 0;
    bool shows_some = false;
    for (int32_t i = 0; i < t->n_sources; i++) {
        n_lost += is_lost(t, &t->sources[i]);
        shows_some |= t->sources[i].is_shown && t->sources[i].duty != DUTY_NONE;
    }
    const struct chat_template *template = t->template;
    return template->reads_content || (template->reads_messages && !shows_some) ? n_lost : 0;
}

static void report_loss(const struct tracer *t, struct error *err)
{
    const struct source *source = t->sources;
    while (!is_lost(t, source))
        source++;
    int32_t number = source->turn < 0 ? 0 : t->turns->numbers.ids[source->turn];
    const json_t *message = json_array_get(t->request->messages, (size_t)number);
    if (source->duty == DUTY_TOOLS)
        error_template(err, "it has no place for \"tools\", so the model would not see them; leave "
                            "them out, or give a --chat-template that writes them");
    else if (source->duty == DUTY_CALL)
        error_template(err,
                       "it has no place for the tool call of messages[%d], which would be lost; "
                       "write the call as text, or give a --chat-template that has tool calls",
                       number);
    else
        error_template(err,
                       "it has no place for the text of messages[%d], with the role %s%s, which "
                       "would be lost; move the text into another message, or give a "
                       "--chat-template that writes it",
                       number, json_brief(json_member(message, "role")).text,
                       json_member(message, "tool_calls") ? " and tool calls" : "");
}

/* Puts a plain word in the place of each lost text, if nothing else is lost. */
static bool put_stand_ins(struct chat_turns *turns, const struct tracer *t)
{
    for (int32_t i = 0; i < t->n_sources; i++) {
        const struct source *source = &t->sources[i];
        if (!is_lost(t, source))
            continue;
        if (source->duty != DUTY_TEXT || (source->value && !json_is_string(source->value)))
            return false;
        json_object_set_new(json_array_get(turns->messages, (size_t)source->turn), "content",
                            json_string("text"));
    }
    return true;
}

/* Says in *has_stand_ins, unless that is NULL, whether the turns are ready for a second try. */
static bool trace_once(struct chat_trace *out, struct tracer t, struct chat_turns *turns,
                       bool *has_stand_ins, struct error *err)
{
    json_t *variables = make_variables(&t);
    const json_t **values = memory_zeroed((size_t)t.n_sources + 1, sizeof(const json_t *));
    for (int32_t i = 0; i < t.n_sources; i++)
        values[i] = t.sources[i].value;
    struct jinja_input input = {variables, t.request->now, values, t.n_sources, t.template->needed};
    struct jinja_output output;
    bool ok = jinja_trace(&output, t.template->jinja, &input, err) &&
              (!t.request->continued || cut_at_tag(&output, &t, err));
    *out = (struct chat_trace){.n_lost = ALL_LOST, .n_steps = output.n_steps};
    if (ok) {
        take_prompt(&out->prompt, &t, &output);
        out->n_lost = count_lost(&t);
    }
    if (ok && out->n_lost > 0) {
        report_loss(&t, err);
        if (has_stand_ins)
            *has_stand_ins = put_stand_ins(turns, &t);
    }
    jinja_output_close(&output);
    free((void *)values);
    buffer_close(&t.list);
    json_decref(variables);
    return out->n_lost == 0;
}

/* A template may drop a text for what it says, as Qwen3's drops the reasoning of earlier turns.
 * Such a text is not lost if a plain word in its place would be shown. */
bool chat_trace(struct chat_trace *out, const struct chat_template *template,
                const struct chat_request *request, struct chat_turns *turns, unsigned adaptations,
                struct error *err)
{
    struct tracer t = {template, request, turns, adaptations};
    bool has_stand_ins = false;
    if (trace_once(out, t, turns, &has_stand_ins, err) || !has_stand_ins)
        return out->n_lost == 0;
    struct chat_trace second;
    struct error problem;
    if (trace_once(&second, t, turns, NULL, &problem) || second.n_lost < out->n_lost) {
        out->n_lost = second.n_lost;
        if (second.n_lost > 0)
            *err = problem;
    }
    out->n_steps += second.n_steps;
    chat_prompt_close(&second.prompt);
    return out->n_lost == 0;
}
