/* Reads an HTTP/1.1 request, as RFC 9112 frames it, from bytes that come in any pieces. */
#ifndef TRELLIS_SERVE_HTTP_REQUEST_H
#define TRELLIS_SERVE_HTTP_REQUEST_H

#include <event2/buffer.h>

#include "base/buffer.h"
#include "serve/openai/api_error.h"

/* The header fields that the server reads. Others are skipped. */
enum http_field {
    HTTP_AUTHORIZATION,
    HTTP_CONNECTION,
    HTTP_CONTENT_ENCODING,
    HTTP_CONTENT_LENGTH,
    HTTP_EXPECT,
    HTTP_ORIGIN,
    HTTP_PREFLIGHT_HEADERS,
    HTTP_PREFLIGHT_METHOD,
    HTTP_TRANSFER_ENCODING,
    N_HTTP_FIELDS
};

/* What is to be read next. */
enum http_phase {
    HTTP_AT_START,
    HTTP_AT_FIELD,
    HTTP_AT_BODY,
    HTTP_AT_DATA,
    HTTP_AT_CHUNK,
    HTTP_AT_CHUNK_END,
    HTTP_AT_TRAILER,
    HTTP_AT_END
};

/* A zeroed request is ready to be read. */
struct http_request {
    enum http_phase phase;
    char *method, *path;                 /* the path is decoded, and has no query */
    struct buffer fields[N_HTTP_FIELDS]; /* repeats are joined by commas */
    struct buffer body;
    bool is_http_1_0, is_chunked, keeps_alive, expects_continue;

    struct buffer *last_field; /* which a folded line continues, or NULL */
    size_t n_line_bytes;       /* of the head, a chunk's line or the trailer, so far */
    uint64_t n_data_bytes_left;
};

/* Reading takes what it can of `input`, and nothing that follows the request. The head is whole
 * from HTTP_AT_BODY on, and a request with no body goes straight to HTTP_AT_END. */
MUST_CHECK bool http_read_head(struct http_request *r, struct evbuffer *input,
                               struct api_failure *f);
MUST_CHECK bool http_read_body(struct http_request *r, struct evbuffer *input, size_t max_bytes,
                               struct api_failure *f);

void http_request_close(struct http_request *r);

#endif
