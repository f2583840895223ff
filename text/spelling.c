#include "text/spelling.h"

#include "base/json.h"
#include "text/detokenizer.h"
#include "text/pipeline.h"

json_t *spelling_text(const struct tokenizer *tokenizer, int32_t id)
{
    struct buffer text = {0};
    struct detokenizer stream = {.tokenizer = tokenizer, .keep_special = true};
    detokenizer_push(&text, &stream, id);
    detokenizer_finish(&text, &stream);
    for (size_t i = 0; i < text.size; i++)
        if (text.data[i] == '\0')
            text.data[i] = '\xFF';
    json_t *string = json_text(text.data, text.size);
    buffer_close(&text);
    return string;
}

json_t *spelling_bytes(const struct tokenizer *tokenizer, int32_t id)
{
    json_t *array = json_array();
    if (decoder_kind(&tokenizer->decoder, id) == TOKEN_ABSENT)
        return array;
    struct span bytes = decoder_bytes(&tokenizer->decoder, id, false);
    for (size_t i = 0; i < bytes.size; i++)
        json_array_append_new(array, json_integer((uint8_t)bytes.data[i]));
    return array;
}
