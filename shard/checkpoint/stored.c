#include "shard/checkpoint/stored.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { RUN_BYTES = 1 << 14 };

/* One direction through a block. The strides are in bytes. */
struct axis {
    int64_t n, file_stride, out_stride;
};

int64_t stored_count(const struct stored_tensor *tensor)
{
    int64_t n = 1;
    for (int32_t i = 0; i < tensor->n_dims; i++)
        n *= tensor->shape[i];
    return n;
}

int64_t stored_columns(const struct stored_tensor *tensor)
{
    return tensor->n_dims > 0 ? tensor->shape[tensor->n_dims - 1] : 1;
}

struct shape_text stored_shape(const struct stored_tensor *tensor)
{
    struct shape_text out = {"["};
    size_t n = 1;
    for (int32_t i = 0; i < tensor->n_dims; i++)
        n += (size_t)snprintf(out.text + n, sizeof out.text - n, "%s%" PRId64, i > 0 ? ", " : "",
                              tensor->shape[i]);
    out.text[n] = ']';
    return out;
}

struct shape_text stored_shape_of(int32_t n_rows, int32_t n_columns)
{
    return stored_shape(
        &(struct stored_tensor){.n_dims = n_columns > 0 ? 2 : 1, .shape = {n_rows, n_columns}});
}

bool stored_check_finite(const void *values, enum dtype type, int64_t n, const char *place,
                         const char *name, struct error *err)
{
    for (int64_t i = 0; i < n; i++) {
        float value = number_load(type, (const char *)values + i * dtype_bytes(type));
        if (!isfinite(value))
            return error_input(err, "%s: %s holds %s; the weights are damaged, so get them again",
                               place, name, isnan(value) ? "NaN" : "infinity");
    }
    return true;
}

static bool read_line(char *out, const struct file_view *file, int64_t offset, struct axis axis,
                      int64_t size, struct error *err)
{
    char run[RUN_BYTES];
    int64_t step = axis.file_stride > 0 ? (RUN_BYTES - size) / axis.file_stride + 1 : axis.n;
    for (int64_t first = 0; first < axis.n; first += step) {
        int64_t n = min_i64(step, axis.n - first);
        if (!file_view_read(run, file, offset + first * axis.file_stride,
                            (n - 1) * axis.file_stride + size, err))
            return false;
        for (int64_t i = 0; i < n; i++)
            memcpy(out + (first + i) * axis.out_stride, run + i * axis.file_stride, (size_t)size);
    }
    return true;
}

bool stored_read_rows(void *out, const struct stored_tensor *tensor, const struct file_view *file,
                      struct range rows, struct error *err)
{
    int64_t size = dtype_bytes(tensor->type), row_bytes = stored_columns(tensor) * size;
    if (!tensor->is_strided)
        return file_view_read(out, file, tensor->offset + rows.begin * row_bytes,
                              range_size(rows) * row_bytes, err);

    struct axis down = {range_size(rows), tensor->row_stride * size, row_bytes};
    struct axis across = {stored_columns(tensor), tensor->column_stride * size, size};
    bool transposed = down.n > 1 && down.file_stride < across.file_stride;
    struct axis outer = transposed ? across : down, inner = transposed ? down : across;
    int64_t offset = tensor->offset + rows.begin * down.file_stride;
    for (int64_t i = 0; i < outer.n; i++)
        if (!read_line((char *)out + i * outer.out_stride, file, offset + i * outer.file_stride,
                       inner, size, err))
            return false;
    return true;
}
