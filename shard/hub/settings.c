#include "shard/hub/settings.h"

#include <ctype.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/encoding.h"
#include "base/file.h"
#include "base/range.h"
#include "shard/hub/cache.h"

enum { MAX_TOKEN_BYTES = 1 << 16, MAX_TIMEOUT_S = 3600 };

static const char BLANKS[] = " \t\r\n";

/* An empty variable counts as unset. */
static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static const char *either(const char *first, const char *second)
{
    return first ? first : second;
}

/* Appends the home folder that a leading "~" or "~user" stands for, and gives the rest. */
static const char *expand_home(struct buffer *out, struct arena *arena, const char *path)
{
    if (path[0] != '~')
        return path;
    size_t n = strcspn(path, "/");
    const char *home = n == 1 ? variable("HOME") : NULL;
    if (!home) {
        const struct passwd *entry =
            n == 1 ? getpwuid(getuid()) : getpwnam(arena_copy(arena, path + 1, n - 1));
        home = entry ? entry->pw_dir : NULL;
    }
    buffer_format(out, "%s", home ? home : "");
    return home ? path + n : path;
}

/* Appends the value of the $NAME or ${NAME} that `text` starts with, or else its first byte, and
 * gives the rest. */
static const char *expand_next(struct buffer *out, struct arena *arena, const char *text)
{
    bool is_braced = strncmp(text, "${", 2) == 0;
    const char *start = text + 1 + is_braced, *end = start;
    while (text[0] == '$' && (isalnum((unsigned char)*end) || *end == '_'))
        end++;
    bool is_name = end > start && (!is_braced || *end == '}');
    const char *value = is_name ? getenv(arena_copy(arena, start, (size_t)(end - start))) : NULL;
    buffer_append(out, value ? value : text, value ? strlen(value) : 1);
    return value ? end + is_braced : text + 1;
}

/* Expands a path like Python's expanduser() and expandvars(), which leave a name that they do not
 * know. wordexp() would also split at blanks, and match patterns. */
static char *expand(struct arena *arena, const char *path)
{
    struct buffer out = {0};
    for (path = expand_home(&out, arena, path); *path != '\0';)
        path = expand_next(&out, arena, path);
    char *expanded = arena_copy(arena, out.data, out.size);
    buffer_close(&out);
    return expanded;
}

static char *path_or_default(struct arena *arena, const char *path, const char *folder,
                             const char *name)
{
    return path ? expand(arena, path) : hub_format(arena, "%s/%s", folder, name);
}

static bool is_on(const char *value)
{
    static const char *const words[] = {"1", "true", "yes", "on"};
    for (int32_t i = 0; value && i < COUNT_OF(words); i++)
        if (strcasecmp(value, words[i]) == 0)
            return true;
    return false;
}

static bool read_seconds(long *seconds, const char *name, struct error *err)
{
    const char *value = variable(name);
    if (!value)
        return true;
    char *end = NULL;
    long given = strtol(value, &end, 10);
    if (end == value || end[strspn(end, BLANKS)] != '\0' || given < 0)
        return error_input(err, "%s is \"%s\", but must be a whole number of seconds", name, value);
    if (given > 0)
        *seconds = min_i64(given, MAX_TIMEOUT_S);
    return true;
}

/* The token goes into a header, where a line break would start another. */
static bool take_token(struct hub_settings *settings, const char *text, const char *origin,
                       struct error *err)
{
    text += strspn(text, BLANKS);
    size_t n = 0;
    while (text[n] > ' ' && text[n] < 0x7F)
        n++;
    if (text[n + strspn(text + n, BLANKS)] != '\0')
        return error_input(err,
                           "the token in %s holds a blank, a control character or one outside "
                           "ASCII; copy it again",
                           origin);
    settings->token = n > 0 ? arena_copy(settings->arena, text, n) : NULL;
    settings->token_origin = origin;
    return true;
}

static bool read_stored_token(struct hub_settings *settings, const char *path, struct error *err)
{
    struct buffer bytes = {0}, text = {0};
    bool ok = file_read_all(&bytes, path, MAX_TOKEN_BYTES, err);
    if (!ok)
        error_advise(err, "set HF_TOKEN, or HF_HUB_DISABLE_IMPLICIT_TOKEN=1 to go without a token");
    ok = ok && encoding_to_utf8(&text, bytes.data, bytes.size, path, err) &&
         take_token(settings, text.data, path, err);
    buffer_close(&text);
    buffer_close(&bytes);
    return ok;
}

static bool read_token(struct hub_settings *settings, const char *home, struct error *err)
{
    const char *name = variable("HF_TOKEN") ? "HF_TOKEN" : "HUGGING_FACE_HUB_TOKEN";
    char *path = path_or_default(settings->arena, variable("HF_TOKEN_PATH"), home, "token");
    return take_token(settings, either(variable(name), ""), name, err) &&
           (settings->token || !path_exists(path) || read_stored_token(settings, path, err));
}

static void read_network(struct hub_settings *settings)
{
    const char *endpoint = either(variable("HF_ENDPOINT"), "https://huggingface.co");
    settings->endpoint = arena_copy(settings->arena, endpoint, strlen(endpoint));
    for (size_t n = strlen(endpoint); n > 0 && endpoint[n - 1] == '/'; n--)
        settings->endpoint[n - 1] = '\0';

    const char *bundle = either(variable("REQUESTS_CA_BUNDLE"),
                                either(variable("CURL_CA_BUNDLE"), variable("SSL_CERT_FILE")));
    bool is_folder = bundle && path_is_folder(bundle);
    settings->ca_file = is_folder ? NULL : bundle;
    settings->ca_folder = is_folder ? bundle : variable("SSL_CERT_DIR");
}

bool hub_settings_read(struct hub_settings *settings, struct arena *arena, struct error *err)
{
    const char *offline = variable("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE";
    *settings = (struct hub_settings){
        .arena = arena,
        .offline_variable = is_on(variable(offline)) ? offline : NULL,
        .withholds_token = is_on(variable("HF_HUB_DISABLE_IMPLICIT_TOKEN")),
        .expects_oidc = variable("HF_OIDC_RESOURCE") != NULL,
        .uses_symlinks = !is_on(variable("HF_HUB_DISABLE_SYMLINKS")),
        .shows_progress = !is_on(variable("HF_HUB_DISABLE_PROGRESS_BARS")),
        .answer_timeout_s = 10,
        .stall_timeout_s = 30,
    };
    if (is_on(variable("HF_HUB_OFFLINE")) && is_on(variable("TRANSFORMERS_OFFLINE")))
        settings->offline_variable = "HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE";
    read_network(settings);
    char *user_cache = expand(arena, either(variable("XDG_CACHE_HOME"), "~/.cache"));
    char *home = path_or_default(arena, variable("HF_HOME"), user_cache, "huggingface");
    settings->cache_root = path_or_default(
        arena, either(variable("HF_HUB_CACHE"), variable("HUGGINGFACE_HUB_CACHE")), home, "hub");
    if (settings->cache_root[0] == '~')
        return error_input(err, "there is no home folder for the cache %s; set HF_HUB_CACHE",
                           settings->cache_root);
    return settings->offline_variable ||
           ((settings->withholds_token || read_token(settings, home, err)) &&
            read_seconds(&settings->answer_timeout_s, "HF_HUB_ETAG_TIMEOUT", err) &&
            read_seconds(&settings->stall_timeout_s, "HF_HUB_DOWNLOAD_TIMEOUT", err));
}
