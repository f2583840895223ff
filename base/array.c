#include "base/array.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/memory.h"
#include "base/number.h"

static int32_t value_bytes(enum array_type type)
{
    return type == ARRAY_F64 ? 8 : type == ARRAY_F32 ? 4 : 2;
}

int64_t array_bytes(const struct array *array)
{
    int64_t bytes = value_bytes(array->type);
    for (int32_t i = 0; i < array->n_dims; i++)
        if (__builtin_mul_overflow(bytes, array->shape[i], &bytes) || bytes > MAX_ARRAY_BYTES)
            return -1;
    return bytes;
}

static double value_at(const struct array *array, int64_t index)
{
    int32_t n = value_bytes(array->type);
    const uint8_t *stored = (const uint8_t *)array->values + index * n;
    uint64_t bits = 0;
    for (int32_t i = 0; i < n; i++)
        bits = bits << 8 | stored[array->is_big_endian ? i : n - 1 - i];
    double wide = 0;
    memcpy(&wide, &bits, sizeof wide);
    return array->type == ARRAY_F16    ? f16_to_f32((uint16_t)bits)
           : array->type == ARRAY_BF16 ? bf16_to_f32((uint16_t)bits)
           : array->type == ARRAY_F32  ? f32_from_bits((uint32_t)bits)
                                       : wide;
}

static bool refuse_shape(const struct array *array, struct error *err)
{
    struct buffer shape = {0};
    buffer_format(&shape, "[");
    for (int32_t i = 0; i < array->n_dims; i++)
        buffer_format(&shape, "%s%" PRId64, i > 0 ? ", " : "", array->shape[i]);
    error_input(err,
                "its shape is %s], but must be [tokens, channels] or [1, tokens, channels], with "
                "at least one of each",
                shape.data);
    buffer_close(&shape);
    return false;
}

bool array_to_matrix(struct f32_matrix *out, const struct array *array, struct error *err)
{
    *out = (struct f32_matrix){0};
    bool is_batch = array->n_dims == 3 && array->shape[0] == 1;
    if ((array->n_dims != 2 && !is_batch) || array_bytes(array) <= 0)
        return refuse_shape(array, err);
    int64_t n_rows = array->shape[is_batch], n_columns = array->shape[is_batch + 1];
    float *values = memory_zeroed((size_t)(n_rows * n_columns), sizeof *values);
    for (int64_t i = 0; i < n_rows * n_columns; i++) {
        int64_t row = i / n_columns, column = i % n_columns;
        double x = value_at(array, array->is_column_major ? column * n_rows + row : i);
        values[i] = (float)x;
        if (isfinite(values[i]))
            continue;
        free(values);
        return error_input(err, "it holds %s at row %" PRId64 ", column %" PRId64,
                           isnan(x)   ? "NaN"
                           : isinf(x) ? "infinity"
                                      : "a value too large for f32",
                           row, column);
    }
    *out = (struct f32_matrix){(int32_t)n_rows, (int32_t)n_columns, values};
    return true;
}
