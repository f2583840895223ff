/* Searching valid UTF-8 for a literal text or a regular expression, on PCRE2. */
#ifndef TRELLIS_TEXT_TOKENIZER_PATTERN_H
#define TRELLIS_TEXT_TOKENIZER_PATTERN_H

#include "base/json.h"
#include "text/tokenizer/span.h"

struct pattern;

MUST_CHECK bool pattern_open_literal(struct pattern **out, struct span text, struct error *err);

/* The expression is in Oniguruma's dialect. */
MUST_CHECK bool pattern_open_regex(struct pattern **out, const char *source, struct error *err);

/* Opens the "pattern" member of a step. */
MUST_CHECK bool pattern_read(struct pattern **out, const json_t *step, struct error *err);

void pattern_close(struct pattern *pattern);

/* The matches in a text, left to right. Start with only `text` set. */
struct pattern_scan {
    struct span text;
    bool found;
    size_t begin, end; /* the latest match */
};

/* Moves to the next match, or clears `found`. An empty match that touches the previous match is
 * passed over. A search that runs into PCRE2's limits is an error. */
MUST_CHECK bool pattern_next(struct pattern_scan *scan, struct pattern *pattern, struct error *err);

/* Appends the text with `content` in place of every match. Growth is judged against
 * `original_size`, which the text had before its section's first step. */
MUST_CHECK bool pattern_replace(struct buffer *out, struct pattern *pattern, struct span text,
                                struct span content, size_t original_size, struct error *err);

/* regex_dialect.c. Appends an Oniguruma expression in the dialect of PCRE2. A construct that has
 * none is refused. */
MUST_CHECK bool regex_translate(struct buffer *out, struct span source, struct error *err);

#endif
