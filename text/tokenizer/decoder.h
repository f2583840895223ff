/* The "decoder" section, worked out in advance as the bytes of every token.
 *
 * Knowing them lets text stream, and it fixes the order of steps: those that rewrite one token
 * (Replace, Metaspace, Strip), then ByteFallback or ByteLevel, then Fuse, then a Strip of the start
 * of the whole text. Any of them may be absent; another order is refused. */
#ifndef TRELLIS_TEXT_TOKENIZER_DECODER_H
#define TRELLIS_TEXT_TOKENIZER_DECODER_H

#include "text/tokenizer/added_tokens.h"

enum token_kind { TOKEN_ABSENT, TOKEN_PLAIN, TOKEN_SPECIAL };

struct token_bytes {
    struct buffer bytes;
    uint32_t *starts; /* [size + 1], offsets into `bytes` */
};

struct decoder {
    int32_t size;
    uint8_t *kinds; /* [size], enum token_kind */
    struct token_bytes usual;
    struct token_bytes opening; /* as the first token of a text; zeroed if that is no different */
    bool byte_fallback;
    struct buffer stripped; /* a character that the text loses from its start, */
    int32_t n_stripped;     /* up to this many times */
};

/* Close the decoder even when this fails. */
MUST_CHECK bool decoder_read(struct decoder *decoder, const json_t *file,
                             const struct vocabulary *vocabulary, const struct added_tokens *added,
                             struct error *err);
void decoder_close(struct decoder *decoder);

static inline enum token_kind decoder_kind(const struct decoder *decoder, int32_t id)
{
    return id >= 0 && id < decoder->size ? (enum token_kind)decoder->kinds[id] : TOKEN_ABSENT;
}

/* The bytes of an id below `size`. They need not be whole characters. */
struct span decoder_bytes(const struct decoder *decoder, int32_t id, bool opens_text);

#endif
