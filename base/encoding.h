/* Bytes as text, on ICU. A byte-order mark names a file's encoding, which is UTF-8, UTF-16 or
 * UTF-32. A file without a mark is UTF-8, unless ICU's detector is sure of one of the others. */
#ifndef TRELLIS_BASE_ENCODING_H
#define TRELLIS_BASE_ENCODING_H

#include <stddef.h>

#include "base/buffer.h"
#include "base/error.h"

/* Appends a whole file's text to `out` as UTF-8, without its mark. Invalid text is an error that
 * gives `name` and the line. So is a character between two NULs in UTF-8 without a mark. */
MUST_CHECK bool encoding_to_utf8(struct buffer *out, const char *bytes, size_t n, const char *name,
                                 struct error *err);

#define NULS_IN_TEXT "NUL bytes, as in UTF-16 with no byte-order mark; save the file as UTF-8"

/* How many of the bytes, from the first, are whole and valid UTF-8 characters. */
size_t encoding_count_utf8(const char *bytes, size_t n);

/* Turns each CRLF and CR into LF, as Python does when it reads a text file. */
void encoding_end_lines_with_lf(struct buffer *text);

struct encoding {
    const char *wide_name; /* "UTF-16LE", for example, or NULL for UTF-8 */
    int32_t mark_bytes;
};
struct encoding encoding_of(const char *bytes, size_t n);

/* Converts a file to UTF-8 piece by piece. A zeroed transcoder is at the file's start. */
struct transcoder {
    bool has_begun;
    struct encoding encoding;
    struct UConverter *converter;
};

/* Appends a piece's text. A piece may end inside a character, but not inside the mark. Broken text
 * comes out as invalid UTF-8, so that the caller can refuse just the line that holds it. */
void transcoder_feed(struct buffer *out, struct transcoder *t, const char *bytes, size_t n,
                     bool is_last);
void transcoder_close(struct transcoder *t);

#endif
