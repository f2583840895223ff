#include "text/continuation.h"

#include "text/stop_strings.h"

void continuation_start(struct continuation *c, struct buffer *prompt_text,
                        const struct tokenizer *tokenizer, bool keep_special,
                        const struct id_list *prompt)
{
    buffer_append(&c->text, "", 0);
    c->stream = detokenizer_start(tokenizer, keep_special);
    for (int32_t i = 0; i < prompt->n; i++)
        detokenizer_push(prompt_text, &c->stream, prompt->ids[i]);
}

bool continuation_push(struct continuation *c, int32_t id, bool is_last)
{
    detokenizer_push(&c->text, &c->stream, id);
    if (is_last)
        detokenizer_finish(&c->text, &c->stream);
    bool is_stopped = stop_strings_scan(&c->text, &c->n_settled, c->stops, c->n_stops);
    if (is_stopped || is_last)
        c->n_settled = c->text.size;
    return is_stopped;
}
