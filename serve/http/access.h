/* Who may use the server: its keys, and the origins of the web pages that it answers. */
#ifndef TRELLIS_SERVE_HTTP_ACCESS_H
#define TRELLIS_SERVE_HTTP_ACCESS_H

#include "base/sha256.h"
#include "serve/http/http.h"

/* Zeroed, these rules ask for no key and allow no page. */
struct access {
    struct digest *keys;
    int32_t n_keys;
    json_t *origins; /* its keys are origins as browsers send them, or "*" */
};

/* Keeps only the digests of the keys, which lie between spaces. An error shows `source`, and never
 * a key. */
MUST_CHECK bool access_add_keys(struct access *a, const char *keys, const char *source,
                                struct error *err);

/* Allows the pages of `list`, which is origins between commas, or a JSON array of them. */
MUST_CHECK bool access_add_origins(struct access *a, const char *list, struct error *err);

void access_close(struct access *a);

/* Answers a preflight or a request that may not come in, and adds CORS headers for any other. */
void access_check(const struct access *a, struct http_connection *c,
                  const struct http_request *request, bool needs_key);

/* A digest that tells one client from another: of its key, or of its address on a server that has
 * no keys. */
struct digest_text access_caller(const struct access *a, const struct http_connection *c,
                                 const struct http_request *request);

#endif
