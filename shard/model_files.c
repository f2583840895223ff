#include "shard/model_files.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/range.h"

bool name_ends_with(const char *name, const char *suffix)
{
    size_t n = strlen(name), n_suffix = strlen(suffix);
    return n >= n_suffix && strcmp(name + n - n_suffix, suffix) == 0;
}

static const struct memory_file *find_in_memory(const struct model_files *files, const char *name)
{
    for (int32_t i = 0; i < files->n_memory; i++)
        if (strcmp(files->memory[i].name, name) == 0)
            return &files->memory[i];
    return NULL;
}

/* A dangling link counts, so that opening it reports the fault. */
bool model_files_have(const struct model_files *files, const char *name)
{
    if (files->memory)
        return find_in_memory(files, name) != NULL;
    char *path = string_format("%s/%s", files->name, name), target;
    bool found = path_exists(path) || readlink(path, &target, 1) > 0;
    free(path);
    return found;
}

static bool open_any(struct file_view *view, const struct model_files *files, const char *name,
                     struct error *err)
{
    *view = (struct file_view){.path = string_format("%s/%s", files->name, name), .fd = -1};
    if (!files->memory)
        return file_open_regular(&view->fd, &view->size, view->path, err);
    const struct memory_file *file = find_in_memory(files, name);
    if (!file)
        return error_input(err, "%s is missing", view->path);
    view->bytes = file->bytes;
    view->size = (int64_t)file->size + file->n_unfetched;
    view->n_unfetched = file->n_unfetched;
    return true;
}

static bool check_opening(const struct file_view *view, struct error *err)
{
    char opening[OPENING_BYTES] = "";
    if (!file_view_read(opening, view, 0, min_i64(view->size, sizeof opening), err))
        return false;
    /* A small 32-bit version follows the letters. */
    if (view->size >= 8 && memcmp(opening, "GGUF", 4) == 0 && opening[5] == 0 && opening[6] == 0)
        return error_input(
            err,
            "%s is a GGUF file, and GGUF is not supported; use the model's safetensors release",
            view->path);
    return file_check_not_pointer(opening, (size_t)view->size, view->path, err);
}

bool model_files_is_pointer(const struct model_files *files, const char *name)
{
    struct file_view view;
    struct error ignored;
    bool pointer = open_any(&view, files, name, &ignored) && view.size < MAX_POINTER_BYTES &&
                   !check_opening(&view, &ignored);
    file_view_close(&view);
    return pointer;
}

bool file_view_open(struct file_view *view, const struct model_files *files, const char *name,
                    struct error *err)
{
    bool ok = open_any(view, files, name, err);
    if (!ok)
        error_advise(err, "copy or download the model again");
    ok = ok && check_opening(view, err);
    if (!ok)
        file_view_close(view);
    return ok;
}

void file_view_close(struct file_view *view)
{
    if (view->path && view->fd >= 0)
        close(view->fd);
    free(view->path);
    *view = (struct file_view){0};
}

bool file_view_read(void *out, const struct file_view *view, int64_t offset, int64_t n,
                    struct error *err)
{
    assert(offset >= 0 && n >= 0 && n <= view->size - offset);
    if (!view->bytes)
        return file_read_at(out, view->fd, view->path, offset, (size_t)n, err);
    if (offset + n > view->size - view->n_unfetched)
        return error_runtime(err, "%s has not been downloaded yet", view->path);
    memcpy(out, view->bytes + offset, (size_t)n);
    return true;
}

bool model_files_read(struct buffer *out, const struct model_files *files, const char *name,
                      struct error *err)
{
    struct file_view view;
    bool ok = file_view_open(&view, files, name, err);
    assert(view.n_unfetched == 0);
    if (ok && view.bytes)
        buffer_append(out, view.bytes, (size_t)view.size);
    else if (ok)
        ok = file_read_stream(out, view.fd, view.path, MAX_SMALL_FILE_BYTES, err);
    file_view_close(&view);
    return ok;
}

bool model_files_read_json(json_t **out, const struct model_files *files, const char *name,
                           struct error *err)
{
    *out = NULL;
    char *path = string_format("%s/%s", files->name, name);
    struct buffer text = {0};
    bool ok = model_files_read(&text, files, name, err) &&
              json_parse(out, text.data, text.size, path, err);
    buffer_close(&text);
    free(path);
    return ok;
}
