/* Borrowed runs of UTF-8, which may hold NULs. */
#ifndef TRELLIS_TEXT_TOKENIZER_SPAN_H
#define TRELLIS_TEXT_TOKENIZER_SPAN_H

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <utf8proc.h>

#include "base/buffer.h"
#include "base/error.h"

/* The limit on a text at every stage of encoding, so that positions fit 32 bits. */
enum { MAX_TEXT_BYTES = 1 << 30 };

struct span {
    const char *data;
    size_t size;
};

static inline struct span span_of(const struct buffer *buffer)
{
    return (struct span){buffer->data ? buffer->data : "", buffer->size};
}

static inline struct span span_of_json(const json_t *string)
{
    return (struct span){json_string_value(string), json_string_length(string)};
}

static inline struct span span_part(struct span text, size_t begin, size_t end)
{
    return (struct span){text.data + begin, end - begin};
}

static inline bool span_starts_with(struct span text, struct span prefix)
{
    return text.size >= prefix.size && memcmp(text.data, prefix.data, prefix.size) == 0;
}

static inline bool span_equal(struct span a, struct span b)
{
    return a.size == b.size && span_starts_with(a, b);
}

static inline void span_append(struct buffer *out, struct span text)
{
    buffer_append(out, text.data, text.size);
}

MUST_CHECK static inline bool span_check_size(struct span text, struct error *err)
{
    return text.size <= MAX_TEXT_BYTES ||
           error_input(err, "the text takes more than %d bytes to tokenize; cut it into parts",
                       MAX_TEXT_BYTES);
}

/* Steps that rewrite a text multiply their growth, so each section of a tokenizer has a limit.
 * The most that a real step makes of a byte is NFKD's 11. */
enum { MAX_GROWTH = 64, GROWTH_SLACK_BYTES = 256 };

MUST_CHECK static inline bool span_check_growth(size_t size, size_t original_size,
                                                struct error *err)
{
    return size <= MAX_GROWTH * original_size + GROWTH_SLACK_BYTES ||
           error_input(err,
                       "the tokenizer's steps make a text of %zu bytes over %d times as long, "
                       "which is the limit; check its tokenizer.json",
                       original_size, MAX_GROWTH);
}

/* The functions below need valid UTF-8, and `at` on a character's first byte. */

static inline size_t span_after(struct span text, size_t at)
{
    uint8_t lead = (uint8_t)text.data[at];
    return at + 1 + (lead >= 0xC0) + (lead >= 0xE0) + (lead >= 0xF0);
}

static inline size_t span_before(struct span text, size_t at)
{
    do
        at--;
    while ((text.data[at] & 0xC0) == 0x80);
    return at;
}

static inline int32_t span_code(struct span text, size_t at)
{
    const uint8_t *bytes = (const uint8_t *)text.data + at;
    int32_t code = bytes[0];
    if (code >= 0x80)
        utf8proc_iterate(bytes, (utf8proc_ssize_t)(text.size - at), &code);
    return code;
}

#endif
