#include "shard/hub_reply.h"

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

/* The number that `text` starts with, or -1. Few enough digits that no sum overflows. */
static int64_t leading_size(const char *text)
{
    size_t n = strspn(text, "0123456789");
    return n > 0 && n <= 15 ? strtoll(text, NULL, 10) : -1;
}

void hub_reply_add_line(struct hub_reply *reply, const char *line, size_t n)
{
    char text[160] = "";
    memcpy(text, line, (size_t)min_i64((int64_t)n, sizeof text - 1));
    if (strncmp(text, "HTTP/", 5) == 0) {
        *reply = (struct hub_reply){.status = strtol(text + strcspn(text, " "), NULL, 10),
                                    .range_start = -1,
                                    .commit = reply->commit,
                                    .linked_etag = reply->linked_etag,
                                    .linked_size = reply->linked_size};
        return;
    }
    struct hub_header range;
    if (match(&range, text, "Content-Range") && strncmp(range.text, "bytes ", 6) == 0)
        reply->range_start = leading_size(range.text + 6);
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

bool hub_reply_file(struct hub_file *out, const struct hub_reply *reply)
{
    *out = (struct hub_file){0};
    const char *hash = reply->linked_etag.text[0] ? reply->linked_etag.text : reply->etag.text;
    if (!hub_commit_parse(&out->commit, reply->commit.text) ||
        !(hub_is_hex(hash, HUB_SHA1_DIGITS) || hub_is_hex(hash, HUB_SHA256_DIGITS)))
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

/* The hub answers 401 for a model that does not exist, as it does for a private one. */
static enum hub_outcome judge_refusal(const struct hub_reply *reply, struct hub_address address,
                                      const char *server, bool has_token, struct error *err)
{
    const char *token_advice = has_token ? "check that HF_TOKEN, or the stored token, may read it"
                                         : "set HF_TOKEN to a token that may read it";
    if (has_code(reply, "GatedRepo")) {
        error_fill(err, ERROR_INPUT,
                   "the model is gated (HTTP %ld); accept its terms on its page on the hub, and %s",
                   reply->status, token_advice);
        return HUB_FAILED;
    }
    if (has_code(reply, "RevisionNotFound")) {
        error_fill(err, ERROR_INPUT, "%s has no revision \"%s\" of it; check the text after the @",
                   server, address.revision);
        return HUB_FAILED;
    }
    error_fill(err, ERROR_INPUT,
               "there is no such local folder, and %s answered HTTP %ld for its %s; check the name "
               "for a typo, and if the model is private or gated, %s",
               server, reply->status, address.file, token_advice);
    return reply->status == 404 && !has_code(reply, "RepoNotFound") ? HUB_NOT_FOUND : HUB_FAILED;
}

enum hub_outcome hub_reply_judge(const struct hub_reply *reply, struct hub_address address,
                                 const char *server, bool has_token, struct error *err)
{
    long status = reply->status;
    if (status == 200 || status == 206 || (status / 100 == 3 && hub_reply_describes_link(reply)))
        return HUB_DONE;
    if (status == 401 || status == 403 || status == 404)
        return judge_refusal(reply, address, server, has_token, err);
    bool is_busy = status == 408 || status == 429 || status >= 500;
    error_fill(err, ERROR_INPUT, "%s answered HTTP %ld for %s; %s", server, status, address.file,
               is_busy ? "try again later" : "check HF_ENDPOINT and the proxy variables");
    return is_busy ? HUB_INTERRUPTED : HUB_FAILED;
}
