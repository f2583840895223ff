#include "serve/openai/token_routes.h"

#include "base/json.h"
#include "serve/openai/fields.h"
#include "serve/openai/prompts.h"
#include "text/detokenizer.h"

static bool encode_prompt(struct id_list *ids, const json_t *body, struct tokenizer *encoder,
                          struct error *err)
{
    static const char *const names[] = {"model", "prompt", "add_special_tokens", NULL};
    const json_t *prompt = json_member(body, "prompt");
    bool add_special = true;
    return fields_check_among(body, names, NULL, err) &&
           (json_is_string(prompt) ||
            error_field(err, "prompt", "is %s, but must be a string", json_brief(prompt).text)) &&
           json_get_bool(&add_special, body, "add_special_tokens", JSON_OPTIONAL, err) &&
           tokenizer_encode(ids, encoder, json_string_value(prompt), json_string_length(prompt),
                            add_special, err);
}

json_t *route_tokenize(const json_t *body, const struct service *service, struct tokenizer *encoder,
                       struct error *err)
{
    static const char *const beside_chat[] = {"model", NULL};
    struct id_list ids = {0};
    bool ok = json_member(body, "messages")
                  ? fields_check_among(body, beside_chat, chat_fields, err) &&
                        prompts_encode_chat(&ids, body, time(NULL), service, encoder, err)
                  : encode_prompt(&ids, body, encoder, err);
    json_t *reply = ok ? json_pack("{s:i, s:i, s:o}", "count", ids.n, "max_model_len",
                                   service->context, "tokens", json_from_ids(ids.ids, ids.n))
                       : NULL;
    id_list_close(&ids);
    return reply;
}

json_t *route_detokenize(const json_t *body, const struct service *service, struct error *err)
{
    static const char *const names[] = {"model", "tokens", NULL};
    struct id_list ids = {0};
    json_t *reply = NULL;
    if (fields_check_among(body, names, NULL, err) &&
        prompts_read_ids(&ids, json_member(body, "tokens"), "tokens", service, err)) {
        struct buffer text = {0};
        detokenize(&text, service->tokenizer, &ids, true);
        reply = json_pack("{s:s%}", "prompt", text.data, text.size);
        buffer_close(&text);
    }
    id_list_close(&ids);
    return reply;
}
