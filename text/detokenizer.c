#include "text/detokenizer.h"

#include <unicode/utf8.h>

#include "text/tokenizer/pipeline.h"

static const struct span replacement = {"\xEF\xBF\xBD", 3};

struct detokenizer detokenizer_start(const struct tokenizer *tokenizer, bool keep_special)
{
    return (struct detokenizer){.tokenizer = tokenizer,
                                .keep_special = keep_special,
                                .at_start = true,
                                .n_to_strip = tokenizer->decoder.n_stripped};
}

static void emit(struct buffer *text, struct detokenizer *stream, struct span character)
{
    if (stream->n_to_strip > 0 &&
        span_equal(character, span_of(&stream->tokenizer->decoder.stripped))) {
        stream->n_to_strip--;
        return;
    }
    stream->n_to_strip = 0;
    span_append(text, character);
}

/* The second byte's narrower ranges rule out long forms, surrogates and codes past U+10FFFF. */
static bool continues(const struct detokenizer *stream, uint8_t byte)
{
    uint8_t lead = stream->n_held == 1 ? stream->held[0] : 0;
    uint8_t least = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    uint8_t most = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    return byte >= least && byte <= most;
}

/* As in the tokenizers library, ByteFallback marks each byte of a fragment, and ByteLevel marks
 * the fragment once. */
static void give_up_held(struct buffer *text, struct detokenizer *stream)
{
    int32_t n_marks =
        stream->tokenizer->decoder.byte_fallback ? stream->n_held : stream->n_held > 0;
    for (int32_t i = 0; i < n_marks; i++)
        emit(text, stream, replacement);
    stream->n_held = 0;
}

static void push_byte(struct buffer *text, struct detokenizer *stream, uint8_t byte)
{
    if (stream->n_held > 0 && !continues(stream, byte))
        give_up_held(text, stream);
    stream->held[stream->n_held++] = byte;
    uint8_t lead = stream->held[0];
    if (!U8_IS_SINGLE(lead) && !U8_IS_LEAD(lead)) {
        give_up_held(text, stream);
    } else if (stream->n_held == 1 + U8_COUNT_TRAIL_BYTES(lead)) {
        emit(text, stream, (struct span){(const char *)stream->held, (size_t)stream->n_held});
        stream->n_held = 0;
    }
}

void detokenizer_push(struct buffer *text, struct detokenizer *stream, int32_t id)
{
    const struct decoder *decoder = &stream->tokenizer->decoder;
    buffer_append(text, "", 0);
    enum token_kind kind = decoder_kind(decoder, id);
    if (kind == TOKEN_ABSENT || (kind == TOKEN_SPECIAL && !stream->keep_special))
        return;
    struct span bytes = decoder_bytes(decoder, id, stream->at_start);
    stream->at_start = false;
    for (size_t i = 0; i < bytes.size; i++)
        push_byte(text, stream, (uint8_t)bytes.data[i]);
}

void detokenizer_finish(struct buffer *text, struct detokenizer *stream)
{
    buffer_append(text, "", 0);
    give_up_held(text, stream);
}

void detokenize(struct buffer *text, const struct tokenizer *tokenizer, const struct id_list *ids,
                bool keep_special)
{
    struct detokenizer stream = detokenizer_start(tokenizer, keep_special);
    for (int32_t i = 0; i < ids->n; i++)
        detokenizer_push(text, &stream, ids->ids[i]);
    detokenizer_finish(text, &stream);
}
