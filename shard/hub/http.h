/* Requests to the hub, on libcurl. A file is at <endpoint>/<repository>/resolve/<revision>/<file>.
 *
 * Redirects are followed here, one by one: the hub describes a file in the redirect itself, and
 * the token goes only to the endpoint's own scheme, host and port. No text from a server reaches a
 * message, so none can echo the token. */
#ifndef TRELLIS_SHARD_HUB_HTTP_H
#define TRELLIS_SHARD_HUB_HTTP_H

#include <stddef.h>
#include <stdint.h>

#include "shard/hub/cache.h"
#include "shard/hub/settings.h"

struct hub_http;

struct hub_address {
    const char *repository, *revision, *file;
};

/* A call fills its error unless the outcome is HUB_DONE. */
enum hub_outcome {
    HUB_DONE,
    HUB_NOT_FOUND,   /* the file is absent; with no commit in the answer, perhaps the model is */
    HUB_NO_REVISION, /* the model has no such branch, tag or commit */
    HUB_INTERRUPTED, /* a network fault or a busy server, which may pass */
    HUB_UNREACHABLE, /* a lasting fault: a refused certificate, or no attempts left */
    HUB_FAILED,
};

struct hub_file {
    struct hub_commit commit;         /* empty when the hub did not say */
    char hash[HUB_SHA256_DIGITS + 1]; /* SHA-256 for a large file, else git's SHA-1 */
    int64_t size_bytes;
};

/* Takes bytes that start at `offset` in the file. False ends the transfer as HUB_FAILED. */
struct hub_sink {
    bool (*take)(void *state, int64_t offset, const char *bytes, size_t n, struct error *err);
    void *state;
};

/* Starts a client, which borrows the settings and their arena. Close it after a failure too. */
MUST_CHECK bool hub_http_open(struct hub_http **out, const struct hub_settings *settings,
                              struct error *err);
void hub_http_close(struct hub_http *http);

/* The endpoint for messages, without any password that its address holds. */
const char *hub_http_server(const struct hub_http *http);

/* Asks for a file's commit, hash and size. Without `retry` it makes one attempt. The outcome is
 * never HUB_INTERRUPTED. */
MUST_CHECK enum hub_outcome hub_http_describe(struct hub_file *out, struct hub_http *http,
                                              struct hub_address address, bool retry,
                                              struct error *err);

/* Asks for the bytes from `offset` up to `end`, or, if that is 0, for all the rest. A server may
 * send the whole file instead. */
MUST_CHECK enum hub_outcome hub_http_read(struct hub_sink sink, struct hub_http *http,
                                          struct hub_address address, int64_t offset, int64_t end,
                                          struct error *err);

/* How long to wait after the last request, which was the n-th in a row to fail. False when there
 * is to be no other attempt. */
bool hub_http_plan_retry(double *wait_s, const struct hub_http *http, int32_t n_failures,
                         const struct error *cause);

#endif
