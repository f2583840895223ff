/* tokenize: needs the tokenizer's files and nothing else. */
#include <stdio.h>

#include "base/output.h"
#include "engine/start/model_text.h"
#include "launcher/args/prompt.h"
#include "launcher/commands.h"
#include "text/detokenizer.h"

/* Special tokens stay in the text, so that it shows all that the model would be fed. */
static bool decode(struct buffer *text, const struct tokenizer *tokenizer,
                   const struct id_list *ids, struct error *err)
{
    for (int32_t i = 0; i < ids->n; i++)
        if (ids->ids[i] >= tokenizer_size(tokenizer))
            return error_input(err, "token id %d is outside the tokenizer's %d; use its own ids",
                               ids->ids[i], tokenizer_size(tokenizer));
    detokenize(text, tokenizer, ids, true);
    return true;
}

static bool print_result(const struct options *o, const struct id_list *ids,
                         const struct buffer *text, struct error *err)
{
    if (o->json)
        return output_json(json_pack("{s:o, s:o}", "ids", json_from_ids(ids->ids, ids->n), "text",
                                     json_text(text->data, text->size)),
                           err);
    if (o->prompt_ids)
        fwrite(text->data, 1, text->size, stdout);
    for (int32_t i = 0; !o->prompt_ids && i < ids->n; i++)
        printf("%s%d", i > 0 ? "," : "", ids->ids[i]);
    putchar('\n');
    return true;
}

bool command_tokenize(const struct options *o, struct error *err)
{
    struct model m = {&o->job.model};
    unsigned uses = USES_TOKENIZER | (prompt_is_chat(o) ? USES_CHAT_TEMPLATE : 0);
    struct id_list ids = {0};
    struct conversation c = {0};
    bool ok = model_find_source(&m, model_text_needs(m.settings, uses), err) &&
              model_open_tokenizer(&m.tokenizer, m.source, true, err) &&
              prompt_read(&ids, &c, &m, o, err) &&
              (prompt_is_chat(o) || decode(&c.text, m.tokenizer, &ids, err)) &&
              print_result(o, &ids, &c.text, err);
    conversation_close(&c);
    id_list_close(&ids);
    model_close(&m);
    return ok;
}
