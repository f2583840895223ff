#include "shard/hub/http.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/range.h"
#include "shard/hub/reply.h"

enum { MAX_REDIRECTS = 10, MAX_IGNORED_BYTES = 1 << 20 };

/* The hub's rate limits start afresh every five minutes, so a longer wait is some other matter. */
enum { MAX_ATTEMPTS = 6, MAX_BACK_OFF_S = 8, MAX_ASKED_WAIT_S = 600 };

struct hub_http {
    const struct hub_settings *settings;
    CURL *curl;
    const char *origin; /* of the endpoint */
    struct curl_slist *headers, *headers_with_token;

    /* What became of the last request. */
    char fault[CURL_ERROR_SIZE];
    bool was_busy;
    int64_t asked_wait_s; /* the wait that the server asked for, or -1 */
};

/* One request and the redirects that follow it. */
struct request {
    struct hub_http *http;
    struct hub_address address;
    const struct hub_sink *sink; /* NULL for HEAD */
    long timeout_s;              /* for a HEAD; 0 for a download */
    int64_t offset, end, n_taken;
    size_t n_ignored; /* bytes of error pages, which must not go on for ever */
    bool sink_failed;
    struct hub_reply reply;
    struct error *err;
};

/* The scheme://host:port of a URL, or NULL for one that is not HTTP. */
static const char *origin_of(struct arena *arena, const char *url)
{
    const char *origin = NULL;
    char *scheme = NULL, *host = NULL, *port = NULL;
    CURLU *parts = curl_url();
    if (parts && curl_url_set(parts, CURLUPART_URL, url, 0) == CURLUE_OK &&
        curl_url_get(parts, CURLUPART_SCHEME, &scheme, 0) == CURLUE_OK &&
        curl_url_get(parts, CURLUPART_HOST, &host, 0) == CURLUE_OK &&
        curl_url_get(parts, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) == CURLUE_OK &&
        (strcmp(scheme, "http") == 0 || strcmp(scheme, "https") == 0) && strlen(host) < 256)
        origin = hub_format(arena, "%s://%s:%s", scheme, host, port);
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(parts);
    return origin;
}

static bool is_plain(const char *origin)
{
    return strncmp(origin, "http:", 5) == 0;
}

static size_t on_header(char *line, size_t unit, size_t n, void *state)
{
    hub_reply_add_line(&((struct request *)state)->reply, line, unit * n);
    return unit * n;
}

static size_t on_body(char *bytes, size_t unit, size_t n, void *state)
{
    struct request *request = state;
    const struct hub_reply *reply = &request->reply;
    n *= unit;
    if (!request->sink || (reply->status != 200 && reply->status != 206)) {
        request->n_ignored += n;
        return request->n_ignored <= MAX_IGNORED_BYTES ? n : 0;
    }
    int64_t offset = (reply->status == 206 ? reply->range_start : 0) + request->n_taken;
    request->n_taken += (int64_t)n;
    request->sink_failed =
        !request->sink->take(request->sink->state, offset, bytes, n, request->err);
    return request->sink_failed ? 0 : n;
}

static void configure(struct hub_http *http)
{
    const struct hub_settings *settings = http->settings;
    CURL *curl = http->curl;
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "trellis-dist/" TRELLIS_VERSION);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, http->fault);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 1L << 19);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT,
                     (long)min_i64(settings->answer_timeout_s, settings->stall_timeout_s));
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 64L);
    if (settings->ca_file) {
        curl_easy_setopt(curl, CURLOPT_CAINFO, settings->ca_file);
        curl_easy_setopt(curl, CURLOPT_PROXY_CAINFO, settings->ca_file);
    }
    if (settings->ca_folder) {
        curl_easy_setopt(curl, CURLOPT_CAPATH, settings->ca_folder);
        curl_easy_setopt(curl, CURLOPT_PROXY_CAPATH, settings->ca_folder);
    }

    /* A compressed answer would have another length and another tag. */
    static const char as_stored[] = "Accept-Encoding: identity";
    http->headers = curl_slist_append(NULL, as_stored);
    http->headers_with_token = curl_slist_append(NULL, as_stored);
    if (settings->token)
        http->headers_with_token = curl_slist_append(
            http->headers_with_token,
            hub_format(settings->arena, "Authorization: Bearer %s", settings->token));
}

bool hub_http_open(struct hub_http **out, const struct hub_settings *settings, struct error *err)
{
    struct hub_http *http = *out = arena_take(settings->arena, 1, sizeof *http);
    http->settings = settings;
    http->curl = curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK ? curl_easy_init() : NULL;
    if (!http->curl)
        return error_runtime(err, "libcurl cannot start; check its installation");
    configure(http);
    http->origin = origin_of(settings->arena, settings->endpoint);
    return http->origin ||
           error_input(err,
                       "HF_ENDPOINT is not an http:// or https:// address; correct or unset it");
}

const char *hub_http_server(const struct hub_http *http)
{
    return http->origin;
}

void hub_http_close(struct hub_http *http)
{
    if (!http)
        return;
    curl_easy_cleanup(http->curl);
    curl_slist_free_all(http->headers);
    curl_slist_free_all(http->headers_with_token);
    curl_global_cleanup(); /* does nothing if libcurl did not start */
}

static char *with_segment(const struct hub_http *http, const char *url, const char *text, size_t n)
{
    char *escaped = curl_easy_escape(http->curl, text, (int)n);
    char *longer = hub_format(http->settings->arena, "%s/%s", url, escaped ? escaped : "");
    curl_free(escaped);
    return longer;
}

/* A revision such as refs/pr/1 is one segment; a file keeps its slashes. */
static char *url_of(const struct hub_http *http, struct hub_address address)
{
    const struct hub_settings *settings = http->settings;
    char *url =
        hub_format(settings->arena, "%s/%s/resolve", settings->endpoint, address.repository);
    url = with_segment(http, url, address.revision, strlen(address.revision));
    for (const char *part = address.file; *part;) {
        size_t n = strcspn(part, "/");
        url = with_segment(http, url, part, n);
        part += n + (part[n] == '/');
    }
    return url;
}

static enum hub_outcome judge_fault(const struct hub_http *http, CURLcode code, const char *origin,
                                    struct error *err)
{
    bool is_trust = code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
    /* libcurl quotes a proxy's address that it cannot use, with the password in it. */
    bool is_quotable = http->fault[0] != '\0' && !strchr(http->fault, '@');
    error_fill(err, ERROR_INPUT, "cannot reach %s: %s; %s", origin,
               is_quotable ? http->fault : curl_easy_strerror(code),
               is_trust ? "name your site's certificates in REQUESTS_CA_BUNDLE"
                        : "check the network, HF_ENDPOINT and the proxy variables");
    return is_trust ? HUB_UNREACHABLE : HUB_INTERRUPTED;
}

static CURLcode send_once(struct request *request, const char *url, const char *origin)
{
    struct hub_http *http = request->http;
    CURL *curl = http->curl;
    bool is_endpoint = strcmp(origin, http->origin) == 0;
    char range[48];
    int n = snprintf(range, sizeof range, "%" PRId64 "-", request->offset);
    if (request->end > 0)
        snprintf(range + n, sizeof range - (size_t)n, "%" PRId64, request->end - 1);
    /* libcurl reads every proxy variable but this spelling, which other hub clients do read. */
    const char *proxy = is_plain(origin) && !getenv("http_proxy") ? getenv("HTTP_PROXY") : NULL;

    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_PROXY, proxy);
    curl_easy_setopt(curl, request->sink ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, request->timeout_s);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME,
                     request->sink ? http->settings->stall_timeout_s : 0L);
    curl_easy_setopt(curl, CURLOPT_RANGE, request->offset > 0 || request->end > 0 ? range : NULL);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER,
                     is_endpoint ? http->headers_with_token : http->headers);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, request);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, request);
    http->fault[0] = '\0';
    return curl_easy_perform(curl);
}

/* Where the last answer leads, or NULL. A HEAD stops as soon as it knows the file. */
static char *next_url(const struct request *request)
{
    char *url = NULL;
    if (request->sink || !hub_reply_describes_link(&request->reply))
        curl_easy_getinfo(request->http->curl, CURLINFO_REDIRECT_URL, &url);
    return url ? arena_copy(request->http->settings->arena, url, strlen(url)) : NULL;
}

static enum hub_outcome perform(struct request *request)
{
    struct hub_http *http = request->http;
    const char *origin = http->origin;
    CURLcode code = CURLE_OK;
    char *url = url_of(http, request->address);
    http->was_busy = false;
    http->asked_wait_s = -1;
    for (int32_t n_redirects = 0; url && n_redirects <= MAX_REDIRECTS; n_redirects++) {
        origin = origin_of(http->settings->arena, url);
        if (!origin || (is_plain(origin) && !is_plain(http->origin)))
            break;
        code = send_once(request, url, origin);
        url = code == CURLE_OK ? next_url(request) : NULL;
    }
    if (url) {
        error_fill(
            request->err, ERROR_INPUT,
            "%s redirects %s in a circle, or to an unsafe kind of address; check HF_ENDPOINT",
            http->origin, request->address.file);
        return HUB_FAILED;
    }
    if (request->sink_failed)
        return HUB_FAILED;
    if (code != CURLE_OK)
        return judge_fault(http, code, origin, request->err);
    struct hub_server server = {origin, strcmp(origin, http->origin) == 0};
    enum hub_outcome outcome =
        hub_reply_judge(&request->reply, request->address, server, http->settings, request->err);
    http->was_busy = outcome == HUB_INTERRUPTED;
    http->asked_wait_s = hub_reply_wait_s(&request->reply);
    return outcome;
}

/* Each attempt waits longer for its answer, as a mirror may fetch a file before it describes it. */
enum hub_outcome hub_http_describe(struct hub_file *out, struct hub_http *http,
                                   struct hub_address address, bool retry, struct error *err)
{
    for (int32_t attempt = 1;; attempt++) {
        long timeout_s = attempt * http->settings->answer_timeout_s;
        struct request request = {http, address, .timeout_s = timeout_s, .err = err};
        enum hub_outcome outcome = perform(&request);
        if (!hub_reply_file(out, &request.reply) && outcome == HUB_DONE) {
            error_fill(
                err, ERROR_INPUT,
                "%s gave no valid commit, hash and size for %s; check that HF_ENDPOINT names a "
                "Hugging Face hub, and that no proxy answers in its place",
                http->origin, address.file);
            return HUB_FAILED;
        }
        double wait_s = 0;
        if (outcome != HUB_INTERRUPTED)
            return outcome;
        if (!retry || !hub_http_plan_retry(&wait_s, http, attempt, err))
            return HUB_UNREACHABLE;
        clock_sleep(wait_s);
    }
}

enum hub_outcome hub_http_read(struct hub_sink sink, struct hub_http *http,
                               struct hub_address address, int64_t offset, int64_t end,
                               struct error *err)
{
    return perform(
        &(struct request){http, address, &sink, .offset = offset, .end = end, .err = err});
}

/* The hub rounds the wait that it asks for down, so one second is added, in one step or, for a wait
 * of 0, over the attempts. With no such word, a busy server gets 23 s in all, and the network 5. */
bool hub_http_plan_retry(double *wait_s, const struct hub_http *http, int32_t n_failures,
                         const struct error *cause)
{
    if (n_failures >= MAX_ATTEMPTS || http->asked_wait_s > MAX_ASKED_WAIT_S)
        return false;
    if (!http->was_busy)
        *wait_s = n_failures / 3.0;
    else if (http->asked_wait_s < 0)
        *wait_s = min_i32(1 << (n_failures - 1), MAX_BACK_OFF_S);
    else
        *wait_s = http->asked_wait_s > 0 ? (double)http->asked_wait_s + 1 : 0.25;
    log_info("%.*s; trying again in %.1f s", (int)strcspn(cause->message, ";"), cause->message,
             *wait_s);
    return true;
}
