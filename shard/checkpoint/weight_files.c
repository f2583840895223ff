#include "shard/checkpoint/weight_files.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "shard/file_digest.h"
#include "shard/pack/stamp.h"

typedef bool describe_file(struct digest *out, const char *path, struct error *err);

static bool digest_state(struct digest *out, const char *path, struct error *err)
{
    int fd = -1;
    int64_t size = 0;
    if (!file_open_regular(&fd, &size, path, err))
        return false;
    struct file_state state = file_state_of(fd);
    close(fd);
    *out = sha256_of(&state, sizeof state);
    return true;
}

/* Adds one file to the hash. The built-in model's files are in memory, and count by their bytes. */
static bool add_file(struct sha256 *hash, struct source *source, const char *name,
                     describe_file *describe, struct error *err)
{
    const char *folder = source_folder(source);
    char *path = folder ? string_format("%s/%s", folder, name) : NULL;
    struct buffer bytes = {0};
    struct digest digest = {0};
    bool ok = path ? describe(&digest, path, err) : source_read_file(&bytes, source, name, err);
    if (bytes.data)
        digest = sha256_of(bytes.data, bytes.size);
    sha256_add(hash, &digest, sizeof digest);
    buffer_close(&bytes);
    free(path);
    return ok;
}

static bool describe_all(struct digest *out, struct source *source,
                         const struct model_config *config, describe_file *describe,
                         struct error *err)
{
    json_t *names = json_array();
    struct plan whole = plan_make(config, (struct layout){.tp = 1, .pp = 1}, 0);
    source_share_files(names, source, &whole);
    struct sha256 hash = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(names); i++)
        ok = add_file(&hash, source, json_string_value(json_array_get(names, i)), describe, err);
    *out = sha256_finish(&hash);
    json_decref(names);
    return ok;
}

bool weight_files_digest(struct digest *out, struct source *source,
                         const struct model_config *config, struct error *err)
{
    return describe_all(out, source, config, file_digest, err);
}

bool weight_files_state(struct digest *out, struct source *source,
                        const struct model_config *config, struct error *err)
{
    return describe_all(out, source, config, digest_state, err);
}
