#include "shard/checkpoint/safetensors_write.h"

#include "base/json.h"
#include "base/range.h"

enum { DATA_ALIGN = 8 };

static int64_t count_bytes(const struct named_floats *tensor)
{
    return (int64_t)tensor->n_rows * max_i32(tensor->n_columns, 1) * (int64_t)sizeof(float);
}

static void format_header(struct buffer *out, const struct named_floats *tensors, int32_t n_tensors)
{
    json_t *header = json_object();
    json_int_t offset = 0;
    for (const struct named_floats *t = tensors; t < tensors + n_tensors; t++) {
        json_t *shape = json_pack(t->n_columns > 0 ? "[i, i]" : "[i]", t->n_rows, t->n_columns);
        json_int_t end = offset + count_bytes(t);
        json_object_set_new(header, t->name,
                            json_pack("{s:s, s:o, s:[I, I]}", "dtype", "F32", "shape", shape,
                                      "data_offsets", offset, end));
        offset = end;
    }
    json_format(out, header, JSON_COMPACT);
    while (out->size % DATA_ALIGN != 0)
        buffer_append(out, " ", 1);
    json_decref(header);
}

static bool put(struct sha256 *hash, const struct atomic_file *file, const void *bytes, size_t n,
                struct error *err)
{
    sha256_add(hash, bytes, n);
    return file_write(file->fd, file->path, bytes, n, err);
}

bool safetensors_write(struct digest *digest, const struct atomic_file *file,
                       const struct named_floats *tensors, int32_t n_tensors, struct error *err)
{
    struct buffer header = {0};
    format_header(&header, tensors, n_tensors);
    struct sha256 hash = {0};
    uint64_t length = header.size;
    bool ok = put(&hash, file, &length, sizeof length, err) &&
              put(&hash, file, header.data, header.size, err);
    for (int32_t i = 0; ok && i < n_tensors; i++)
        ok = put(&hash, file, tensors[i].values, (size_t)count_bytes(&tensors[i]), err);
    *digest = sha256_finish(&hash);
    buffer_close(&header);
    return ok;
}
