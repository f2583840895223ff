#include "shard/checkpoint/stored.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* A view is read in panels of a few lines, so that a transposed one fills whole cache lines. */
enum { RUN_BYTES = 1 << 12, PANEL_LINES = 16 };

/* One direction through a view. The strides, in the file and in what is read, count values. */
struct axis {
    int64_t n, stride, out_stride;
};

void stored_set_type(struct stored_tensor *tensor, const char *type_name)
{
    static const struct {
        const char *name;
        int32_t bytes;
    } types[] = {[DTYPE_F32] = {"F32", 4},
                 [DTYPE_F16] = {"F16", 2},
                 [DTYPE_BF16] = {"BF16", 2},
                 {"F8_E4M3", 1},
                 {"F8_E8M0", 1},
                 {"U8", 1},
                 {"I8", 1},
                 {"I32", 4}};
    tensor->type_name = type_name;
    for (int32_t i = 0; i < COUNT_OF(types); i++)
        if (stored_has_type(tensor, types[i].name)) {
            tensor->item_bytes = types[i].bytes;
            tensor->is_float = i <= DTYPE_BF16;
            tensor->type = tensor->is_float ? (enum dtype)i : DTYPE_FP8;
        }
}

bool stored_has_type(const struct stored_tensor *tensor, const char *type_name)
{
    return strcmp(tensor->type_name, type_name) == 0;
}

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

bool stored_check_shape(const struct stored_tensor *tensor, const struct stored_tensor *wanted,
                        struct error *err)
{
    size_t n_bytes = (size_t)wanted->n_dims * sizeof *wanted->shape;
    return (tensor->n_dims == wanted->n_dims &&
            memcmp(tensor->shape, wanted->shape, n_bytes) == 0) ||
           error_input(err,
                       "%s has shape %s, but config.json implies %s; use the config that came "
                       "with these weights",
                       tensor->name, stored_shape(tensor).text, stored_shape(wanted).text);
}

static struct stored_tensor view_of(const struct stored_tensor *tensor, int64_t first,
                                    struct axis down, struct axis across)
{
    struct stored_tensor view = *tensor;
    view.n_dims = 2;
    view.shape[0] = down.n;
    view.shape[1] = across.n;
    view.offset += first * tensor->item_bytes;
    view.row_stride = down.stride;
    view.column_stride = across.stride;
    view.is_strided =
        (down.n > 1 && down.stride != across.n) || (across.n > 1 && across.stride != 1);
    return view;
}

static struct axis axis_down(const struct stored_tensor *t)
{
    return (struct axis){t->shape[0], t->is_strided ? t->row_stride : stored_columns(t)};
}

static struct axis axis_across(const struct stored_tensor *t)
{
    return (struct axis){stored_columns(t), t->is_strided ? t->column_stride : 1};
}

struct stored_tensor stored_unstack(const struct stored_tensor *stack, int32_t entry)
{
    int64_t n_columns = 1;
    for (int32_t i = 2; i < stack->n_dims; i++)
        n_columns *= stack->shape[i];
    if (stack->n_dims == 2)
        return view_of(stack, entry * axis_down(stack).stride, axis_across(stack),
                       (struct axis){1, 1});
    return view_of(stack, entry * stack->shape[1] * n_columns,
                   (struct axis){stack->shape[1], n_columns}, (struct axis){n_columns, 1});
}

struct stored_tensor stored_transpose(const struct stored_tensor *matrix)
{
    return view_of(matrix, 0, axis_across(matrix), axis_down(matrix));
}

struct stored_tensor stored_pick_rows(const struct stored_tensor *matrix, int32_t first, int32_t n,
                                      int32_t step)
{
    int64_t stride = axis_down(matrix).stride;
    return view_of(matrix, first * stride, (struct axis){n, step * stride}, axis_across(matrix));
}

struct stored_tensor stored_as_vector(const struct stored_tensor *column)
{
    struct stored_tensor vector = stored_transpose(column);
    vector.n_dims = 1;
    vector.shape[0] = column->shape[0];
    vector.shape[1] = 0;
    return vector;
}

struct stored_tensor stored_as_column(const struct stored_tensor *vector)
{
    return view_of(vector, 0, axis_across(vector), (struct axis){1, 1});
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

static inline void copy_panel(char *out, const char *panel, struct axis lines, struct axis along,
                              int64_t size)
{
    for (int64_t i = 0; i < along.n; i++)
        for (int64_t line = 0; line < lines.n; line++)
            memcpy(out + (i * along.out_stride + line * lines.out_stride) * size,
                   panel + (i * along.stride + line * lines.stride) * size, (size_t)size);
}

static bool read_panel(char *out, const struct file_view *file, int64_t offset, struct axis lines,
                       struct axis along, int64_t size, struct error *err)
{
    char panel[PANEL_LINES * RUN_BYTES];
    int64_t span = (along.n - 1) * along.stride + 1;
    int64_t n_at_once = span == lines.stride ? lines.n : 1;
    for (int64_t line = 0; line < lines.n; line += n_at_once)
        if (!file_view_read(panel + line * span * size, file, offset + line * lines.stride * size,
                            n_at_once * span * size, err))
            return false;
    lines.stride = span;
    if (size == 4) /* a constant size makes each copy one move */
        copy_panel(out, panel, lines, along, 4);
    else if (size == 2)
        copy_panel(out, panel, lines, along, 2);
    else
        copy_panel(out, panel, lines, along, 1);
    return true;
}

bool stored_read_rows(void *out, const struct stored_tensor *tensor, const struct file_view *file,
                      struct range rows, struct error *err)
{
    int64_t size = tensor->item_bytes, n_columns = stored_columns(tensor);
    struct axis down = {range_size(rows), axis_down(tensor).stride, n_columns};
    struct axis across = {n_columns, axis_across(tensor).stride, 1};
    int64_t offset = tensor->offset + rows.begin * down.stride * size;
    if (!tensor->is_strided)
        return file_view_read(out, file, offset, down.n * n_columns * size, err);

    bool transposed = down.n > 1 && down.stride < across.stride;
    struct axis outer = transposed ? across : down, inner = transposed ? down : across;
    int64_t step = inner.stride > 0 ? (RUN_BYTES / size - 1) / inner.stride + 1 : inner.n;
    for (int64_t i = 0; i < outer.n; i += PANEL_LINES)
        for (int64_t j = 0; j < inner.n; j += step) {
            struct axis lines = outer, along = inner;
            lines.n = min_i64(PANEL_LINES, outer.n - i);
            along.n = min_i64(step, inner.n - j);
            if (!read_panel((char *)out + (i * outer.out_stride + j * inner.out_stride) * size,
                            file, offset + (i * outer.stride + j * inner.stride) * size, lines,
                            along, size, err))
                return false;
        }
    return true;
}
