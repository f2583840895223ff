#include "shard/torch/tensor.h"

#include <inttypes.h>
#include <string.h>

static const char TENSOR_V2[] = "torch._utils._rebuild_tensor_v2",
                  TENSOR_V3[] = "torch._utils._rebuild_tensor_v3",
                  PARAMETER[] = "torch._utils._rebuild_parameter",
                  F32_STORAGE[] = "torch.FloatStorage", F16_STORAGE[] = "torch.HalfStorage",
                  BF16_STORAGE[] = "torch.BFloat16Storage", I32_STORAGE[] = "torch.IntStorage",
                  BYTE_STORAGE[] = "torch.storage.UntypedStorage",
                  FP8_TYPE[] = "torch.float8_e4m3fn";

const char *const torch_globals[] = {
    "collections.OrderedDict",
    TENSOR_V2,
    TENSOR_V3,
    PARAMETER,
    F32_STORAGE,
    F16_STORAGE,
    BF16_STORAGE,
    I32_STORAGE,
    BYTE_STORAGE,
    FP8_TYPE,
    NULL,
};

static const struct {
    const char *storage, *name;
} TYPES[] = {{F32_STORAGE, "F32"},
             {F16_STORAGE, "F16"},
             {BF16_STORAGE, "BF16"},
             {I32_STORAGE, "I32"},
             {BYTE_STORAGE, "F8_E4M3"}};

/* The arguments of a rebuilding call. Only the third version has a type, and either may end with
 * flags, such as one that negates every value. */
enum { STORAGE, OFFSET, SHAPE, STRIDES, REQUIRES_GRAD, HOOKS, N_COMMON_ARGUMENTS };

/* The parts of a storage's persistent id. The old form adds a last one, which is None. */
enum { TAG, STORAGE_TYPE, KEY, DEVICE, COUNT, N_ID_PARTS };

static bool is_named(const struct pickle_value *value, enum pickle_kind kind, const char *name)
{
    return value->kind == kind && strcmp(value->text, name) == 0;
}

/* The bound keeps byte counts inside int64_t. */
static bool as_count(int64_t *out, const struct pickle_value *value)
{
    *out = value->integer;
    return value->kind == PICKLE_INTEGER && *out >= 0 && *out <= INT64_MAX / 4;
}

static bool parse_storage(struct stored_tensor *tensor, struct torch_storage *storage,
                          const struct pickle_value *id)
{
    int64_t count = 0;
    if (id->kind != PICKLE_PERSISTENT || id->n_items < N_ID_PARTS ||
        (id->n_items > N_ID_PARTS && id->items[N_ID_PARTS]->kind != PICKLE_NONE) ||
        !is_named(id->items[TAG], PICKLE_TEXT, "storage") || id->items[KEY]->kind != PICKLE_TEXT ||
        !as_count(&count, id->items[COUNT]))
        return false;
    for (int32_t i = 0; i < COUNT_OF(TYPES); i++)
        if (is_named(id->items[STORAGE_TYPE], PICKLE_GLOBAL, TYPES[i].storage)) {
            stored_set_type(tensor, TYPES[i].name);
            int64_t size = tensor->item_bytes;
            *storage = (struct torch_storage){id->items[KEY]->text, count * size, size};
            return true;
        }
    return false;
}

/* `reach` becomes the distance from the first value to the last, or -1 if there is none. */
static bool parse_view(struct stored_tensor *tensor, int64_t *reach,
                       const struct pickle_value *shape, const struct pickle_value *strides)
{
    if (shape->kind != PICKLE_TUPLE || strides->kind != PICKLE_TUPLE ||
        shape->n_items != strides->n_items || shape->n_items > MAX_TENSOR_DIMS)
        return false;
    tensor->n_dims = shape->n_items;
    int64_t n_values = 1;
    bool is_empty = false;
    *reach = 0;
    for (int32_t i = tensor->n_dims - 1; i >= 0; i--) {
        int64_t stride = 0, span = 0;
        if (!as_count(&tensor->shape[i], shape->items[i]) || !as_count(&stride, strides->items[i]))
            return false;
        int64_t n = max_i64(tensor->shape[i], 1);
        is_empty = is_empty || tensor->shape[i] == 0;
        tensor->is_strided = tensor->is_strided || (n > 1 && stride != n_values);
        *(i == tensor->n_dims - 1 ? &tensor->column_stride : &tensor->row_stride) =
            n > 1 ? stride : 0;
        if (__builtin_mul_overflow(n - 1, stride, &span) ||
            __builtin_add_overflow(*reach, span, reach) ||
            __builtin_mul_overflow(n_values, n, &n_values))
            return false;
    }
    *reach = is_empty ? -1 : *reach;
    return n_values <= INT64_MAX / 4;
}

bool torch_tensor_parse(struct stored_tensor *tensor, struct torch_storage *storage,
                        const struct pickle_value *value, struct error *err)
{
    if (is_named(value, PICKLE_CALL, PARAMETER) && value->n_items > 0)
        value = value->items[0];
    bool typed = is_named(value, PICKLE_CALL, TENSOR_V3);
    if (!typed && !is_named(value, PICKLE_CALL, TENSOR_V2))
        return error_input(err, "it is not a tensor; save the model's state_dict() alone");

    struct pickle_value *const *arguments = value->items;
    int32_t n_plain = N_COMMON_ARGUMENTS + typed;
    int64_t first = 0, reach = 0;
    if (value->n_items < n_plain || !parse_storage(tensor, storage, arguments[STORAGE]) ||
        typed != stored_has_type(tensor, "F8_E4M3") ||
        (typed && !is_named(arguments[N_COMMON_ARGUMENTS], PICKLE_GLOBAL, FP8_TYPE)) ||
        !as_count(&first, arguments[OFFSET]) ||
        !parse_view(tensor, &reach, arguments[SHAPE], arguments[STRIDES]))
        return error_input(err, "its storage, shape or strides are malformed; download it again");
    if (value->n_items > n_plain && arguments[n_plain]->n_items > 0)
        return error_input(err, "it is a negated or conjugated view, which is not supported; save "
                                "a clone() of it");
    if (tensor->is_strided && tensor->n_dims > 2)
        return error_input(err,
                           "it is a strided view of %d dimensions, which is not supported; save a "
                           "contiguous() copy",
                           tensor->n_dims);
    int64_t count = storage->size_bytes / storage->item_bytes;
    if (first > count || reach >= count - first)
        return error_input(
            err, "it reaches past its storage of %" PRId64 " values; download it again", count);
    tensor->offset = first * storage->item_bytes;
    return true;
}
