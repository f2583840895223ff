#include "serve/http/request.h"

#include <event2/http.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/range.h"

enum { MAX_HEAD_BYTES = 64 << 10 };

static const char BLANKS[] = " \t", DIGITS[] = "0123456789";

static const char *const field_names[N_HTTP_FIELDS] = {
    [HTTP_AUTHORIZATION] = "Authorization",
    [HTTP_CONNECTION] = "Connection",
    [HTTP_CONTENT_ENCODING] = "Content-Encoding",
    [HTTP_CONTENT_LENGTH] = "Content-Length",
    [HTTP_EXPECT] = "Expect",
    [HTTP_ORIGIN] = "Origin",
    [HTTP_PREFLIGHT_HEADERS] = "Access-Control-Request-Headers",
    [HTTP_PREFLIGHT_METHOD] = "Access-Control-Request-Method",
    [HTTP_TRANSFER_ENCODING] = "Transfer-Encoding",
};

/* Takes one line, or leaves *out NULL until a whole one has come. Free *out even after a failure.
 */
static bool take_line(char **out, struct http_request *r, struct evbuffer *input,
                      struct api_failure *f)
{
    size_t n = 0, n_before = evbuffer_get_length(input);
    *out = evbuffer_readln(input, &n, EVBUFFER_EOL_CRLF);
    r->n_line_bytes += n_before - evbuffer_get_length(input);
    if (r->n_line_bytes + (*out ? 0 : n_before) > MAX_HEAD_BYTES)
        return api_fail(f, 400, "the request's %s is larger than %s; send a shorter one",
                        r->phase < HTTP_AT_BODY ? "head" : "chunk line or trailer",
                        size_text(MAX_HEAD_BYTES).text);
    return !*out || strcspn(*out, "\r") == n ||
           api_fail(f, 400, "a line holds a NUL or a lone CR; send plain HTTP/1.1, without TLS");
}

/* The path of a request's target, or NULL if it holds a NUL. A proxy's clients send a whole URL. */
static char *decode_path(char *target)
{
    struct evhttp_uri *url =
        *target == '/' ? NULL : evhttp_uri_parse_with_flags(target, EVHTTP_URI_NONCONFORMANT);
    target[strcspn(target, "?#")] = '\0';
    size_t n = 0;
    char *path = evhttp_uridecode(url ? evhttp_uri_get_path(url) : target, false, &n);
    if (url)
        evhttp_uri_free(url);
    if (path && strlen(path) == n)
        return path;
    free(path);
    return NULL;
}

/* Empty lines may come before the request line. */
static bool read_request_line(struct http_request *r, char *line, struct api_failure *f)
{
    char *rest = NULL, *method = strtok_r(line, BLANKS, &rest);
    if (!method)
        return true;
    char *target = strtok_r(NULL, BLANKS, &rest), *version = strtok_r(NULL, BLANKS, &rest);
    if (!version || strncmp(version, "HTTP/", 5) != 0 || strtok_r(NULL, BLANKS, &rest) ||
        !(r->path = decode_path(target)))
        return api_fail(f, 400,
                        "this is not an HTTP request; start with a line such as \"GET /health "
                        "HTTP/1.1\", with %%20 for a space in the path");
    if (strncmp(version, "HTTP/1.", 7) != 0)
        return api_fail(f, 505, "the server does not speak %.20s; use HTTP/1.1", version);
    r->method = string_copy(method);
    r->is_http_1_0 = strcmp(version, "HTTP/1.0") == 0;
    r->phase = HTTP_AT_FIELD;
    return true;
}

static void add_value(struct buffer *field, const char *separator, const char *value)
{
    value += strspn(value, BLANKS);
    size_t n = strlen(value);
    while (n > 0 && strchr(BLANKS, value[n - 1]))
        n--;
    buffer_format(field, "%s%.*s", field->size > 0 && n > 0 ? separator : "", (int)n, value);
}

/* A line that starts with a blank continues the one before. */
static bool read_field(struct http_request *r, char *line, struct api_failure *f)
{
    size_t n_name = strcspn(line, ": \t");
    if (n_name == 0 && *line != ':') {
        if (r->last_field)
            add_value(r->last_field, " ", line);
        return true;
    }
    if (n_name == 0 || line[n_name] != ':')
        return api_fail(f, 400, "the header \"%.*s\" is broken; write it as \"Name: value\"",
                        (int)min_i64((int64_t)n_name, 100), line);
    line[n_name] = '\0';
    r->last_field = NULL;
    for (int32_t i = 0; i < N_HTTP_FIELDS; i++)
        if (strcasecmp(line, field_names[i]) == 0)
            add_value(r->last_field = &r->fields[i], ", ", line + n_name + 1);
    return true;
}

static bool has_token(const char *list, const char *token)
{
    for (size_t n; list && *(list += strspn(list, ", \t")); list += n) {
        n = strcspn(list, ", \t");
        if (n == strlen(token) && strncasecmp(list, token, n) == 0)
            return true;
    }
    return false;
}

/* Content-Length may be given more than once, if the values are equal. */
static bool read_length(uint64_t *out, const char *text, struct api_failure *f)
{
    size_t n = strspn(text, DIGITS);
    const char *rest = text + n;
    while (n > 0 && strncmp(rest, ", ", 2) == 0 && strncmp(rest + 2, text, n) == 0)
        rest += 2 + n;
    *out = strtoull(text, NULL, 10);
    return (n > 0 && !*rest) ||
           api_fail(f, 400, "Content-Length is \"%.100s\", but must be the body's size in bytes",
                    text);
}

/* Works out how the body is framed. A request with both a length and chunks is the last of its
 * connection, because a proxy in front of us may have taken it to end elsewhere. */
static bool end_head(struct http_request *r, struct api_failure *f)
{
    const char *transfer = r->fields[HTTP_TRANSFER_ENCODING].data;
    const char *length = r->fields[HTTP_CONTENT_LENGTH].data;
    const char *wish = r->fields[HTTP_CONNECTION].data;
    const struct buffer *encoding = &r->fields[HTTP_CONTENT_ENCODING];
    if (transfer && strcasecmp(transfer, "chunked") != 0)
        return api_fail(f, has_token(transfer, "chunked") ? 501 : 400,
                        "Transfer-Encoding is \"%.100s\", but must be chunked, or absent",
                        transfer);
    if (!transfer && length && !read_length(&r->n_data_bytes_left, length, f))
        return false;
    r->is_chunked = transfer != NULL;
    r->keeps_alive = !has_token(wish, "close") && !(transfer && (length || r->is_http_1_0)) &&
                     (!r->is_http_1_0 || has_token(wish, "keep-alive"));
    r->expects_continue = !r->is_http_1_0 && has_token(r->fields[HTTP_EXPECT].data, "100-continue");
    r->phase = r->is_chunked || r->n_data_bytes_left > 0 ? HTTP_AT_BODY : HTTP_AT_END;
    r->n_line_bytes = 0;
    for (const char *const *c = (const char *const[]){"gzip", "deflate", "br", "zstd", NULL}; *c;
         c++)
        if (has_token(encoding->data, *c))
            return api_fail(f, 415, "Content-Encoding is %s; send the body uncompressed", *c);
    return true;
}

/* A chunk's extensions follow a semicolon, and are ignored. */
static bool read_chunk_size(struct http_request *r, const char *line, struct api_failure *f)
{
    size_t n = strspn(line, "0123456789abcdefABCDEF");
    char next = line[n + strspn(line + n, BLANKS)];
    if (n == 0 || (next != '\0' && next != ';'))
        return api_fail(f, 400,
                        "a chunk starts with \"%.40s\", but must start with its size in hex", line);
    r->n_data_bytes_left = strtoull(line, NULL, 16);
    r->phase = r->n_data_bytes_left > 0 ? HTTP_AT_DATA : HTTP_AT_TRAILER;
    r->n_line_bytes = 0;
    return true;
}

static bool read_line(struct http_request *r, char *line, struct api_failure *f)
{
    switch (r->phase) {
    case HTTP_AT_START:
        return read_request_line(r, line, f);
    case HTTP_AT_FIELD:
        return *line ? read_field(r, line, f) : end_head(r, f);
    case HTTP_AT_CHUNK:
        return read_chunk_size(r, line, f);
    case HTTP_AT_CHUNK_END:
        r->phase = HTTP_AT_CHUNK;
        return !*line ||
               api_fail(f, 400, "a chunk is longer than its size says; count it in bytes");
    default: /* the trailer's fields are ignored */
        r->phase = *line ? HTTP_AT_TRAILER : HTTP_AT_END;
        return true;
    }
}

/* Reads lines until data or the end comes, or no whole line is left. */
static bool read_lines(struct http_request *r, struct evbuffer *input, struct api_failure *f)
{
    bool ok = true;
    for (bool has_line = true; ok && has_line && r->phase != HTTP_AT_BODY &&
                               r->phase != HTTP_AT_DATA && r->phase != HTTP_AT_END;) {
        char *line = NULL;
        ok = take_line(&line, r, input, f) && (!line || read_line(r, line, f));
        has_line = line != NULL;
        free(line);
    }
    return ok;
}

bool http_read_head(struct http_request *r, struct evbuffer *input, struct api_failure *f)
{
    return r->phase >= HTTP_AT_BODY || read_lines(r, input, f);
}

static void read_data(struct http_request *r, struct evbuffer *input)
{
    size_t n = evbuffer_get_length(input);
    n = n < r->n_data_bytes_left ? n : (size_t)r->n_data_bytes_left;
    buffer_append(&r->body, evbuffer_pullup(input, (ev_ssize_t)n), n);
    evbuffer_drain(input, n);
    r->n_data_bytes_left -= n;
    if (r->n_data_bytes_left == 0)
        r->phase = r->is_chunked ? HTTP_AT_CHUNK_END : HTTP_AT_END;
}

bool http_read_body(struct http_request *r, struct evbuffer *input, size_t max_bytes,
                    struct api_failure *f)
{
    if (r->phase == HTTP_AT_BODY)
        r->phase = r->is_chunked ? HTTP_AT_CHUNK : HTTP_AT_DATA;
    while (read_lines(r, input, f)) {
        if (r->n_data_bytes_left > max_bytes - r->body.size)
            return api_fail(f, 413, "the body is larger than %s; send less, or raise --max-body-mb",
                            size_text((int64_t)max_bytes).text);
        if (r->phase != HTTP_AT_DATA || evbuffer_get_length(input) == 0)
            return true;
        read_data(r, input);
    }
    return false;
}

void http_request_close(struct http_request *r)
{
    free(r->method);
    free(r->path);
    for (int32_t i = 0; i < N_HTTP_FIELDS; i++)
        buffer_close(&r->fields[i]);
    buffer_close(&r->body);
    *r = (struct http_request){0};
}
