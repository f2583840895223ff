/* The Jinja of chat templates, with the settings and additions of transformers.
 * docs/reference/chat.md lists what is implemented. Nothing here reads a file or a clock. */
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

/* All the text and string literals of the template, each between NULs. */
const struct buffer *jinja_literals(const struct jinja *template);

/* Whether the template has a name, an attribute or a string literal that is exactly `word`. */
bool jinja_mentions(const struct jinja *template, const char *word);

struct jinja_input {
    const json_t *variables; /* an object, in which integers and reals stay distinct */
    time_t now;              /* for strftime_now() */

    /* Values inside `variables` whose text is followed into the output. What a source holds, keys
     * included, has its origin unless it is listed too. */
    const json_t *const *sources;
    int32_t n_sources;

    const char *const *needed; /* names that may not be printed while undefined; ends with NULL */
};

/* Output bytes [begin, end) with one origin: 0 for the template, or i + 1 for sources[i]. A byte
 * keeps its origin through every operator, filter and method, also where it is escaped. */
struct jinja_run {
    size_t begin, end;
    int32_t origin;
};

struct jinja_output {
    struct buffer text;
    struct jinja_run *runs; /* in order; they cover the text */
    size_t n_runs;
    size_t n_steps; /* set on failure too */
};

/* On failure the output is empty. Threads may share a template; each needs 1 MiB of free stack. */
MUST_CHECK bool jinja_trace(struct jinja_output *out, const struct jinja *template,
                            const struct jinja_input *input, struct error *err);
void jinja_output_close(struct jinja_output *output);

/* Appends what the filter tojson makes of a value. False if that would pass a limit. */
MUST_CHECK bool jinja_tojson(struct buffer *out, const json_t *value);

#endif
