#include "serve/openai/prompts.h"

#include "base/json.h"
#include "base/memory.h"

bool prompts_read_ids(struct id_list *ids, const json_t *array, const char *name,
                      const struct service *service, struct error *err)
{
    int32_t last = service->config->vocab_size - 1;
    for (size_t i = 0; i < json_array_size(array); i++) {
        int64_t id = 0;
        if (!json_as_integer(&id, json_array_get(array, i), 0, last))
            return error_field(err, name, "holds %s, but this model's token ids are 0 to %d",
                               json_brief(json_array_get(array, i)).text, last);
        id_list_push(ids, (int32_t)id);
    }
    return json_is_array(array) ||
           error_field(err, name, "is %s, but must be a list of token ids", json_brief(array).text);
}

bool prompts_encode_chat(struct id_list *ids, const json_t *body, time_t now,
                         const struct service *service, struct tokenizer *encoder,
                         struct error *err)
{
    if (!service->chat)
        return error_template(err,
                              "the model has no chat template that works, as the job's log says; "
                              "start it with --chat-template FILE, or use /v1/completions");
    bool ok = chat_encode(ids, NULL, service->chat, encoder, body, now, err);
    if (!ok && !*err->field)
        error_name_field(err, "messages", ": ");
    return ok;
}

static bool read_completions(struct completion_params *params, const json_t *body,
                             const struct service *service, struct tokenizer *encoder,
                             struct error *err)
{
    const json_t *given = json_member(body, "prompt"), *first = json_array_get(given, 0);
    bool is_list = first && !json_is_number(first), add_special = true;
    size_t n = is_list ? json_array_size(given) : 1;
    if (n * (size_t)params->n_samples > MAX_CHOICES)
        return error_input(err,
                           "%zu prompts with \"n\" of %d are more than the %d choices that one "
                           "request may have",
                           n, params->n_samples, MAX_CHOICES);
    params->n_prompts = (int32_t)n;
    params->prompts = memory_zeroed(n, sizeof *params->prompts);
    bool ok = json_get_bool(&add_special, body, "add_special_tokens", JSON_OPTIONAL, err);
    for (size_t i = 0; ok && i < n; i++) {
        const json_t *item = is_list ? json_array_get(given, i) : given;
        struct encoded_prompt *prompt = &params->prompts[i];
        if (json_is_string(item)) {
            prompt->text = params->echoes ? json_deep_copy(item) : NULL;
            ok = tokenizer_encode(&prompt->ids, encoder, json_string_value(item),
                                  json_string_length(item), add_special, err);
        } else if (json_is_array(item)) {
            ok = prompts_read_ids(&prompt->ids, item, "prompt", service, err);
        } else {
            ok =
                error_field(err, "prompt",
                            "is %s, but must be a string, a list of token ids, or a list of either",
                            json_brief(given).text);
        }
    }
    return ok;
}

bool prompts_read(struct completion_params *params, const json_t *body,
                  const struct service *service, struct tokenizer *encoder, struct error *err)
{
    if (params->route == ROUTE_COMPLETIONS)
        return read_completions(params, body, service, encoder, err);
    params->n_prompts = 1;
    params->prompts = memory_zeroed(1, sizeof *params->prompts);
    return prompts_encode_chat(&params->prompts->ids, body, params->created, service, encoder, err);
}
