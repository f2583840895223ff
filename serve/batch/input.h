/* A batch's requests, streamed from a file of JSON lines as any editor saves it. */
#ifndef TRELLIS_SERVE_BATCH_INPUT_H
#define TRELLIS_SERVE_BATCH_INPUT_H

#include <jansson.h>

#include "serve/batch/lines.h"

/* The most bytes that a line may have as UTF-8. */
enum { MAX_REQUEST_LINE = 16 << 20 };

struct batch_input {
    struct line_reader reader; /* its line is the current one */
    const char *text;          /* the current line without the blanks around it */
    size_t text_bytes;
};

/* Opens a file of requests, and borrows the path. */
MUST_CHECK bool batch_input_open(struct batch_input *in, const char *path, struct error *err);
void batch_input_close(struct batch_input *in);
void batch_input_rewind(struct batch_input *in);

/* Moves to the next line, or clears *found at the end. A blank line has no text_bytes. */
MUST_CHECK bool batch_input_next(struct batch_input *in, bool *found, struct error *err);

struct batch_request {
    json_t *envelope;  /* NULL for a line that is no request */
    json_t *custom_id; /* NULL unless one can be read, as it often can from such a line too */

    /* A digest of the id, url and body, whatever their spacing and key order, or of the line's text
     * if it is no request. Outputs store it, so it is part of their format. */
    uint64_t digest;
};

/* Reads the current line. If that is no request, `problem` says why. */
struct batch_request batch_input_parse(const struct batch_input *in, struct error *problem);
void batch_request_close(struct batch_request *request);

/* Refuses a file whose first line, the current one, opens one JSON value around all requests. */
MUST_CHECK bool batch_input_check_first(const struct batch_input *in, struct error *err);

static inline bool batch_is_id(const json_t *value)
{
    return json_is_string(value) || json_is_integer(value);
}

/* The digest of an id, in which an integer stands for its digits. Parts and seeds come from it, so
 * it must never change. */
struct batch_key {
    uint64_t words[2];
};
struct batch_key batch_key_of(const json_t *custom_id);

/* The first 8 bytes of a SHA-256, as a big-endian number. */
uint64_t batch_digest(const void *bytes, size_t n);

#endif
