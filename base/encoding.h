/* Text files as editors save them. */
#ifndef TRELLIS_BASE_ENCODING_H
#define TRELLIS_BASE_ENCODING_H

#include <stddef.h>

#include "base/buffer.h"
#include "base/error.h"

/* Appends the text to `out` as UTF-8. A byte-order mark is dropped, and UTF-16 that has one is
 * converted; all other bytes are kept. Invalid text is an error that gives `name` and the line. */
MUST_CHECK bool encoding_to_utf8(struct buffer *out, const char *bytes, size_t n, const char *name,
                                 struct error *err);

#endif
