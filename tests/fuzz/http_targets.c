/* The bytes of an HTTP request. */
#include "serve/http/request.h"
#include "tests/fuzz/fuzz.h"

enum { MAX_BODY_BYTES = 100 };

struct reading {
    struct http_request request;
    int status;     /* of its refusal, or 0 */
    size_t n_taken; /* bytes */
};

static struct reading read_in_pieces(struct span input, size_t piece_bytes)
{
    struct reading out = {0};
    struct http_request *r = &out.request;
    struct evbuffer *bytes = evbuffer_new();
    while (out.n_taken < input.size && out.status == 0 && r->phase != HTTP_AT_END) {
        size_t n = input.size - out.n_taken < piece_bytes ? input.size - out.n_taken : piece_bytes;
        evbuffer_add(bytes, input.data + out.n_taken, n);
        out.n_taken += n;
        struct api_failure f = {0};
        bool ok = http_read_head(r, bytes, &f) &&
                  (r->phase < HTTP_AT_BODY || http_read_body(r, bytes, MAX_BODY_BYTES, &f));
        EXPECT(accepted(ok, &f.cause) == (f.status == 0));
        out.status = f.status;
    }
    out.n_taken -= evbuffer_get_length(bytes);
    evbuffer_free(bytes);
    return out;
}

/* How the bytes are cut changes nothing, and no value could end a header that repeats it. */
static bool run_http(struct span input)
{
    struct reading whole = read_in_pieces(input, SIZE_MAX), cut = read_in_pieces(input, 1);
    const struct buffer *body = &whole.request.body, *fields = whole.request.fields;
    bool is_read = whole.status == 0 && whole.request.phase == HTTP_AT_END;
    EXPECT(whole.status == cut.status && whole.request.phase == cut.request.phase);
    EXPECT(body->size <= MAX_BODY_BYTES && body->size == cut.request.body.size);
    EXPECT(body->size == 0 || memcmp(body->data, cut.request.body.data, body->size) == 0);
    EXPECT(!is_read ||
           (whole.n_taken == cut.n_taken && whole.request.method && whole.request.path));
    for (int32_t i = 0; i < N_HTTP_FIELDS; i++)
        EXPECT(!fields[i].data || strcspn(fields[i].data, "\r\n") == fields[i].size);
    http_request_close(&whole.request);
    http_request_close(&cut.request);
    return is_read;
}

static void seed_http(struct corpus *seeds)
{
    corpus_add(seeds, span_of_text("\r\nGET http://x/a%2Fb?c HTTP/1.0\nOrigin: a\n b\n\nGET"));
    corpus_add(seeds, span_of_text("POST / HTTP/1.1\r\nContent-Length: 2, 2\r\n\r\n{}\r\n"));
    corpus_add(seeds, span_of_text("POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
                                   "1;a=b\r\n{\r\n1\r\n}\r\n0\r\nA: b\r\n\r\n"));
}

const struct target http_targets[] = {
    {"http", run_http, seed_http, "serve/http/request.c", 2000},
    {0},
};
