/* What the hub's status codes and headers mean. */
#ifndef TRELLIS_SHARD_HUB_REPLY_H
#define TRELLIS_SHARD_HUB_REPLY_H

#include "shard/hub/http.h"

/* A header's value. Any valid value fits, so one that was cut is invalid. */
struct hub_header {
    char text[96];
};

/* A zeroed reply has seen no line. */
struct hub_reply {
    /* The status and headers of the last answer. */
    long status;
    int64_t range_start;
    struct hub_header etag, length, error_code, error_message, retry_after;
    int64_t limit_reset_s; /* when a rate limit that is used up starts afresh, or -1 */

    /* These headers are kept across redirects, since the store behind them knows nothing of the
     * repository. */
    struct hub_header commit, linked_etag, linked_size;
};

/* Takes a status line or a header line, which need not end in a NUL. */
void hub_reply_add_line(struct hub_reply *reply, const char *line, size_t n);

/* True when a redirect has already given the hash and size of the file that it leads to. */
bool hub_reply_describes_link(const struct hub_reply *reply);

/* The seconds for which the server asks to be left alone, or -1. */
int64_t hub_reply_wait_s(const struct hub_reply *reply);

/* Who gave the last answer. */
struct hub_server {
    const char *name;
    bool is_endpoint;
};

MUST_CHECK enum hub_outcome hub_reply_judge(const struct hub_reply *reply,
                                            struct hub_address address, struct hub_server server,
                                            const struct hub_settings *settings, struct error *err);

/* Describes the file, and is false unless its commit, hash and size are all valid. A valid commit
 * is kept regardless. */
bool hub_reply_file(struct hub_file *out, const struct hub_reply *reply);

#endif
