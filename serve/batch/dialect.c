#include "serve/batch/dialect.h"

#include <string.h>

#include "base/json.h"
#include "base/range.h"

const char *const BATCH_ID_KEYS[] = {"custom_id", "recordId", "key", NULL};
static const char *const BODY_KEYS[] = {"body", "params", "modelInput", "request", NULL};

/* Bedrock's default length for a prompt of Llama, Mistral or Titan. OpenAI's is only 16. */
enum { BEDROCK_MAX_TOKENS = 512 };

/* clang-format off */
static const char *const GROUPS[] = {
    "generationConfig", "generation_config", "inferenceConfig", "textGenerationConfig", NULL};
static const char *const SYSTEM_KEYS[] = {"system", "systemInstruction", "system_instruction", NULL};
static const char *const TOOL_KEYS[] = {"tools", "toolConfig", "tool_config", NULL};
static const struct {
    const char *theirs, *ours;
} SYNONYMS[] = {
    {"contents", "messages"}, {"inputText", "prompt"},
    {"maxOutputTokens", "max_tokens"}, {"max_output_tokens", "max_tokens"},
    {"maxTokens", "max_tokens"}, {"maxTokenCount", "max_tokens"}, {"max_gen_len", "max_tokens"},
    {"max_new_tokens", "max_tokens"}, {"topP", "top_p"}, {"topK", "top_k"},
    {"stop_sequences", "stop"}, {"stopSequences", "stop"},
    {"candidateCount", "n"}, {"candidate_count", "n"},
    {"response_mime_type", "responseMimeType"},
    {"presencePenalty", "presence_penalty"}, {"frequencyPenalty", "frequency_penalty"}};
/* clang-format on */

static const char *find_key(const json_t *object, const char *const *keys)
{
    for (const char *const *key = keys; *key; key++)
        if (json_member(object, *key))
            return *key;
    return keys[0];
}

const char *batch_dialect_id_key(const json_t *envelope)
{
    return find_key(envelope, BATCH_ID_KEYS);
}

const char *batch_dialect_body_key(const json_t *envelope)
{
    return find_key(envelope, BODY_KEYS);
}

static bool put_once(json_t *object, const char *key, json_t *value, struct error *err)
{
    if (json_member(object, key))
        return error_input(err, "\"%.100s\" is given twice, in two spellings or places; keep one",
                           key);
    json_object_set(object, key, value);
    return true;
}

static bool rename_member(json_t *object, const char *theirs, const char *ours, struct error *err)
{
    json_t *value = json_member(object, theirs);
    bool ok = !value || put_once(object, ours, value, err);
    json_object_del(object, theirs);
    return ok;
}

static bool flatten(json_t *body, const char *name, struct error *err)
{
    json_t *group = json_member(body, name), *value;
    if (!json_is_object(group))
        return true;
    const char *key;
    json_object_foreach (group, key, value)
        if (!put_once(body, key, value, err))
            return false;
    json_object_del(body, name);
    return true;
}

static json_t *list_of(json_t *value)
{
    return json_is_array(value) ? json_incref(value) : json_pack("[O]", value);
}

/* Gemini has "parts", may leave out the role and the lists around one item, and calls the assistant
 * "model". Its parts and Bedrock's have no "type", and its thoughts must not pass for text.
 * Anthropic's may hold hints for its cache. */
static void translate_message(json_t *message)
{
    json_t *parts = json_member(message, "parts");
    if (parts && !json_member(message, "content")) {
        json_object_set_new(message, "content", list_of(parts));
        json_object_del(message, "parts");
    }
    if (!json_member(message, "role"))
        json_object_set_new(message, "role", json_string("user"));
    if (json_is_text(json_member(message, "role"), "model"))
        json_object_set_new(message, "role", json_string("assistant"));
    json_t *content = json_member(message, "content");
    for (size_t i = 0; i < json_array_size(content); i++) {
        json_t *part = json_array_get(content, i);
        json_object_del(part, "cache_control");
        if (json_member(part, "text") && !json_member(part, "type") &&
            !json_is_true(json_member(part, "thought")))
            json_object_set_new(part, "type", json_string("text"));
    }
}

/* Anthropic, Bedrock and Gemini keep the system prompt apart, and continue a last message of the
 * assistant's. */
static void translate_messages(json_t *body)
{
    json_t *messages = list_of(json_member(body, "messages"));
    json_object_set_new(body, "messages", messages);
    const char *key = find_key(body, SYSTEM_KEYS);
    json_t *system = json_member(body, key), *parts = json_member(system, "parts");
    if (system)
        json_array_insert_new(messages, 0,
                              json_pack("{s:s, s:O}", "role", "system", parts ? "parts" : "content",
                                        parts ? parts : system));
    json_object_del(body, key);
    size_t n = json_array_size(messages);
    for (size_t i = 0; i < n; i++)
        translate_message(json_array_get(messages, i));
    if (json_is_text(json_member(json_array_get(messages, n - 1), "role"), "assistant"))
        json_object_set_new(body, "continue_final_message", json_true());
}

/* Bedrock's prompts for Llama and Mistral spell out the first token, which must not come twice. */
static void translate_prompt(json_t *body)
{
    const char *prompt = json_string_value(json_member(body, "prompt"));
    prompt = prompt ? prompt + strspn(prompt, " \n") : "";
    if (strncmp(prompt, "<s>", 3) == 0 || strncmp(prompt, "<|begin_of_text|>", 17) == 0)
        json_object_set_new(body, "add_special_tokens", json_false());
}

/* Translates a body in the format of Anthropic, Bedrock or Gemini. */
static bool translate_fields(json_t *body, struct error *err)
{
    const char *tools = find_key(body, TOOL_KEYS);
    if (json_member(body, tools))
        return error_input(err,
                           "\"%s\" is supported only in OpenAI's format; leave it out, or write "
                           "the line with \"custom_id\" and \"body\"",
                           tools);
    for (const char *const *group = GROUPS; *group; group++)
        if (!flatten(body, *group, err))
            return false;
    for (int32_t i = 0; i < COUNT_OF(SYNONYMS); i++)
        if (!rename_member(body, SYNONYMS[i].theirs, SYNONYMS[i].ours, err))
            return false;
    json_object_del(body, "anthropic_version");
    json_object_del(body, "schemaVersion");
    json_object_del(body, "cache_control");
    if (json_is_text(json_member(body, "responseMimeType"), "text/plain"))
        json_object_del(body, "responseMimeType");
    if (json_member(body, "messages"))
        translate_messages(body);
    else
        translate_prompt(body);
    return true;
}

/* Translates Mistral's own fields, in a body that is otherwise OpenAI's. */
static bool translate_mistral(json_t *body, struct error *err)
{
    if (json_is_false(json_member(body, "safe_prompt")))
        json_object_del(body, "safe_prompt");
    return rename_member(body, "random_seed", "seed", err);
}

/* Finds the route from the url, which for Azure lacks the "/v1", or else from the body. */
static bool find_route(enum api_route *route, const json_t *url, const json_t *body,
                       struct error *err)
{
    if (!url) {
        *route = json_member(body, "messages") ? ROUTE_CHAT : ROUTE_COMPLETIONS;
        return *route == ROUTE_CHAT || json_member(body, "prompt") ||
               error_input(err, "the request has neither \"messages\" nor \"prompt\"; a request "
                                "for a response needs \"url\": \"/v1/responses\"");
    }
    const char *path = json_is_string(url) ? json_string_value(url) : "";
    path += *path == '/';
    path += strncmp(path, "v1/", 3) == 0 ? 3 : 0;
    static const char *const paths[] = {[ROUTE_COMPLETIONS] = "completions",
                                        [ROUTE_CHAT] = "chat/completions",
                                        [ROUTE_RESPONSES] = "responses"};
    for (int32_t i = 0; i < COUNT_OF(paths); i++) {
        *route = (enum api_route)i;
        if (strcmp(path, paths[i]) == 0)
            return true;
    }
    return error_input(err,
                       "\"url\" is %s, but only /v1/chat/completions, /v1/completions and "
                       "/v1/responses are supported",
                       json_brief(url).text);
}

static bool check_method(const json_t *method, struct error *err)
{
    return !method ||
           (json_is_string(method) && strcasecmp(json_string_value(method), "POST") == 0) ||
           error_input(err, "\"method\" is %s, but must be POST", json_brief(method).text);
}

bool batch_dialect_translate(json_t **body, struct request_origin *origin, json_t *envelope,
                             struct error *err)
{
    const char *key = batch_dialect_body_key(envelope);
    *body = json_member(envelope, key);
    if (!json_is_object(*body))
        return error_input(err,
                           "\"%s\" is %s, but must be an object that holds the request's fields",
                           key, json_brief(*body).text);
    if (json_is_true(json_member(*body, "stream")))
        return error_input(err, "\"stream\" is true, but a batch cannot stream; leave it out");
    bool is_foreign = key != BODY_KEYS[0];
    bool ok = check_method(json_member(envelope, "method"), err) && translate_mistral(*body, err) &&
              (!is_foreign || translate_fields(*body, err)) &&
              find_route(&origin->route, json_member(envelope, "url"), *body, err);
    if (is_foreign && origin->route == ROUTE_COMPLETIONS)
        origin->usual_tokens = BEDROCK_MAX_TOKENS;
    return ok;
}
