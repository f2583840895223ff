/* The weight formats that have CUDA kernels. Each row makes linear_few, and linear_many for its
 * blocks, under names that end in the row's. */
#ifndef TRELLIS_KERNELS_CUDA_FORMATS_H
#define TRELLIS_KERNELS_CUDA_FORMATS_H

/* Our own formats, whose arithmetic is in linear_slab.cuh. They have every block, and wgmma.
 *
 * X(name, type, input type, bits, threads, blocks, further arguments). The input type and the bits
 * are those of base/weight_format.c, as constants. The threads and blocks are linear_few's launch
 * bounds: shared memory lets an SM hold 5 full blocks, but with 8 warps registers allow 3. */
#define EACH_CUDA_FORMAT(X, ...)                                                                   \
    X(bf16, DTYPE_BF16, DTYPE_BF16, 16, 128, 5, __VA_ARGS__)                                       \
    X(f16, DTYPE_F16, DTYPE_F16, 16, 128, 5, __VA_ARGS__)                                          \
    X(int8, DTYPE_INT8, DTYPE_INT8, 8, 128, 5, __VA_ARGS__)                                        \
    X(int4, DTYPE_INT4, DTYPE_INT8, 4, 256, 3, __VA_ARGS__)

/* Every other format runs as stored, by linear_stored.cuh, however it is scaled. The last row also
 * serves e2m1. */
#define EACH_STORED_FORMAT(X, ...)                                                                 \
    X(stored_fp8, DTYPE_FP8, DTYPE_BF16, 8, 128, 5, __VA_ARGS__)                                   \
    X(stored_int8, DTYPE_INT8, DTYPE_INT8, 8, 128, 5, __VA_ARGS__)                                 \
    X(stored_4bit, DTYPE_INT4, DTYPE_INT8, 4, 256, 3, __VA_ARGS__)

#endif
