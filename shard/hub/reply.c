#include "shard/hub/reply.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/range.h"

/* The value of the header `name`, without its weak-tag mark and quotes. */
static bool match(struct hub_header *out, const char *line, const char *name)
{
    size_t n_name = strlen(name);
    if (strncasecmp(line, name, n_name) != 0 || line[n_name] != ':')
        return false;
    const char *value = line + n_name + 1;
    value += strspn(value, " \t");
    value += strncmp(value, "W/", 2) == 0 ? 2 : 0;
    value += *value == '"';
    size_t n = strcspn(value, "\"\r\n");
    snprintf(out->text, sizeof out->text, "%.*s", (int)n, value);
    return true;
}

/* The number that `text` starts with, or -1. It may have only so many digits that no sum overflows.
 */
static int64_t leading_size(const char *text)
{
    size_t n = strspn(text, "0123456789");
    return n > 0 && n <= 15 ? strtoll(text, NULL, 10) : -1;
}

/* Reads a RateLimit header, such as "api";r=7;t=20, "resolvers";r=0;t=55, in which r requests
 * remain for t seconds. */
static void read_rate_limit(struct hub_reply *reply, const char *limits)
{
    for (const char *at = strchr(limits, ';'); at; at = strchr(at + 1, ';')) {
        char reset[16];
        if (sscanf(at, "; r = 0 ; t = %15[0-9]", reset) == 1)
            reply->limit_reset_s = max_i64(reply->limit_reset_s, leading_size(reset));
    }
}

void hub_reply_add_line(struct hub_reply *reply, const char *line, size_t n)
{
    char text[160] = "";
    memcpy(text, line, (size_t)min_i64((int64_t)n, sizeof text - 1));
    if (strncmp(text, "HTTP/", 5) == 0) {
        *reply = (struct hub_reply){.status = strtol(text + strcspn(text, " "), NULL, 10),
                                    .range_start = -1,
                                    .limit_reset_s = -1,
                                    .commit = reply->commit,
                                    .linked_etag = reply->linked_etag,
                                    .linked_size = reply->linked_size};
        return;
    }
    struct hub_header range;
    if (match(&range, text, "Content-Range") && strncmp(range.text, "bytes ", 6) == 0)
        reply->range_start = leading_size(range.text + 6);
    if (strncasecmp(text, "RateLimit:", 10) == 0)
        read_rate_limit(reply, text);
    match(&reply->retry_after, text, "Retry-After");
    match(&reply->error_message, text, "X-Error-Message");
    match(&reply->etag, text, "ETag");
    match(&reply->length, text, "Content-Length");
    match(&reply->error_code, text, "X-Error-Code");
    match(&reply->commit, text, "X-Repo-Commit");
    match(&reply->linked_etag, text, "X-Linked-Etag");
    match(&reply->linked_size, text, "X-Linked-Size");
}

bool hub_reply_describes_link(const struct hub_reply *reply)
{
    return reply->linked_etag.text[0] != '\0' && reply->linked_size.text[0] != '\0';
}

int64_t hub_reply_wait_s(const struct hub_reply *reply)
{
    return reply->status == 429 && reply->limit_reset_s >= 0
               ? reply->limit_reset_s
               : leading_size(reply->retry_after.text);
}

bool hub_reply_file(struct hub_file *out, const struct hub_reply *reply)
{
    *out = (struct hub_file){0};
    const char *hash = reply->linked_etag.text[0] ? reply->linked_etag.text : reply->etag.text;
    if (!hub_commit_parse(&out->commit, reply->commit.text) || !hub_is_hash(hash))
        return false;
    memcpy(out->hash, hash, strlen(hash) + 1);
    out->size_bytes =
        leading_size(reply->linked_size.text[0] ? reply->linked_size.text : reply->length.text);
    return out->size_bytes >= 0;
}

static bool has_code(const struct hub_reply *reply, const char *code)
{
    return strcmp(reply->error_code.text, code) == 0;
}

static bool has_message(const struct hub_reply *reply, const char *opening)
{
    return strncmp(reply->error_message.text, opening, strlen(opening)) == 0;
}

/* Advises on the token that would let the request in. The advice opens with `condition`. */
static void advise_token(struct error *err, const char *condition, struct hub_server server,
                         const struct hub_settings *settings)
{
    if (!server.is_endpoint)
        error_advise(err,
                     "%sset HF_ENDPOINT to the hub itself, as no token follows a redirect to "
                     "another host",
                     condition);
    else if (settings->withholds_token)
        error_advise(err,
                     "%sunset HF_HUB_DISABLE_IMPLICIT_TOKEN, which keeps any token from being "
                     "sent, and set HF_TOKEN",
                     condition);
    else if (settings->token)
        error_advise(err, "%scheck that the token in %s is current and may read it", condition,
                     settings->token_origin);
    else
        error_advise(err, "%sset HF_TOKEN to a token that may read it%s", condition,
                     settings->expects_oidc ? ", as HF_OIDC_RESOURCE is not supported" : "");
}

/* The hub answers 401 for a model that does not exist, as it does for a private one. */
static enum hub_outcome judge_refusal(const struct hub_reply *reply, struct hub_address address,
                                      struct hub_server server, const struct hub_settings *settings,
                                      struct error *err)
{
    if (has_code(reply, "RevisionNotFound")) {
        error_fill(err, ERROR_INPUT, "%s has no revision \"%s\" of it; check the text after the @",
                   server.name, address.revision);
        return HUB_NO_REVISION;
    }
    if (has_code(reply, "GatedRepo")) {
        error_fill(err, ERROR_INPUT, "the model is gated (HTTP %ld)", reply->status);
        advise_token(err, "accept its terms on its page on the hub, and ", server, settings);
    } else if (has_message(reply, "Access to this resource is disabled")) {
        error_fill(err, ERROR_INPUT, "%s has disabled the model; name another", server.name);
    } else if (has_message(reply, "Invalid credentials") && settings->token) {
        error_fill(err, ERROR_INPUT,
                   "%s rejects the token in %s, which is wrong or has expired; set HF_TOKEN to a "
                   "current one",
                   server.name, settings->token_origin);
    } else if (reply->linked_etag.text[0] != '\0') {
        error_fill(err, ERROR_INPUT,
                   "the hub has %s, but %s, which stores it, answered HTTP %ld; check that no "
                   "proxy or firewall blocks that host, or try again later",
                   address.file, server.name, reply->status);
    } else {
        error_fill(err, ERROR_INPUT,
                   "there is no such local folder, and %s answered HTTP %ld for its %s",
                   server.name, reply->status, address.file);
        advise_token(err, "check the name for a typo, and if the model is private or gated, ",
                     server, settings);
        if (reply->status == 404 && (has_code(reply, "EntryNotFound") || has_code(reply, "")))
            return HUB_NOT_FOUND;
    }
    return HUB_FAILED;
}

enum hub_outcome hub_reply_judge(const struct hub_reply *reply, struct hub_address address,
                                 struct hub_server server, const struct hub_settings *settings,
                                 struct error *err)
{
    long status = reply->status;
    if (status == 200 || status == 206 || (status / 100 == 3 && hub_reply_describes_link(reply)))
        return HUB_DONE;
    if (has_code(reply, "EgressLimitReached")) {
        error_fill(err, ERROR_INPUT,
                   "%s says that its limit on downloads is reached (HTTP %ld); try again later",
                   server.name, status);
        return HUB_FAILED;
    }
    if (status == 401 || status == 403 || status == 404)
        return judge_refusal(reply, address, server, settings, err);
    error_fill(err, ERROR_INPUT, "%s answered HTTP %ld for %s", server.name, status, address.file);
    if (status != 408 && status != 429 && status < 500) {
        error_advise(err, "check HF_ENDPOINT and the proxy variables");
        return HUB_FAILED;
    }
    if (hub_reply_wait_s(reply) > 0)
        error_advise(err, "try again in %" PRId64 " s", hub_reply_wait_s(reply) + 1);
    else
        error_advise(err, "try again later");
    return HUB_INTERRUPTED;
}
