#include "serve/http/access.h"

#include <ctype.h>
#include <event2/http.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

bool access_add_keys(struct access *a, const char *keys, const char *source, struct error *err)
{
    static const char SPACES[] = " \t\r\n";
    if (!keys[strspn(keys, SPACES)])
        return error_input(err, "%s is empty; give it a key, or leave it out", source);
    for (size_t n; *(keys += strspn(keys, SPACES)); keys += n) {
        n = strcspn(keys, SPACES);
        for (size_t i = 0; i < n; i++)
            if (keys[i] < ' ' || keys[i] > '~')
                return error_input(err, "a key in %s is not printable ASCII; choose one that is",
                                   source);
        a->keys = memory_resize(a->keys, (size_t)a->n_keys + 1, sizeof *a->keys);
        a->keys[a->n_keys++] = sha256_of(keys, n);
    }
    return true;
}

/* Spells an origin as a browser sends it: in lower case, with no final slash and no usual port.
 * NULL if the text is no origin. */
static char *spell_origin(const char *text)
{
    struct evhttp_uri *url = evhttp_uri_parse(text);
    if (!url)
        return NULL;
    const char *scheme = evhttp_uri_get_scheme(url), *host = evhttp_uri_get_host(url);
    int port = evhttp_uri_get_port(url);
    struct buffer origin = {0};
    if (scheme && host && *host && !strchr(host, '*') && strlen(evhttp_uri_get_path(url)) <= 1) {
        int usual_port = strcasecmp(scheme, "http") == 0    ? 80
                         : strcasecmp(scheme, "https") == 0 ? 443
                                                            : -1;
        buffer_format(&origin, "%s://%s", scheme, host);
        if (port >= 0 && port != usual_port)
            buffer_format(&origin, ":%d", port);
    }
    for (size_t i = 0; i < origin.size; i++)
        origin.data[i] = (char)tolower((unsigned char)origin.data[i]);
    evhttp_uri_free(url);
    return origin.data;
}

/* A page that was opened from a file has the origin "null". */
static bool add_origin(struct access *a, const char *text, struct error *err)
{
    bool is_word = strcmp(text, "*") == 0 || strcmp(text, "null") == 0;
    char *origin = is_word ? string_copy(text) : spell_origin(text);
    if (!origin)
        return error_input(err,
                           "--allowed-origins has \"%s\", which is not an origin; give a scheme, a "
                           "host and any port, as in http://localhost:5173, or \"*\" for all",
                           text);
    json_object_set_new(a->origins, origin, json_true());
    free(origin);
    return true;
}

static bool add_json_origins(struct access *a, const char *list, struct error *err)
{
    json_t *array = json_loads(list, 0, NULL);
    bool is_list = array != NULL, ok = true;
    for (size_t i = 0; ok && is_list && i < json_array_size(array); i++) {
        const char *text = json_string_value(json_array_get(array, i));
        is_list = text != NULL;
        ok = !text || add_origin(a, text, err);
    }
    json_decref(array);
    return is_list ? ok
                   : error_input(err,
                                 "--allowed-origins is %s, which is not a JSON list of strings; "
                                 "quote it for the shell, as in '[\"http://localhost:5173\"]'",
                                 list);
}

bool access_add_origins(struct access *a, const char *list, struct error *err)
{
    a->origins = a->origins ? a->origins : json_object();
    if (list[strspn(list, " ")] == '[')
        return add_json_origins(a, list, err);
    char *copy = string_copy(list), *rest = NULL;
    bool ok = true;
    for (char *text = strtok_r(copy, ", ", &rest); ok && text; text = strtok_r(NULL, ", ", &rest))
        ok = add_origin(a, text, err);
    free(copy);
    return ok;
}

void access_close(struct access *a)
{
    free(a->keys);
    json_decref(a->origins);
    *a = (struct access){0};
}

/* The digest of the key that a request bears, or NULL if that is none of ours. Digests are
 * compared, so that the time taken tells nothing about a key. */
static const struct digest *find_key(const struct access *a, const struct http_request *request)
{
    static const char scheme[] = "Bearer ";
    const char *sent = request->fields[HTTP_AUTHORIZATION].data;
    if (!sent || strncasecmp(sent, scheme, strlen(scheme)) != 0)
        return NULL;
    sent += strlen(scheme);
    sent += strspn(sent, " ");
    struct digest digest = sha256_of(sent, strlen(sent));
    for (int32_t i = 0; i < a->n_keys; i++)
        if (digest_equal(digest, a->keys[i]))
            return &a->keys[i];
    return NULL;
}

/* Extensions and desktop programs have schemes of their own, and the user has installed them. */
static bool is_web_page(const char *origin)
{
    return strncmp(origin, "http", 4) == 0 || strcmp(origin, "null") == 0;
}

static void answer_preflight(struct http_connection *c, const struct http_request *request)
{
    const char *headers = request->fields[HTTP_PREFLIGHT_HEADERS].data;
    http_add_header(c, "Access-Control-Allow-Methods", "GET, POST");
    if (headers)
        http_add_header(c, "Access-Control-Allow-Headers", headers);
    http_add_header(c, "Access-Control-Allow-Private-Network", "true");
    http_add_header(c, "Access-Control-Max-Age", "600");
    http_reply(c, 204, NULL, (struct buffer){0});
}

/* Any page may POST plain text without a preflight, and time the reply. So a server without keys
 * refuses a page by its origin. */
void access_check(const struct access *a, struct http_connection *c,
                  const struct http_request *request, bool needs_key)
{
    const char *origin = request->fields[HTTP_ORIGIN].data;
    bool is_allowed =
        origin && (json_object_get(a->origins, "*") || json_object_get(a->origins, origin));
    bool is_preflight = origin && request->fields[HTTP_PREFLIGHT_METHOD].data &&
                        strcmp(request->method, "OPTIONS") == 0;
    if (a->origins)
        http_add_header(c, "Vary", "Origin");
    if (is_allowed) {
        http_add_header(c, "Access-Control-Allow-Origin", origin);
        http_add_header(c, "Access-Control-Expose-Headers", "Retry-After");
    }
    if (is_allowed && is_preflight)
        answer_preflight(c, request);
    else if (is_preflight || (origin && !is_allowed && a->n_keys == 0 && is_web_page(origin)))
        http_reply_error(c, 403,
                         "pages from %.200s may not use this server; name that origin in "
                         "--allowed-origins",
                         origin);
    else if (needs_key && a->n_keys > 0 && !find_key(a, request))
        http_reply_error(c, 401, "send the server's key as \"Authorization: Bearer KEY\"");
}

struct digest_text access_caller(const struct access *a, const struct http_connection *c,
                                 const struct http_request *request)
{
    const struct digest *key = find_key(a, request);
    const char *address = http_peer_address(c);
    return digest_text(key ? *key : sha256_of(address, strlen(address)));
}
