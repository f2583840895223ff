#include "shard/pack/staging.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "shard/model_files.h"
#include "shard/pack/manifest.h"
#include "shard/source.h"

const char *const pack_small_files[N_SMALL_FILES] = {
    "config.json",
    "generation_config.json",
    MODELOPT_FILE,
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "tokenizer.model",
    "chat_template.jinja",
    "added_tokens.json",
    "chat_template.json",
    KV_SCALES_FILE,
    TOOL_TEMPLATE_FILE,
    "vocab.json",
    "merges.txt",
};

static const char DIGITS[] = "0123456789";

bool pack_is_own_name(const char *name)
{
    for (int32_t i = 0; i < N_SMALL_FILES; i++)
        if (strcmp(name, pack_small_files[i]) == 0)
            return true;
    size_t n_digits = strncmp(name, "stage-", 6) == 0 ? strspn(name + 6, DIGITS) : 0;
    return strcmp(name, MANIFEST_NAME) == 0 ||
           (n_digits > 0 && strcmp(name + 6 + n_digits, ".bin") == 0);
}

/* The next entry other than "." and "..", or NULL. */
static const char *next_name(DIR *folder)
{
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (path_stays_inside(entry->d_name))
            return entry->d_name;
    return NULL;
}

/* Follows no link, and leaves the folder if it holds anything else. */
static void remove_pack(const char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *folder = fd >= 0 ? fdopendir(fd) : NULL;
    if (!folder)
        return;
    for (const char *name; (name = next_name(folder));)
        if (pack_is_own_name(name))
            unlinkat(fd, name, 0);
    closedir(folder);
    if (rmdir(path) != 0)
        log_warning("cannot remove %s: %s", path, strerror(errno));
}

static bool is_listed(const struct manifest *manifest, const char *name)
{
    for (int32_t i = 0; i < manifest->n_shards; i++)
        if (strcmp(manifest->shards[i].name, name) == 0)
            return true;
    return manifest_file(manifest, name) || strcmp(name, MANIFEST_NAME) == 0;
}

/* Passes only if the final folder is absent, is empty, or holds a pack that may be replaced. */
static bool check_place(bool *holds_pack, const struct pack_staging *staging, struct error *err)
{
    *holds_pack = false;
    DIR *folder = opendir(staging->path);
    if (!folder)
        return errno == ENOENT ||
               error_input(err, "cannot write a pack to %s: %s; name a new folder", staging->path,
                           strerror(errno));
    char *manifest_path = string_format("%s/%s", staging->path, MANIFEST_NAME);
    struct manifest manifest;
    struct error ignored;
    *holds_pack = manifest_open(&manifest, manifest_path, &ignored) && !manifest.is_webgpu;
    bool ok = true;
    for (const char *name; ok && (name = next_name(folder));)
        if (!*holds_pack || !is_listed(&manifest, name) || !pack_is_own_name(name))
            ok = error_input(err,
                             "%s holds %s, which is no part of a readable " PACK_SCHEMA
                             " and is not ours to "
                             "replace; name a new or empty folder",
                             staging->path, name);
    if (ok && *holds_pack && !staging->overwrite)
        ok = error_input(err, "%s already holds a pack; pass --overwrite, or name another folder",
                         staging->path);
    manifest_close(&manifest);
    free(manifest_path);
    closedir(folder);
    return ok;
}

/* A rename needs the folder's real name in its real parent: no link, "." or trailing slash. */
static char *final_path(const char *folder)
{
    char *path = realpath(folder, NULL);
    if (path)
        return path;
    path = string_copy(folder);
    for (size_t n = strlen(path); n > 1 && path[n - 1] == '/'; n--)
        path[n - 1] = '\0';
    return path;
}

static bool check_identity(const char *path, const char *parent, const char *source_folder,
                           struct error *err)
{
    struct stat out, other;
    if (lstat(path, &out) != 0)
        return true;
    if (S_ISLNK(out.st_mode))
        return error_input(err, "%s is a link that leads nowhere; name a new folder", path);
    if (source_folder && path_is_same_file(source_folder, path))
        return error_input(err, "%s is the folder of the model being packed; name another", path);
    if (S_ISDIR(out.st_mode) && stat(parent, &other) == 0 && other.st_dev != out.st_dev)
        return error_input(err,
                           "%s is a mount point, which cannot be replaced in one step; name a new "
                           "folder inside it",
                           path);
    return true;
}

/* Staging folders are named <stem><process id>. */
static void remove_abandoned(const char *parent, const char *stem)
{
    const char *slash = strrchr(stem, '/'), *prefix = slash ? slash + 1 : stem;
    size_t n_prefix = strlen(prefix);
    DIR *folder = opendir(parent);
    if (!folder)
        return;
    for (const char *name; (name = next_name(folder));) {
        size_t n_digits =
            strncmp(name, prefix, n_prefix) == 0 ? strspn(name + n_prefix, DIGITS) : 0;
        if (n_digits == 0 || n_digits > 9 || name[n_prefix + n_digits] != '\0')
            continue;
        pid_t pid = (pid_t)strtol(name + n_prefix, NULL, 10);
        if (pid == getpid() || (kill(pid, 0) != 0 && errno == ESRCH)) {
            char *path = string_format("%s/%s", parent, name);
            remove_pack(path);
            free(path);
        }
    }
    closedir(folder);
}

static bool make_staging_folder(struct pack_staging *staging, const char *parent, struct error *err)
{
    char host[64] = "";
    gethostname(host, sizeof host - 1);
    char *stem = string_format("%s.partial-%s-", staging->path, host);
    remove_abandoned(parent, stem);
    char *path = string_format("%s%d", stem, (int)getpid());
    bool ok = mkdir(path, 0777) == 0 ||
              error_input(err, "cannot make the folder %s: %s; write the pack somewhere else", path,
                          strerror(errno));
    staging->temp_path = ok ? string_copy(path) : NULL;
    free(path);
    free(stem);
    return ok;
}

bool pack_staging_open(struct pack_staging *staging, const char *folder, const char *source_folder,
                       bool overwrite, struct error *err)
{
    *staging = (struct pack_staging){.path = final_path(folder), .overwrite = overwrite};
    if (*folder == '\0')
        return error_input(err, "the pack's folder has an empty name; name a new folder");
    char *parent = path_parent(staging->path);
    bool holds_pack = false;
    bool ok = check_identity(staging->path, parent, source_folder, err) &&
              check_place(&holds_pack, staging, err) && folder_make(parent, err) &&
              make_staging_folder(staging, parent, err);
    free(parent);
    return ok;
}

/* Where folders cannot be exchanged (NFS, Lustre), the old pack steps aside first: a kill between
 * the renames leaves both packs whole, and neither under the final name. */
static bool replace_pack(const struct pack_staging *staging)
{
    if (renameat2(AT_FDCWD, staging->temp_path, AT_FDCWD, staging->path, RENAME_EXCHANGE) == 0) {
        remove_pack(staging->temp_path);
        return true;
    }
    char *aside = string_format("%s.old", staging->temp_path);
    bool moved = rename(staging->path, aside) == 0;
    bool ok = moved && rename(staging->temp_path, staging->path) == 0;
    int cause = errno;
    if (ok)
        remove_pack(aside);
    else if (moved && rename(aside, staging->path) != 0)
        log_warning("the earlier pack is now %s", aside);
    free(aside);
    errno = cause;
    return ok;
}

bool pack_staging_publish(struct pack_staging *staging, struct error *err)
{
    /* Packing takes long enough for the folder to have changed. */
    bool holds_pack = false;
    if (!check_place(&holds_pack, staging, err))
        return false;
    if (!folder_flush(staging->temp_path) ||
        !(holds_pack ? replace_pack(staging) : rename(staging->temp_path, staging->path) == 0))
        return error_runtime(err, "cannot put the pack at %s: %s", staging->path, strerror(errno));
    free(staging->temp_path);
    staging->temp_path = NULL;
    char *parent = path_parent(staging->path);
    if (!folder_flush(parent))
        log_warning("cannot flush %s to disk: %s", parent, strerror(errno));
    free(parent);
    return true;
}

void pack_staging_close(struct pack_staging *staging)
{
    if (staging->temp_path)
        remove_pack(staging->temp_path);
    free(staging->temp_path);
    free(staging->path);
    *staging = (struct pack_staging){0};
}
