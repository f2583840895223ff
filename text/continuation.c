#include "text/continuation.h"

#include "text/tokenizer/pipeline.h"

void continuation_open(struct continuation *c, struct buffer *prompt_text,
                       const struct tokenizer *tokenizer, bool keep_special,
                       const struct id_list *prompt, const struct stop_set *stops)
{
    *c = (struct continuation){detokenizer_start(tokenizer, keep_special), {stops}};
    buffer_append(&c->text, "", 0);
    for (int32_t i = 0; i < prompt->n; i++)
        detokenizer_push(prompt_text, &c->stream, prompt->ids[i]);
}

void continuation_keep_start(struct continuation *c)
{
    c->stream.at_start = false;
    c->stream.n_to_strip = 0;
}

void continuation_close(struct continuation *c)
{
    stop_search_close(&c->search);
    buffer_close(&c->text);
}

bool continuation_push(struct continuation *c, int32_t id, bool is_last)
{
    detokenizer_push(&c->text, &c->stream, id);
    if (is_last)
        detokenizer_finish(&c->text, &c->stream);
    bool is_stopped = stop_search_advance(&c->search, &c->text, &c->n_settled);
    if (is_last)
        c->n_settled = c->text.size;
    return is_stopped;
}

void continuation_stop_ids(struct id_list *ids, const struct tokenizer *tokenizer,
                           const struct stop_set *stops)
{
    /* Only an added token can be special. */
    for (int32_t i = 0; stops->n > 0 && i < tokenizer->added.n_tokens; i++) {
        int32_t id = tokenizer->added.tokens[i].id;
        if (decoder_kind(&tokenizer->decoder, id) != TOKEN_SPECIAL)
            continue;
        struct span bytes = decoder_bytes(&tokenizer->decoder, id, false);
        for (const struct stop_string *s = stops->strings; s < stops->strings + stops->n; s++)
            if (span_equal(bytes, (struct span){s->text, s->size}))
                id_list_push(ids, id);
    }
}
