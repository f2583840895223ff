#include "text/chat/template.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/range.h"
#include "text/chat/messages.h"
#include "text/chat/tool_description.h"
#include "text/chat/trace.h"

/* No further spelling is tried once the renderings so far have taken this many steps. */
enum { SEARCH_STEPS = JINJA_MAX_STEPS / 10 * 9, PROBE_STEPS = 1000 * 1000 };

#define PROBE_USER "{\"role\": \"user\", \"content\": \"Add.\"}"
#define PROBE_FUNCTION "{\"name\": \"add\", \"arguments\": \"{\\\"probe\\\": \\\"one\\\"}\"}"

static const char probe_plain[] = "[" PROBE_USER "]";
static const char probe_system[] = "[{\"role\": \"system\", \"content\": \"Hi.\"}, " PROBE_USER "]";
static const char probe_calls[] =
    "[" PROBE_USER ", {\"role\": \"assistant\", \"tool_calls\": [{\"id\": \"call_1\", \"type\": "
    "\"function\", \"function\": " PROBE_FUNCTION "}]}, {\"role\": \"tool\", \"name\": \"add\", "
    "\"tool_call_id\": \"call_1\", \"content\": \"Two.\"}]";
static const char probe_functions[] =
    "[" PROBE_USER ", {\"role\": \"assistant\", \"function_call\": " PROBE_FUNCTION "}, "
    "{\"role\": \"function\", \"name\": \"add\", \"content\": \"Two.\"}]";
static const char probe_tools[] =
    "[{\"type\": \"function\", \"function\": {\"name\": \"add\", \"description\": \"Adds.\", "
    "\"parameters\": {\"type\": \"object\", \"required\": [\"probe\"], \"properties\": {\"probe\": "
    "{\"type\": \"string\", \"description\": \"A number.\"}}}}}]";

/* What a function may leave out, and what stands for that in a template that cannot do without. */
static const struct {
    const char *key, *json;
} optional_members[] = {{"description", "\"\""},
                        {"parameters", "{\"type\": \"object\", \"properties\": {}}"}};

struct prober {
    const struct chat_template *template;
    size_t n_steps;
    const char *left_out; /* a member of the tool's function, or NULL */
    bool needs_tools;
    bool prints_python; /* the latest probe's arguments came out as Python prints a dict */
};

/* How much of a conversation the template loses with these further adaptations. */
static int32_t probe(struct prober *p, const char *messages, unsigned adaptations)
{
    if (p->n_steps > PROBE_STEPS)
        return ALL_LOST;
    json_t *tools = json_loads(probe_tools, 0, NULL);
    json_object_del(chat_function_of(json_array_get(tools, 0)), p->left_out);
    struct chat_request request = {.messages = json_loads(messages, 0, NULL),
                                   .tools = tools,
                                   .needs_tools = p->needs_tools,
                                   .add_generation_prompt = true};
    struct chat_turns turns;
    struct chat_trace trace;
    struct error ignored;
    adaptations |= p->template->form;
    chat_adapt(&turns, request.messages, (struct span){0}, adaptations);
    bool ok = chat_trace(&trace, p->template, &request, &turns, adaptations, &ignored);
    const char *text = ok && trace.prompt.text.data ? trace.prompt.text.data : "";
    p->prints_python = strstr(text, "{'probe': 'one'}") && !strstr(text, "'arguments': {'probe'");
    p->n_steps += trace.n_steps;
    chat_prompt_close(&trace.prompt);
    chat_turns_close(&turns);
    chat_request_close(&request);
    json_decref(tools);
    return trace.n_lost;
}

/* Takes the first form of a call that loses least. A template that prints the arguments as they
 * are wants their JSON text, and may print an object as it does in transformers. */
static void learn_calls(struct chat_template *template, struct prober *p)
{
    static const unsigned arguments[] = {ADAPT_PARSED, ADAPT_UNPARSED};
    static const unsigned contents[] = {0, ADAPT_EMPTY, ADAPT_NULL};
    static const unsigned ids[] = {0, ADAPT_SHORT_IDS, ADAPT_NAMED_IDS};
    unsigned best = ADAPT_PARSED;
    int32_t least = ALL_LOST;
    for (int32_t i = 0; i < 3 * 2 * 3 && least > 0; i++) {
        unsigned form = contents[i % 3] | arguments[i / 3 % 2] | ids[i / 6];
        int32_t n_lost = probe(p, probe_calls, form);
        if (n_lost < least) {
            least = n_lost;
            best = p->prints_python ? form & ~(unsigned)ADAPT_PARSED : form;
        }
    }
    template->form |= best;
    template->holds_tool_calls = least == 0;
    if (least == 0 &&
        (!jinja_mentions(template->jinja, "function_call") || probe(p, probe_functions, 0) > 0))
        template->form |= ADAPT_FUNCTIONS;
}

bool chat_template_open(struct chat_template *template, const char *source, size_t n,
                        const json_t *special_tokens, const char *const *needed, struct error *err)
{
    *template = (struct chat_template){.special_tokens = special_tokens, .needed = needed};
    if (!jinja_open(&template->jinja, source, n, err))
        return false;
    template->reads_content = jinja_mentions(template->jinja, "content");
    template->reads_messages = jinja_mentions(template->jinja, "messages");
    template->form = jinja_mentions(template->jinja, "developer") ? 0 : ADAPT_DEVELOPER;
    struct prober p = {template};
    if (probe(&p, probe_plain, 0) > 0 && probe(&p, probe_plain, ADAPT_PARTS) == 0)
        template->form |= ADAPT_PARTS;
    template->holds_system = probe(&p, probe_system, 0) == 0;
    learn_calls(template, &p);
    int32_t n_lost_anyway = probe(&p, probe_plain, 0);
    p.needs_tools = true;
    template->holds_tools = probe(&p, probe_plain, 0) == n_lost_anyway;
    for (int32_t i = 0; template->holds_tools && i < COUNT_OF(optional_members); i++) {
        p.left_out = optional_members[i].key;
        template->needed_members |= (unsigned)(probe(&p, probe_plain, 0) > n_lost_anyway) << i;
    }
    return true;
}

void chat_prompt_close(struct chat_prompt *prompt)
{
    buffer_close(&prompt->text);
    free(prompt->guard);
    *prompt = (struct chat_prompt){0};
}

struct search {
    const struct chat_template *template;
    const struct chat_request *request;
    struct chat_prompt *out;
    struct error *err; /* of the first spelling to lose least */
    int32_t least_lost;
    size_t n_steps;
    struct span description; /* of the tools */
    unsigned form;           /* the adaptations that every spelling gets */
    unsigned skipped;        /* adaptations that do not suit, or were found to change nothing */
};

static bool try_spelling(struct search *s, unsigned adaptations)
{
    if (adaptations & s->skipped)
        return false;
    unsigned all = adaptations | s->form;
    struct chat_turns turns;
    s->skipped |= adaptations & ~chat_adapt(&turns, s->request->messages, s->description, all);
    struct chat_trace trace = {.n_lost = ALL_LOST};
    struct error problem;
    bool ok = !(adaptations & s->skipped) &&
              chat_trace(&trace, s->template, s->request, &turns, all, &problem);
    if (ok)
        *s->out = trace.prompt;
    else
        chat_prompt_close(&trace.prompt);
    if (!ok && (adaptations == 0 || trace.n_lost < s->least_lost)) {
        *s->err = problem;
        s->least_lost = trace.n_lost;
    }
    s->n_steps += trace.n_steps;
    chat_turns_close(&turns);
    return ok;
}

static bool has_role(const json_t *messages, const char *role)
{
    for (size_t i = 0; i < json_array_size(messages); i++)
        if (chat_has_role(json_array_get(messages, i), role))
            return true;
    return false;
}

static const json_t *continued_message(const struct chat_request *request)
{
    size_t last = json_array_size(request->messages) - 1;
    return request->continued ? json_array_get(request->messages, last) : NULL;
}

/* Instructions are moved only for a template that has the system role. Its own refusal of a system
 * message in some place stands, but it cannot have judged a developer's. */
static bool may_place(const struct search *s, unsigned placement, bool failed_outright)
{
    if (placement == 0 || placement == ADAPT_DEVELOPER)
        return !(placement & s->form);
    return s->template->holds_system && !chat_is_instruction(continued_message(s->request)) &&
           (!failed_outright || has_role(s->request->messages, "developer"));
}

/* A template's own error seldom says what it lacks. */
static void explain_failure(const struct search *s)
{
    for (const char *const *name = s->template->needed; *name; name++)
        if (strstr(s->err->message, *name)) {
            error_advise(s->err,
                         "the model does not name this token, so set \"%s\" in its "
                         "tokenizer_config.json or in \"chat_template_kwargs\", to \"\" if it has "
                         "none",
                         *name);
            return;
        }
}

static bool search_spellings(struct search *s)
{
    static const unsigned placements[] = {0, ADAPT_DEVELOPER, ADAPT_GATHER, ADAPT_FOLD};
    static const unsigned calls[] = {0,
                                     ADAPT_SPLIT_TEXT,
                                     ADAPT_SPLIT_CALLS,
                                     ADAPT_SPLIT_TEXT | ADAPT_SPLIT_CALLS,
                                     ADAPT_DEFER_TEXT,
                                     ADAPT_WRITE_CALLS};
    if (s->n_steps >= SEARCH_STEPS)
        return false;
    if (try_spelling(s, 0))
        return true;
    for (int32_t i = 0; i < COUNT_OF(placements); i++) {
        if (!may_place(s, placements[i], s->least_lost == ALL_LOST))
            continue;
        for (int32_t k = i == 0; k < COUNT_OF(calls) && s->n_steps < SEARCH_STEPS; k++)
            if (try_spelling(s, placements[i] | calls[k]))
                return true;
    }
    if (s->least_lost == ALL_LOST)
        explain_failure(s);
    return false;
}

static bool has_only_reasoning(const json_t *messages)
{
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        if (!json_member(message, "content") && !chat_has_calls(message))
            return true;
    }
    return false;
}

/* Tools and results stay in the template's own places. */
static bool search_native(struct search *s)
{
    s->form = s->template->form;
    if (s->template->holds_tool_calls || chat_has_calls(continued_message(s->request)))
        s->skipped = ADAPT_WRITE_CALLS;
    if (search_spellings(s))
        return true;
    s->form |= ADAPT_EMPTY;
    return s->form != s->template->form && has_only_reasoning(s->request->messages) &&
           search_spellings(s);
}

/* Calls and results become text, in the form that any description of the tools announces. */
static bool search_as_text(struct search *s, bool describes)
{
    struct buffer description = {0};
    bool ok = !describes || chat_describe_tools(&description, s->request, s->err);
    s->description = span_of(&description);
    s->form = s->template->form | ADAPT_FUNCTIONS | ADAPT_PARSED | ADAPT_WRITE_RESULTS |
              ADAPT_WRITE_CALLS | ADAPT_EMPTY;
    if (describes)
        s->form |= s->template->holds_system ? ADAPT_DESCRIBE : ADAPT_DESCRIBE_AS_USER;
    s->skipped = ADAPT_SPLIT_TEXT | ADAPT_SPLIT_CALLS | ADAPT_DEFER_TEXT | ADAPT_WRITE_CALLS;
    ok = ok && search_spellings(s);
    buffer_close(&description);
    return ok;
}

static bool render(struct chat_prompt *out, const struct chat_template *template,
                   const struct chat_request *request, struct error *err)
{
    struct search s = {template, request, out, err};
    bool describes = request->tools && request->needs_tools && !template->holds_tools;
    bool has_results =
        has_role(request->messages, "tool") || has_role(request->messages, "function");
    if (chat_has_calls(continued_message(request)) ||
        !(describes || (has_results && !template->holds_tool_calls)))
        return search_native(&s);
    /* A template that names the tools may show them in other conversations than the probe. */
    bool may_be_native = !describes || jinja_mentions(template->jinja, "tools");
    return (may_be_native && search_native(&s)) || search_as_text(&s, describes);
}

bool chat_template_render(struct chat_prompt *out, const struct chat_template *template,
                          const struct chat_request *request, struct error *err)
{
    json_t *tools = template->needed_members ? json_deep_copy(request->tools) : NULL;
    for (size_t i = 0; i < json_array_size(tools); i++) {
        json_t *function = chat_function_of(json_array_get(tools, i));
        for (int32_t k = 0; k < COUNT_OF(optional_members); k++)
            if (template->needed_members >> k & 1 &&
                !json_member(function, optional_members[k].key))
                json_object_set_new(function, optional_members[k].key,
                                    json_loads(optional_members[k].json, JSON_DECODE_ANY, NULL));
    }
    struct chat_request completed = *request;
    completed.tools = tools ? tools : request->tools;
    bool ok = render(out, template, &completed, err);
    json_decref(tools);
    return ok;
}
