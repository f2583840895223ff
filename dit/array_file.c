#include "dit/array_file.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/npy.h"
#include "base/range.h"
#include "shard/checkpoint/safetensors.h"

enum { MAX_LISTED_NAMES = 12 };

_Static_assert((int)MAX_TENSOR_DIMS <= (int)MAX_ARRAY_DIMS, "an array holds any tensor's shape");

static const char SUFFIX[] = ".safetensors";

/* What follows the path of a safetensors file: ":NAME", or nothing. NULL for a .npy file. */
static const char *name_part(const char *argument)
{
    for (const char *at = argument; (at = strstr(at, SUFFIX));) {
        at += strlen(SUFFIX);
        if (*at == '\0' || (*at == ':' && !path_exists(argument)))
            return at;
    }
    return NULL;
}

static bool read_npy(struct f32_matrix *out, const char *path, struct error *err)
{
    struct buffer bytes = {0};
    struct array array;
    bool ok = file_read_all(&bytes, path, MAX_ARRAY_BYTES, err) &&
              npy_parse(&array, bytes.data, bytes.size, err) && array_to_matrix(out, &array, err);
    buffer_close(&bytes);
    return ok;
}

static bool read_tensor(struct f32_matrix *out, const struct file_view *file,
                        const struct stored_tensor *tensor, struct error *err)
{
    if (!tensor->is_float && strcmp(tensor->type_name, "F64") != 0)
        return error_input(err, "its type is %s, but must be F16, BF16, F32 or F64",
                           tensor->type_name);
    struct array array = {.type = !tensor->is_float            ? ARRAY_F64
                                  : tensor->type == DTYPE_F32  ? ARRAY_F32
                                  : tensor->type == DTYPE_BF16 ? ARRAY_BF16
                                                               : ARRAY_F16,
                          .n_dims = tensor->n_dims};
    memcpy(array.shape, tensor->shape, sizeof tensor->shape);
    int64_t n = array_bytes(&array);
    if (n < 0 || n > file->size - tensor->offset)
        return error_input(err, "its shape passes the end of the file, or the limit of %s",
                           size_text(MAX_ARRAY_BYTES).text);
    void *values = memory_zeroed((size_t)n + 1, 1);
    array.values = values;
    bool ok =
        file_view_read(values, file, tensor->offset, n, err) && array_to_matrix(out, &array, err);
    free(values);
    return ok;
}

static bool read_named(struct f32_matrix *out, const struct file_view *file,
                       const struct stored_list *list, const char *name, struct error *err)
{
    for (int32_t i = 0; i < list->n_tensors; i++)
        if (strcmp(list->tensors[i].name, name) == 0)
            return read_tensor(out, file, &list->tensors[i], err);
    struct buffer names = {0};
    for (int32_t i = 0; i < min_i32(list->n_tensors, MAX_LISTED_NAMES); i++)
        buffer_format(&names, "%s%s", i > 0 ? ", " : "", list->tensors[i].name);
    error_input(err, "%s; the file holds %s%s",
                *name ? "there is no such tensor" : "name a tensor, as FILE.safetensors:NAME",
                names.data ? names.data : "none",
                list->n_tensors > MAX_LISTED_NAMES ? " and more" : "");
    buffer_close(&names);
    return false;
}

static bool read_safetensors(struct f32_matrix *out, const char *path, const char *name,
                             struct error *err)
{
    struct file_view file = {0};
    if (!file_open_regular(&file.fd, &file.size, path, err))
        return false;
    file.path = string_copy(path);
    struct arena arena = {0};
    struct stored_list list;
    bool ok =
        safetensors_list(&list, &arena, &file, err) && read_named(out, &file, &list, name, err);
    arena_close(&arena);
    file_view_close(&file);
    return ok;
}

bool array_file_read(struct f32_matrix *out, const char *flag, const char *argument,
                     const char *output, struct error *err)
{
    const char *name = name_part(argument);
    char *path = string_format("%.*s", name ? (int)(name - argument) : INT_MAX, argument);
    bool ok =
        !path_is_same_file(path, output) ||
        error_input(err, "writing %s would replace the input %s; name another file", output, path);
    if (ok && !(name ? read_safetensors(out, path, name + (*name == ':'), err)
                     : read_npy(out, path, err)))
        ok = error_prefix(err, "%s %s", flag, argument);
    free(path);
    return ok;
}
