#include "text/chat/adapt.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/range.h"
#include "text/chat/messages.h"
#include "text/jinja/jinja.h"

enum { SHORT_ID_BYTES = 9 };

/* Takes over the reference to `message`. */
static void push(struct chat_turns *turns, json_t *message, int32_t number)
{
    json_array_append_new(turns->messages, message);
    id_list_push(&turns->numbers, number);
}

static json_t *message_at(const struct chat_turns *turns, int32_t i)
{
    return json_array_get(turns->messages, (size_t)i);
}

static void keep(struct chat_turns *out, const struct chat_turns *turns, int32_t i)
{
    push(out, json_incref(message_at(turns, i)), turns->numbers.ids[i]);
}

/* Replaces the turns, and says whether the number of messages changes. */
static bool replace(struct chat_turns *turns, struct chat_turns by)
{
    bool differs = by.numbers.n != turns->numbers.n;
    chat_turns_close(turns);
    *turns = by;
    return differs;
}

static json_t *short_id(size_t number)
{
    return json_sprintf("call%05zx", number);
}

static bool functions_to_tools(struct chat_turns *turns)
{
    json_t *id = NULL;
    bool changed = false;
    for (int32_t i = 0; i < turns->numbers.n; i++) {
        json_t *message = message_at(turns, i), *function = json_member(message, "function_call");
        if (function && !json_member(message, "tool_calls")) {
            id = short_id((size_t)i);
            json_object_set_new(
                message, "tool_calls",
                json_pack("[{s:o, s:s, s:O}]", "id", id, "type", "function", "function", function));
            json_object_del(message, "function_call");
            changed = true;
        } else if (chat_has_role(message, "function")) {
            json_object_set_new(message, "role", json_string("tool"));
            json_object_set_new(message, "tool_call_id", id ? json_copy(id) : short_id((size_t)i));
            changed = true;
        }
    }
    return changed;
}

static bool developer_to_system(struct chat_turns *turns)
{
    bool changed = false;
    for (int32_t i = 0; i < turns->numbers.n; i++)
        if (chat_has_role(message_at(turns, i), "developer"))
            changed = json_object_set_new(message_at(turns, i), "role", json_string("system")) == 0;
    return changed;
}

static void add_paragraph(struct buffer *text, const json_t *message)
{
    const json_t *content = json_member(message, "content");
    buffer_append(text, "\n\n", text->size > 0 && json_string_length(content) > 0 ? 2 : 0);
    buffer_append(text, json_string_value(content), json_string_length(content));
}

/* Appends the text of the instructions to `text`, and the other messages to `rest`. */
static void sort_out(struct buffer *text, struct chat_turns *rest, const struct chat_turns *turns)
{
    for (int32_t i = 0; i < turns->numbers.n; i++)
        if (chat_is_instruction(message_at(turns, i)))
            add_paragraph(text, message_at(turns, i));
        else
            keep(rest, turns, i);
}

static bool gather_instructions(struct chat_turns *turns)
{
    int32_t last = turns->numbers.n - 1;
    while (last > 0 && !chat_is_instruction(message_at(turns, last)))
        last--;
    if (last == 0)
        return false;
    struct chat_turns out = {json_array()};
    struct buffer text = {0};
    json_t *gathered = json_pack("{s:s}", "role", "system");
    push(&out, gathered, turns->numbers.ids[last]);
    sort_out(&text, &out, turns);
    json_object_set_new(gathered, "content", json_text(text.data, text.size));
    buffer_close(&text);
    replace(turns, out);
    return true;
}

static bool fold_instructions(struct chat_turns *turns)
{
    int32_t last = turns->numbers.n - 1;
    while (last >= 0 && !chat_has_role(message_at(turns, last), "user"))
        last--;
    if (last < 0)
        return false;
    struct chat_turns out = {json_array()};
    struct buffer text = {0};
    sort_out(&text, &out, turns);
    add_paragraph(&text, message_at(turns, last));
    json_object_set_new(message_at(turns, last), "content", json_text(text.data, text.size));
    buffer_close(&text);
    return replace(turns, out);
}

static void set_content(json_t *message, struct buffer *text)
{
    json_object_set_new(message, "content", json_text(text->data, text->size));
    buffer_truncate(text, 0);
}

/* The description joins the first message of the role, if that is the conversation's first or a
 * user's, and otherwise gets a message of its own at the start. */
static void describe_tools(struct chat_turns *turns, struct span description, bool is_users)
{
    int32_t i = 0;
    while (is_users && i < turns->numbers.n && !chat_has_role(message_at(turns, i), "user"))
        i++;
    json_t *host = message_at(turns, i);
    if (is_users ? !host : !chat_is_instruction(host) || turns->numbers.n == 1) {
        struct chat_turns out = {json_array()};
        host = json_pack("{s:s}", "role", is_users ? "user" : "system");
        push(&out, host, 0);
        for (i = 0; i < turns->numbers.n; i++)
            keep(&out, turns, i);
        replace(turns, out);
    }
    struct buffer text = {0};
    if (!is_users)
        add_paragraph(&text, host);
    buffer_append(&text, "\n\n", text.size > 0 ? 2 : 0);
    buffer_append(&text, description.data, description.size);
    if (is_users)
        add_paragraph(&text, host);
    set_content(host, &text);
    buffer_close(&text);
}

static json_t *message_with_calls(json_t *calls)
{
    return json_pack("{s:s, s:o}", "role", "assistant", "tool_calls", calls);
}

static bool is_assistants_text(const json_t *message)
{
    return chat_has_role(message, "assistant") &&
           json_string_length(json_member(message, "content")) > 0;
}

static bool split_text(struct chat_turns *turns)
{
    struct chat_turns out = {json_array()};
    for (int32_t i = 0; i < turns->numbers.n; i++) {
        json_t *message = message_at(turns, i), *calls = json_member(message, "tool_calls");
        keep(&out, turns, i);
        if (calls && is_assistants_text(message)) {
            push(&out, message_with_calls(json_incref(calls)), turns->numbers.ids[i]);
            json_object_del(message, "tool_calls");
        }
    }
    return replace(turns, out);
}

/* Texts beside calls wait for the assistant's reply. If a user speaks first, or nobody does, they
 * get one message before the last of those calls. */
static bool defer_text(struct chat_turns *turns)
{
    struct buffer text = {0};
    json_t *latest = NULL;
    bool changed = false;
    for (int32_t i = 0; i <= turns->numbers.n; i++) {
        json_t *message = message_at(turns, i);
        bool is_due = !message || chat_has_role(message, "user");
        if (is_assistants_text(message)) {
            add_paragraph(&text, message);
            changed |= latest && json_object_del(latest, "content") == 0;
            latest = message;
            is_due = !json_member(message, "tool_calls");
        }
        if (is_due && latest) {
            json_object_set_new(latest, "content", json_text(text.data, text.size));
            buffer_truncate(&text, 0);
            latest = NULL;
        }
    }
    buffer_close(&text);
    split_text(turns);
    return changed;
}

/* `results` are the tools' messages that follow the calls. One with no id answers by its place. */
static void interleave(struct chat_turns *out, const struct chat_turns *turns, struct range results)
{
    json_t *message = message_at(turns, results.begin - 1), *places = json_object();
    json_t *calls = json_incref(json_member(message, "tool_calls"));
    bool *is_kept = memory_zeroed((size_t)range_size(results) + 1, sizeof *is_kept);
    for (int32_t i = results.end - 1; i >= results.begin; i--)
        json_object_set_new(places,
                            json_string_value(json_member(message_at(turns, i), "tool_call_id")),
                            json_integer(i));
    for (size_t k = 0; k < json_array_size(calls); k++) {
        json_t *call = json_array_get(calls, k), *alone = json_pack("[O]", call);
        if (k == 0)
            json_object_set_new(message, "tool_calls", alone);
        push(out, k == 0 ? json_incref(message) : message_with_calls(alone),
             turns->numbers.ids[results.begin - 1]);
        const json_t *place = json_object_get(places, json_string_value(json_member(call, "id")));
        int32_t i = place ? (int32_t)json_integer_value(place) : results.begin + (int32_t)k;
        if (range_has(results, i) && !is_kept[i - results.begin] &&
            (place || !json_member(message_at(turns, i), "tool_call_id"))) {
            keep(out, turns, i);
            is_kept[i - results.begin] = true;
        }
    }
    for (int32_t i = results.begin; i < results.end; i++)
        if (!is_kept[i - results.begin])
            keep(out, turns, i);
    free(is_kept);
    json_decref(calls);
    json_decref(places);
}

static bool split_calls(struct chat_turns *turns)
{
    struct chat_turns out = {json_array()};
    for (int32_t i = 0; i < turns->numbers.n;) {
        const json_t *message = message_at(turns, i);
        struct range results = {i + 1, i + 1};
        if (chat_has_role(message, "assistant") &&
            json_array_size(json_member(message, "tool_calls")) > 1) {
            while (chat_has_role(message_at(turns, results.end), "tool"))
                results.end++;
            interleave(&out, turns, results);
        } else {
            keep(&out, turns, i);
        }
        i = results.end;
    }
    return replace(turns, out);
}

static bool each_function(struct chat_turns *turns, bool (*change)(json_t *function))
{
    bool changed = false;
    for (int32_t i = 0; i < turns->numbers.n; i++) {
        const json_t *message = message_at(turns, i), *calls = json_member(message, "tool_calls");
        if (json_member(message, "function_call"))
            changed |= change(json_member(message, "function_call"));
        for (size_t k = 0; k < json_array_size(calls); k++)
            changed |= change(chat_function_of(json_array_get(calls, k)));
    }
    return changed;
}

/* jansson has no integers past 64 bits. As strings they keep their digits. */
static void quote_long_integers(struct buffer *out, const char *text, size_t n)
{
    bool is_in_string = false;
    for (size_t at = 0, n_taken = 0; at < n; at += n_taken) {
        size_t n_number = is_in_string ? 0 : strspn(text + at, "+-.0123456789Ee");
        char *end = NULL;
        errno = 0;
        bool is_long = n_number > 0 && strtoll(text + at, &end, 10) != 0 && errno == ERANGE &&
                       end == text + at + n_number;
        n_taken = n_number > 0 ? n_number : text[at] == '\\' && at + 1 < n ? 2 : 1;
        is_in_string ^= text[at] == '"';
        buffer_append(out, "\"", is_long);
        buffer_append(out, text + at, n_taken);
        buffer_append(out, "\"", is_long);
    }
}

static json_t *parse_text(const char *text, size_t n)
{
    enum { FLAGS = JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES };
    json_error_t problem;
    json_t *parsed = json_loadb(text, n, FLAGS, &problem);
    if (parsed || json_error_code(&problem) != json_error_numeric_overflow)
        return parsed;
    struct buffer quoted = {0};
    quote_long_integers(&quoted, text, n);
    parsed = json_loadb(quoted.data, quoted.size, FLAGS, NULL);
    buffer_close(&quoted);
    return parsed;
}

/* Models also write arguments that are not JSON, and those stay as they were written. */
static bool parse_one(json_t *function)
{
    const json_t *given = json_member(function, "arguments");
    if (given && !json_is_string(given))
        return false;
    const char *text = given ? json_string_value(given) : "";
    size_t n = json_string_length(given);
    json_t *parsed = strspn(text, " \t\r\n") == n ? json_object() : parse_text(text, n);
    bool changed = json_is_object(parsed) && json_object_set(function, "arguments", parsed) == 0;
    json_decref(parsed);
    return changed;
}

static bool unparse_one(json_t *function)
{
    const json_t *given = json_member(function, "arguments");
    if (json_is_string(given))
        return false;
    struct buffer text = {0};
    buffer_append(&text, "{}", given ? 0 : 2);
    if (!given || jinja_tojson(&text, given))
        json_object_set_new(function, "arguments", json_text(text.data, text.size));
    buffer_close(&text);
    return true;
}

static bool parse_arguments(struct chat_turns *turns)
{
    return each_function(turns, parse_one);
}

static bool unparse_arguments(struct chat_turns *turns)
{
    return each_function(turns, unparse_one);
}

/* `names` maps the ids of the calls so far to their functions' names. Without a word after the
 * last of a turn's results, small models nearly always repeat their call. */
static bool write_result(json_t *message, const json_t *names, bool is_last)
{
    const json_t *name =
        json_object_get(names, json_string_value(json_member(message, "tool_call_id")));
    const json_t *content = json_member(message, "content");
    name = name ? name : json_member(message, "name");
    struct buffer text = {0};
    buffer_format(&text, "Result of %s:\n",
                  json_is_string(name) ? json_string_value(name) : "the call");
    buffer_append(&text, json_string_value(content), json_string_length(content));
    bool ok = json_is_string(content) || jinja_tojson(&text, content);
    if (is_last)
        buffer_format(&text, "\n\nGo on from this result. If it is enough, answer in plain words, "
                             "with no JSON.");
    if (ok) {
        json_object_clear(message);
        json_object_set_new(message, "role", json_string("user"));
        set_content(message, &text);
    }
    buffer_close(&text);
    return ok;
}

/* Many templates demand that turns alternate, so results and the users' messages around them
 * become one message. */
static void join_results(struct chat_turns *turns, const bool *is_result)
{
    struct chat_turns out = {json_array()};
    struct buffer text = {0};
    for (int32_t i = 0; i < turns->numbers.n; i++) {
        json_t *message = message_at(turns, i);
        bool goes_on = (is_result[i] || is_result[i + 1]) && chat_has_role(message, "user") &&
                       chat_has_role(message_at(turns, i + 1), "user");
        if (goes_on || text.size > 0)
            add_paragraph(&text, message);
        if (goes_on)
            continue;
        if (text.size > 0)
            set_content(message, &text);
        keep(&out, turns, i);
    }
    buffer_close(&text);
    replace(turns, out);
}

static bool write_results(struct chat_turns *turns)
{
    json_t *names = json_object();
    bool *is_result = memory_zeroed((size_t)turns->numbers.n + 1, sizeof *is_result);
    bool changed = false;
    for (int32_t i = 0; i < turns->numbers.n; i++) {
        json_t *message = message_at(turns, i), *calls = json_member(message, "tool_calls");
        for (size_t k = 0; k < json_array_size(calls); k++) {
            const json_t *call = json_array_get(calls, k);
            json_object_set(names, json_string_value(json_member(call, "id")),
                            json_member(chat_function_of(call), "name"));
        }
        is_result[i] =
            chat_has_role(message, "tool") &&
            write_result(message, names, !chat_has_role(message_at(turns, i + 1), "tool"));
        changed |= is_result[i];
    }
    join_results(turns, is_result);
    free(is_result);
    json_decref(names);
    return changed;
}

static bool write_call(struct buffer *text, const json_t *call)
{
    const json_t *function = chat_function_of(call);
    json_t *line = json_pack("{s:O, s:O*}", "name", json_member(function, "name"), "arguments",
                             json_member(function, "arguments"));
    buffer_append(text, "\n", text->size > 0);
    bool ok = jinja_tojson(text, line);
    json_decref(line);
    return ok;
}

static bool write_calls(struct chat_turns *turns)
{
    bool changed = false;
    for (int32_t i = 0; i < turns->numbers.n; i++) {
        json_t *message = message_at(turns, i), *calls = json_member(message, "tool_calls");
        const json_t *single = json_member(message, "function_call");
        if (!chat_has_role(message, "assistant") || !chat_has_calls(message))
            continue;
        struct buffer text = {0};
        add_paragraph(&text, message);
        bool ok = !single || write_call(&text, single);
        for (size_t k = 0; ok && k < json_array_size(calls); k++)
            ok = write_call(&text, json_array_get(calls, k));
        if (ok) {
            json_object_set_new(message, "content", json_text(text.data, text.size));
            json_object_del(message, "tool_calls");
            json_object_del(message, "function_call");
            changed = true;
        }
        buffer_close(&text);
    }
    return changed;
}

static bool empty_contents(struct chat_turns *turns)
{
    bool changed = false;
    for (int32_t i = 0; i < turns->numbers.n; i++)
        if (!json_member(message_at(turns, i), "content"))
            changed = json_object_set_new(message_at(turns, i), "content", json_string("")) == 0;
    return changed;
}

static bool null_contents(struct chat_turns *turns)
{
    bool changed = false;
    for (int32_t i = 0; i < turns->numbers.n; i++) {
        json_t *message = message_at(turns, i), *content = json_member(message, "content");
        if (json_member(message, "tool_calls") && (!content || json_is_text(content, "")))
            changed = json_object_set_new(message, "content", json_null()) == 0;
    }
    return changed;
}

/* `renamed` maps the ids that were changed to what they became. */
static void shorten_id(json_t *holder, const char *key, json_t *renamed)
{
    const char *id = json_string_value(json_member(holder, key));
    size_t n_plain = 0;
    while (id && isalnum((unsigned char)id[n_plain]))
        n_plain++;
    if (!id || (n_plain == SHORT_ID_BYTES && id[n_plain] == '\0'))
        return;
    if (!json_object_get(renamed, id))
        json_object_set_new(renamed, id, json_sprintf("id%07zu", json_object_size(renamed) + 1));
    json_object_set_new(holder, key, json_copy(json_object_get(renamed, id)));
}

static bool shorten_ids(struct chat_turns *turns)
{
    json_t *renamed = json_object();
    for (int32_t i = 0; i < turns->numbers.n; i++) {
        json_t *message = message_at(turns, i), *calls = json_member(message, "tool_calls");
        for (size_t k = 0; k < json_array_size(calls); k++)
            shorten_id(json_array_get(calls, k), "id", renamed);
        shorten_id(message, "tool_call_id", renamed);
    }
    bool changed = json_object_size(renamed) > 0;
    json_decref(renamed);
    return changed;
}

/* Clients may use an id again in a later turn, so a result takes the latest call with its id. */
static bool name_ids(struct chat_turns *turns)
{
    json_t *renamed = json_object();
    size_t n_calls = 0;
    for (int32_t i = 0; i < turns->numbers.n; i++) {
        json_t *message = message_at(turns, i), *calls = json_member(message, "tool_calls");
        for (size_t k = 0; k < json_array_size(calls); k++, n_calls++) {
            json_t *call = json_array_get(calls, k);
            const char *id = json_string_value(json_member(call, "id"));
            const char *name = json_string_value(json_member(chat_function_of(call), "name"));
            json_t *named = id && strstr(id, name)
                                ? json_string(id)
                                : json_sprintf("functions.%s:%zu", name, n_calls);
            json_object_set(renamed, id, named);
            json_object_set_new(call, "id", named);
        }
        json_t *id =
            json_object_get(renamed, json_string_value(json_member(message, "tool_call_id")));
        if (id)
            json_object_set_new(message, "tool_call_id", json_copy(id));
    }
    json_decref(renamed);
    return n_calls > 0;
}

unsigned chat_adapt(struct chat_turns *out, const json_t *messages, struct span description,
                    unsigned adaptations)
{
    static const struct {
        enum adaptation adaptation;
        bool (*apply)(struct chat_turns *turns);
    } passes[] = {{ADAPT_FUNCTIONS, functions_to_tools},
                  {ADAPT_DEVELOPER, developer_to_system},
                  {ADAPT_GATHER, gather_instructions},
                  {ADAPT_FOLD, fold_instructions},
                  {ADAPT_SPLIT_TEXT, split_text},
                  {ADAPT_DEFER_TEXT, defer_text},
                  {ADAPT_SPLIT_CALLS, split_calls},
                  {ADAPT_PARSED, parse_arguments},
                  {ADAPT_WRITE_RESULTS, write_results},
                  {ADAPT_WRITE_CALLS, write_calls},
                  {ADAPT_UNPARSED, unparse_arguments},
                  {ADAPT_EMPTY, empty_contents},
                  {ADAPT_NULL, null_contents},
                  {ADAPT_SHORT_IDS, shorten_ids},
                  {ADAPT_NAMED_IDS, name_ids}};
    *out = (struct chat_turns){json_array()};
    for (size_t i = 0; i < json_array_size(messages); i++)
        push(out, json_deep_copy(json_array_get(messages, i)), (int32_t)i);
    unsigned changes = adaptations & (ADAPT_DESCRIBE | ADAPT_DESCRIBE_AS_USER);
    if (changes)
        describe_tools(out, description, changes & ADAPT_DESCRIBE_AS_USER);
    for (int32_t i = 0; i < COUNT_OF(passes); i++)
        if (adaptations & passes[i].adaptation && passes[i].apply(out))
            changes |= passes[i].adaptation;
    return changes;
}

void chat_turns_close(struct chat_turns *turns)
{
    json_decref(turns->messages);
    id_list_close(&turns->numbers);
    *turns = (struct chat_turns){0};
}
