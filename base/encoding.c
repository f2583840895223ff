#include "base/encoding.h"

#include <errno.h>
#include <iconv.h>
#include <stdint.h>
#include <string.h>
#include <utf8proc.h>

static size_t line_of(const char *text, size_t offset)
{
    size_t line = 1;
    for (size_t i = 0; i < offset; i++)
        line += text[i] == '\n';
    return line;
}

static bool from_utf16(struct buffer *out, const char *bytes, size_t n, const char *name,
                       struct error *err)
{
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1)
        return error_input(err, "%s is UTF-16, which this system cannot convert; save it as UTF-8",
                           name);
    size_t first = out->size;
    char *in = (char *)bytes;
    bool ok = true;
    while (ok && n > 0) {
        char block[4096], *end = block;
        size_t room = sizeof block;
        ok = iconv(converter, &in, &n, &end, &room) != (size_t)-1 || errno == E2BIG;
        buffer_append(out, block, sizeof block - room);
    }
    iconv_close(converter);
    return ok || error_input(err, "%s, line %zu: broken UTF-16; save the file as UTF-8", name,
                             line_of(out->data + first, out->size - first));
}

bool encoding_to_utf8(struct buffer *out, const char *bytes, size_t n, const char *name,
                      struct error *err)
{
    if (n >= 2 && (memcmp(bytes, "\xFF\xFE", 2) == 0 || memcmp(bytes, "\xFE\xFF", 2) == 0))
        return from_utf16(out, bytes, n, name, err);
    if (n >= 3 && memcmp(bytes, "\xEF\xBB\xBF", 3) == 0) {
        bytes += 3;
        n -= 3;
    }
    const uint8_t *text = (const uint8_t *)bytes;
    for (size_t at = 0; at < n;) {
        int32_t code = 0;
        utf8proc_ssize_t step =
            text[at] < 0x80 ? 1 : utf8proc_iterate(text + at, (utf8proc_ssize_t)(n - at), &code);
        if (step < 0)
            return error_input(err, "%s, line %zu: byte 0x%02X is not UTF-8; save it as UTF-8",
                               name, line_of(bytes, at), text[at]);
        at += (size_t)step;
    }
    buffer_append(out, bytes, n);
    return true;
}
