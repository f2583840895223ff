#include "text/tokenizer/spelling.h"

#include <string.h>

#include "base/encoding.h"
#include "base/json.h"
#include "text/detokenizer.h"
#include "text/tokenizer/pipeline.h"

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

static struct span bytes_of(const struct tokenizer *tokenizer, int32_t id)
{
    return decoder_kind(&tokenizer->decoder, id) == TOKEN_ABSENT
               ? (struct span){"", 0}
               : decoder_bytes(&tokenizer->decoder, id, false);
}

json_t *spelling_escaped(const struct tokenizer *tokenizer, int32_t id)
{
    struct span bytes = bytes_of(tokenizer, id);
    struct buffer text = {0};
    buffer_format(&text, "bytes:");
    for (size_t i = 0; i < bytes.size; i++)
        buffer_format(&text, "\\x%02x", (uint8_t)bytes.data[i]);
    json_t *string = json_stringn(text.data, text.size);
    buffer_close(&text);
    return string;
}

json_t *spelling_exact(const struct tokenizer *tokenizer, int32_t id)
{
    struct span bytes = bytes_of(tokenizer, id);
    bool is_text = encoding_count_utf8(bytes.data, bytes.size) == bytes.size &&
                   !memchr(bytes.data, '\0', bytes.size);
    return is_text ? json_stringn(bytes.data, bytes.size) : spelling_escaped(tokenizer, id);
}

json_t *spelling_bytes(const struct tokenizer *tokenizer, int32_t id)
{
    json_t *array = json_array();
    struct span bytes = bytes_of(tokenizer, id);
    for (size_t i = 0; i < bytes.size; i++)
        json_array_append_new(array, json_integer((uint8_t)bytes.data[i]));
    return array;
}
