#include "base/encoding.h"

#include <assert.h>
#include <string.h>
#include <unicode/ucnv.h>
#include <unicode/ucsdet.h>
#include <unicode/ustring.h>
#include <unicode/utf8.h>

#include "base/range.h"

/* A block has more UTF-16 units than a piece has bytes, so a conversion never runs out of room. */
enum { PIECE_BYTES = 4096, BLOCK_UNITS = PIECE_BYTES + 8 };

/* ICU's detector is this sure once five of the first 15 characters are Latin, as they are in JSON.
 */
enum { OPENING_BYTES = 32, SURE_PERCENT = 60 };

/* ICU knows other encodings too, but ordinary text passes for them: the mark of UTF-7 is "+/v8". */
static bool is_wide(const char *name)
{
    return name && (strstr(name, "UTF-16") || strstr(name, "UTF-32"));
}

struct encoding encoding_of(const char *bytes, size_t n)
{
    UErrorCode status = U_ZERO_ERROR;
    int32_t mark_bytes = 0, n_opening = n < OPENING_BYTES ? (int32_t)n : OPENING_BYTES;
    const char *name = ucnv_detectUnicodeSignature(bytes, n_opening, &mark_bytes, &status);
    if (is_wide(name) || (name && strcmp(name, "UTF-8") == 0))
        return (struct encoding){is_wide(name) ? name : NULL, mark_bytes};
    if (!memchr(bytes, '\0', (size_t)n_opening))
        return (struct encoding){0};
    UCharsetDetector *detector = ucsdet_open(&status);
    ucsdet_setText(detector, bytes, n_opening, &status);
    const UCharsetMatch *match = ucsdet_detect(detector, &status);
    bool is_sure = match && ucsdet_getConfidence(match, &status) >= SURE_PERCENT;
    name = is_sure ? ucsdet_getName(match, &status) : NULL; /* a static string */
    ucsdet_close(detector);
    return (struct encoding){is_wide(name) ? name : NULL};
}

static void convert(struct buffer *out, UConverter *converter, const char *bytes, const char *end,
                    bool is_last)
{
    for (bool is_broken = false; bytes < end || is_broken;) {
        UChar units[BLOCK_UNITS], *units_end = units;
        const char *stop = bytes + min_i64(end - bytes, PIECE_BYTES);
        UErrorCode status = U_ZERO_ERROR;
        ucnv_toUnicode(converter, &units_end, units + BLOCK_UNITS, &bytes, stop, NULL,
                       is_last && stop == end, &status);
        is_broken = U_FAILURE(status);
        char text[3 * BLOCK_UNITS];
        int32_t n = 0;
        u_strToUTF8(text, sizeof text, &n, units, (int32_t)(units_end - units), &(UErrorCode){0});
        buffer_append(out, text, (size_t)n);
        buffer_append(out, "\xFF", is_broken);
    }
}

void transcoder_feed(struct buffer *out, struct transcoder *t, const char *bytes, size_t n,
                     bool is_last)
{
    size_t first = 0;
    if (!t->has_begun) {
        *t = (struct transcoder){true, encoding_of(bytes, n)};
        first = (size_t)t->encoding.mark_bytes;
    }
    if (t->encoding.wide_name && !t->converter) {
        UErrorCode status = U_ZERO_ERROR;
        t->converter = ucnv_open(t->encoding.wide_name, &status);
        ucnv_setToUCallBack(t->converter, UCNV_TO_U_CALLBACK_STOP, NULL, NULL, NULL, &status);
        assert(U_SUCCESS(status)); /* these converters are built in, and need no data file */
    }
    if (t->converter)
        convert(out, t->converter, bytes + first, bytes + n, is_last);
    else
        buffer_append(out, bytes + first, n - first);
}

void transcoder_close(struct transcoder *t)
{
    ucnv_close(t->converter);
    *t = (struct transcoder){0};
}

size_t encoding_count_utf8(const char *bytes, size_t n)
{
    for (size_t at = 0, next = 0; at < n; at = next) {
        UChar32 code = 0;
        U8_NEXT(bytes, next, n, code);
        if (code < 0)
            return at;
    }
    return n;
}

static size_t line_of(const char *text, const char *at)
{
    size_t line = 1;
    for (; text < at; text++)
        line += *text == '\n';
    return line;
}

/* The second NUL of the first two that have one other byte between them, or NULL. */
static const char *find_nul_after_lone_byte(const char *bytes, size_t n)
{
    const char *end = bytes + n;
    for (const char *at = bytes; (at = memchr(at, '\0', (size_t)(end - at))); at++)
        if (end - at > 2 && at[1] != '\0' && at[2] == '\0')
            return at + 2;
    return NULL;
}

bool encoding_to_utf8(struct buffer *out, const char *bytes, size_t n, const char *name,
                      struct error *err)
{
    bytes = n > 0 ? bytes : ""; /* an empty buffer has no data */
    struct encoding encoding = encoding_of(bytes, n);
    /* UTF-16 of which ICU is unsure may be valid UTF-8 too, and is refused. A stray NUL is text. */
    bool is_bare = encoding.mark_bytes == 0 && !encoding.wide_name;
    const char *nul = is_bare ? find_nul_after_lone_byte(bytes, n) : NULL;
    if (nul)
        return error_input(err, "%s, line %zu: " NULS_IN_TEXT, name, line_of(bytes, nul));
    size_t first = out->size;
    struct transcoder transcoder = {0};
    buffer_append(out, "", 0);
    transcoder_feed(out, &transcoder, bytes, n, true);
    transcoder_close(&transcoder);
    const char *text = out->data + first;
    const char *flaw = text + encoding_count_utf8(text, out->size - first);
    if (flaw == out->data + out->size)
        return true;
    if (encoding.wide_name)
        return error_input(err, "%s, line %zu: broken %.6s; save the file as UTF-8", name,
                           line_of(text, flaw), encoding.wide_name);
    return error_input(err, "%s, line %zu: byte 0x%02X is not UTF-8; save it as UTF-8", name,
                       line_of(text, flaw), (uint8_t)*flaw);
}

void encoding_end_lines_with_lf(struct buffer *text)
{
    size_t n = 0;
    for (size_t at = 0; at < text->size; at++) {
        bool is_cr = text->data[at] == '\r';
        text->data[n++] = is_cr ? '\n' : text->data[at];
        at += is_cr && text->data[at + 1] == '\n';
    }
    buffer_truncate(text, n);
}
