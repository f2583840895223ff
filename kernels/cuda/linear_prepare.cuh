/* A linear's input: norm, then quantise or narrow. One warp takes a token, or some chunks of one.
 *
 * Order  A norm's squares run in 128 chains, by column modulo 128, then fold in a fixed tree. The
 *        CPU's 16 chains would cost a decode step eight times the latency, so the last bit of a
 *        norm may differ from the CPU's. Quantising is the CPU's, bit for bit. */
#ifndef TRELLIS_KERNELS_CUDA_LINEAR_PREPARE_CUH
#define TRELLIS_KERNELS_CUDA_LINEAR_PREPARE_CUH

#include "kernels/cuda/device.cuh"

constexpr int32_t WARP_COLUMNS = 4 * WARP;

/* Zeros past the end of the row, whose stride leaves room for the whole load. */
DEVICE float4 load_four(const float *row, int32_t column, int32_t n)
{
    float4 x = column < n ? *reinterpret_cast<const float4 *>(row + column) : float4{};
    return {x.x, column + 1 < n ? x.y : 0, column + 2 < n ? x.z : 0, column + 3 < n ? x.w : 0};
}

DEVICE float norm_shrink(const float *row, int32_t n, float eps)
{
    constexpr int32_t IN_FLIGHT = 8;
    float4 squares = {};
    for (int32_t first = 0; first < n; first += IN_FLIGHT * WARP_COLUMNS) {
        float4 x[IN_FLIGHT];
        UNROLL
        for (int32_t i = 0; i < IN_FLIGHT; i++)
            x[i] = load_four(row, first + i * WARP_COLUMNS + 4 * lane_index(), n);
        UNROLL
        for (float4 v : x)
            squares = {fmaf(v.x, v.x, squares.x), fmaf(v.y, v.y, squares.y),
                       fmaf(v.z, v.z, squares.z), fmaf(v.w, v.w, squares.w)};
    }
    float sum = (squares.x + squares.y) + (squares.z + squares.w);
    UNROLL
    for (int32_t distance = WARP / 2; distance > 0; distance /= 2)
        sum += __shfl_xor_sync(ALL_LANES, sum, distance);
    return 1 / sqrtf(sum / n + eps);
}

/* Collective over a warp, of which each half holds a group. */
DEVICE uint32_t quantize_four(float *scale, float4 x)
{
    uint32_t largest_bits = max(max(f32_size_bits(x.x), f32_size_bits(x.y)),
                                max(f32_size_bits(x.z), f32_size_bits(x.w)));
    UNROLL
    for (int32_t distance = WARP / 4; distance > 0; distance /= 2)
        largest_bits = max(largest_bits, __shfl_xor_sync(ALL_LANES, largest_bits, distance));
    float largest = __uint_as_float(largest_bits), stretch = quantize_stretch(largest);
    auto code = [stretch](float v) { return __float2int_rn(v * stretch) & 0xFFU; };
    *scale = largest / 127;
    return code(x.x) | code(x.y) << 8 | code(x.z) << 16 | code(x.w) << 24;
}

template <dtype TYPE>
DEVICE void store_prepared(const linear_args &a, int32_t token, int32_t column, float4 x)
{
    int32_t byte = column * dtype_bytes(TYPE), slab = byte / SLAB_ROW_BYTES;
    int64_t entry = int64_t{slab} * a.token_stride + token;
    dev_ptr to = dev_ptr_at(a.x, entry * SLAB_ROW_BYTES + byte % SLAB_ROW_BYTES);
    if constexpr (TYPE == DTYPE_INT8) {
        float scale;
        uint32_t codes = quantize_four(&scale, x);
        if (slab < a.n_slabs)
            *global<uint32_t>(to) = codes;
        if (slab < a.n_slabs && column % GROUP_COLUMNS == 0)
            global<float>(a.x_scales)[entry] = scale;
    } else if (slab < a.n_slabs) {
        *global<uint2>(to) = {narrow_pair<TYPE>(x.x, x.y), narrow_pair<TYPE>(x.z, x.w)};
    }
}

/* Collective over a warp. */
template <dtype TYPE> DEVICE void prepare_chunks(const linear_args &a, int32_t token, range chunks)
{
    constexpr int32_t N_LOADS = CHUNK_COLUMNS / WARP_COLUMNS;
    const float *row = tensor_row(a.op.in, token);
    int32_t n = a.op.w.n_columns;
    bool has_norm = a.op.norm.gain.addr != 0;
    float shrink = has_norm ? norm_shrink(row, n, a.op.norm.eps) : 1;
    for (int32_t chunk = chunks.begin; chunk < chunks.end; chunk++) {
        int32_t first = chunk * CHUNK_COLUMNS + 4 * lane_index();
        float4 x[N_LOADS];
        UNROLL
        for (int32_t i = 0; i < N_LOADS; i++)
            x[i] = load_four(row, first + i * WARP_COLUMNS, n);
        if (has_norm) {
            UNROLL
            for (int32_t i = 0; i < N_LOADS; i++) {
                float4 gain = load_four(global<float>(a.op.norm.gain), first + i * WARP_COLUMNS, n);
                x[i] = {x[i].x * shrink * gain.x, x[i].y * shrink * gain.y,
                        x[i].z * shrink * gain.z, x[i].w * shrink * gain.w};
            }
        }
        UNROLL
        for (int32_t i = 0; i < N_LOADS; i++)
            store_prepared<TYPE>(a, token, first + i * WARP_COLUMNS, x[i]);
    }
}

#endif
