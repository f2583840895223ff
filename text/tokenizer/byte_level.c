#include "text/tokenizer/byte_level.h"

/* Bytes 0-32, 127-160 and 173 are invisible, and take U+0100 onward in that order. */
enum { LOW_AT = 0x100, MIDDLE_AT = LOW_AT + 33, HYPHEN_AT = MIDDLE_AT + 34 };

static int32_t code_of(int32_t byte)
{
    if (byte <= 32)
        return LOW_AT + byte;
    if (byte >= 127 && byte <= 160)
        return MIDDLE_AT + byte - 127;
    return byte == 173 ? HYPHEN_AT : byte;
}

/* The byte that a character spells, or -1 outside the alphabet. */
static int32_t byte_of(int32_t code)
{
    if (code < LOW_AT)
        return code_of(code) == code ? code : -1;
    if (code < MIDDLE_AT)
        return code - LOW_AT;
    if (code < HYPHEN_AT)
        return code - MIDDLE_AT + 127;
    return code == HYPHEN_AT ? 173 : -1;
}

void byte_level_spell(struct buffer *out, struct span bytes)
{
    for (size_t at = 0; at < bytes.size;) {
        uint8_t block[256];
        size_t n = 0;
        for (; at < bytes.size && n + 2 <= sizeof block; at++) {
            int32_t code = code_of((uint8_t)bytes.data[at]);
            if (code >= 0x80)
                block[n++] = (uint8_t)(0xC0 | code >> 6);
            block[n++] = (uint8_t)(code >= 0x80 ? 0x80 | (code & 0x3F) : code);
        }
        buffer_append(out, block, n);
    }
}

void byte_level_read(struct buffer *out, struct span token)
{
    /* The bytes are never longer than their spelling, so they can overwrite a copy of it. */
    size_t start = out->size, end = start;
    span_append(out, token);
    for (size_t at = 0; at < token.size; at = span_after(token, at)) {
        int32_t byte = byte_of(span_code(token, at));
        if (byte < 0) {
            memcpy(out->data + start, token.data, token.size);
            return;
        }
        out->data[end++] = (char)byte;
    }
    buffer_truncate(out, end);
}
