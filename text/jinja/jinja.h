/* The Jinja of chat templates, with the settings and additions of transformers. docs/chat.md lists
 * what is implemented. Nothing here reads a file or a clock. */
#ifndef TRELLIS_TEXT_JINJA_JINJA_H
#define TRELLIS_TEXT_JINJA_JINJA_H

#include <jansson.h>
#include <time.h>

#include "base/buffer.h"
#include "base/error.h"

enum {
    JINJA_MAX_SOURCE_BYTES = 1 << 20,
    JINJA_MAX_NESTING = 100,            /* of tags and brackets in the source */
    JINJA_MAX_DEPTH = 400,              /* of tags, operators, calls and values while rendering */
    JINJA_MAX_STEPS = 50 * 1000 * 1000, /* a step is about one operation on a small value */
    JINJA_MAX_MEMORY_BYTES = 256 << 20,
    JINJA_MAX_STRING_BYTES = 32 << 20, /* the output is a string too */
    JINJA_MAX_RANGE = 100 * 1000,
};

struct jinja;

/* `source` is UTF-8, and is not kept. Errors begin "line N: ". */
MUST_CHECK bool jinja_open(struct jinja **out, const char *source, size_t n, struct error *err);
void jinja_close(struct jinja *template);

/* Appends the rendering to `out`, or nothing on failure. `variables` is an object, in which
 * integers and reals stay distinct, and `now` is the time for strftime_now(). Threads may share a
 * template; each needs 1 MiB of free stack. */
MUST_CHECK bool jinja_render(struct buffer *out, const struct jinja *template,
                             const json_t *variables, time_t now, struct error *err);

#endif
