/* What the launch of a linear needs to know about weights that run as stored. */
#include <math.h>

#include "kernels/cuda/kernel_list.h"

enum { BANK_BYTES = 128 };

#define AS_STORED_KERNEL(unused, name) LINEAR_##name,
static const enum linear_kernel stored_kernels[] = {LINEAR_few,
                                                    EACH_STORED_BLOCK(AS_STORED_KERNEL, )};

enum linear_kernel stored_stand_in(enum linear_kernel kernel)
{
    assert(!is_wgmma_kernel(kernel));
    if (kernel == LINEAR_few)
        return kernel;
    struct linear_block wanted = linear_kernel_block(kernel);
    int32_t i = COUNT_OF(stored_kernels) - 1;
    for (; i > 1; i--) {
        struct linear_block b = linear_kernel_block(stored_kernels[i]);
        if (b.n_panels <= wanted.n_panels && block_tokens(b) <= block_tokens(wanted))
            break;
    }
    return stored_kernels[i];
}

int32_t kernel_of_stored(enum linear_kernel kernel, enum dtype type)
{
    int32_t place = 0;
    while (place < COUNT_OF(stored_kernels) && stored_kernels[place] != kernel)
        place++;
    assert(place < COUNT_OF(stored_kernels));
    int32_t first = type == DTYPE_FP8    ? KERNEL_linear_few_stored_fp8
                    : type == DTYPE_INT8 ? KERNEL_linear_few_stored_int8
                                         : KERNEL_linear_few_stored_4bit;
    return first + place * N_STORED_FORMATS;
}

static struct scale_code scale_code_of(enum dtype type)
{
    switch (type) {
    case DTYPE_F16:
        return (struct scale_code){16, 3, 0x8FFFE000, 0x1p112F, -INFINITY};
    case DTYPE_BF16:
        return (struct scale_code){16, 0, 0xFFFF0000, 1, -INFINITY};
    case DTYPE_FP8:
        return (struct scale_code){8, 4, 0x87F00000, 0x1p120F, -INFINITY};
    case DTYPE_E8M0:
        return (struct scale_code){8, 1, 0x7F800000, 1, 0x1p-127F};
    default:
        return (struct scale_code){32, 0, 0xFFFFFFFF, 1, -INFINITY};
    }
}

struct scale_args scale_args_of(struct weight_format f, int32_t n_columns, bool by_chunks)
{
    int32_t slab_columns = SLAB_ROW_BYTES / dtype_bytes(weight_code(f.type)->input_type);
    int64_t n_groups = ceil_div(by_chunks ? CHUNK_COLUMNS : slab_columns, f.group_columns);
    struct scale_args s = {.layout = tile_scale_layout(f, n_columns),
                           .code = scale_code_of(f.scale_type),
                           .group_shift = __builtin_ctz((uint32_t)f.group_columns),
                           .row_stride = f.rows_share_scales ? 0 : dtype_bytes(f.scale_type)};
    s.scale_window = (int32_t)round_up(n_groups * s.layout.scale_stride, PIECE_BYTES);
    s.zero_window = (int32_t)round_up(n_groups * s.layout.zero_stride, PIECE_BYTES);
    s.room = s.scale_window + s.zero_window;
    /* The halves of a warp read the scales of two tiles at once, from different banks. */
    if (!by_chunks)
        s.room = (int32_t)round_up(s.room + BANK_BYTES / 2, BANK_BYTES) - BANK_BYTES / 2;
    return s;
}
