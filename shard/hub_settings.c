#include "shard/hub_settings.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/range.h"

enum { MAX_TOKEN_BYTES = 1 << 16, MAX_TIMEOUT_S = 3600 };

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

/* The path with a leading "~/" expanded, or else folder/name, or else NULL. */
static char *path_or_default(const char *path, const char *folder, const char *name)
{
    const char *home = variable("HOME");
    if (path && home && strncmp(path, "~/", 2) == 0)
        return string_format("%s%s", home, path + 1);
    if (path)
        return string_copy(path);
    return folder ? string_format("%s/%s", folder, name) : NULL;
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
    *seconds = min_i64(strtol(value, &end, 10), MAX_TIMEOUT_S);
    return (*end == '\0' && *seconds > 0) ||
           error_input(err, "%s is \"%s\", but must be a whole number of seconds above 0", name,
                       value);
}

/* The token goes into a header, where a line break would start another. */
static bool take_token(char **token, const char *text, const char *origin, struct error *err)
{
    static const char blanks[] = " \t\r\n";
    text += strspn(text, blanks);
    size_t n = 0;
    while (text[n] > ' ' && text[n] < 0x7F)
        n++;
    if (text[n + strspn(text + n, blanks)] != '\0')
        return error_input(err,
                           "the token in %s holds a blank, a control character or one outside "
                           "ASCII; copy it again",
                           origin);
    if (n > 0)
        *token = string_format("%.*s", (int)n, text);
    return true;
}

static bool read_token(char **token, const char *home, struct error *err)
{
    const char *name = variable("HF_TOKEN") ? "HF_TOKEN" : "HUGGING_FACE_HUB_TOKEN";
    const char *value = variable(name);
    if (value)
        return take_token(token, value, name, err);
    char *path = path_or_default(variable("HF_TOKEN_PATH"), home, "token");
    struct buffer text = {0};
    bool ok = true;
    if (path && path_exists(path))
        ok = file_read_all(&text, path, MAX_TOKEN_BYTES, err) &&
             take_token(token, text.data, path, err);
    buffer_close(&text);
    free(path);
    return ok;
}

static void read_network(struct hub_settings *settings)
{
    settings->endpoint = string_copy(either(variable("HF_ENDPOINT"), "https://huggingface.co"));
    for (size_t n = strlen(settings->endpoint); n > 0 && settings->endpoint[n - 1] == '/'; n--)
        settings->endpoint[n - 1] = '\0';

    const char *bundle = either(variable("REQUESTS_CA_BUNDLE"),
                                either(variable("CURL_CA_BUNDLE"), variable("SSL_CERT_FILE")));
    bool is_folder = bundle && path_is_folder(bundle);
    settings->ca_file = is_folder ? NULL : bundle;
    settings->ca_folder = is_folder ? bundle : variable("SSL_CERT_DIR");
}

bool hub_settings_open(struct hub_settings *settings, struct error *err)
{
    *settings = (struct hub_settings){
        .offline = is_on(variable("HF_HUB_OFFLINE")),
        .answer_timeout_s = 10,
        .stall_timeout_s = 30,
    };
    read_network(settings);
    char *user_cache = folder_user_cache();
    char *home = path_or_default(variable("HF_HOME"), user_cache, "huggingface");
    settings->cache_root = path_or_default(
        either(variable("HF_HUB_CACHE"), variable("HUGGINGFACE_HUB_CACHE")), home, "hub");

    bool ok = settings->cache_root ||
              error_input(err, "there is no folder for downloads, as HOME is not set; set HF_HOME");
    if (ok && !settings->offline)
        ok = read_token(&settings->token, home, err) &&
             read_seconds(&settings->answer_timeout_s, "HF_HUB_ETAG_TIMEOUT", err) &&
             read_seconds(&settings->stall_timeout_s, "HF_HUB_DOWNLOAD_TIMEOUT", err);
    free(home);
    free(user_cache);
    return ok;
}

void hub_settings_close(struct hub_settings *settings)
{
    free(settings->cache_root);
    free(settings->endpoint);
    free(settings->token);
    *settings = (struct hub_settings){0};
}
