/* The arithmetic of weights that run as stored, which linear_few and linear_many share. Codes are
 * widened in registers, without their scales, so the tensor cores get each value exactly.
 *
 * Order  A step is a slab's columns that share a scale. Integers and e2m1: each step's exact dot
 *        joins an fmaf chain over its chunk, as on the CPU. fp8: so does the sum of a step's two
 *        mma instructions. The caller adds chunks left to right, from zero.
 * Twin   cpu/portable/linear.c. */
#ifndef TRELLIS_KERNELS_CUDA_LINEAR_STORED_CUH
#define TRELLIS_KERNELS_CUDA_LINEAR_STORED_CUH

#include "kernels/cuda/linear_scales.cuh"
#include "kernels/cuda/linear_slab.cuh"

constexpr uint32_t EACH_BYTE = 0x01010101, BYTE_SIGNS = 0x80 * EACH_BYTE;

/* Each nibble of the selector's low half names a byte, or with its top bit, that byte's sign. */
DEVICE uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector)
{
    uint32_t word;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(word) : "r"(low), "r"(high), "r"(selector));
    return word;
}

/* Two e4m3 codes as bf16. With its exponent at the bottom of bf16's, a code is 2^-120 of its value.
 */
DEVICE uint32_t widen_fp8_pair(uint32_t word, int32_t half)
{
    constexpr uint32_t TWO_TO_120 = 0x7B807B80, MINUS_ZERO = 0x80008000;
    uint32_t extended = permute_bytes(word, 0, half ? 0xB3A2 : 0x9180);
    return fma_bf16_pair(extended << 4 & 0x87F087F0, TWO_TO_120, MINUS_ZERO);
}

/* The four e2m1 codes of a word's low half, as int8 of 4 times their values. No byte of the tables
 * has a sign, so a negative code gets 0 from the first, and a positive one from the second, which
 * holds half of each byte that it stands for. */
DEVICE uint32_t widen_fp4(uint32_t codes)
{
    /* This is 0. It keeps a table's first word in a register, where a constant would be moved into
     * one again for most of its uses. */
    uint32_t held = threadIdx.y;
    return permute_bytes(0x06040200 + held, 0x18100C08, codes) +
           2 * permute_bytes(0x7D7E7F00 + held, 0x74787A7C, codes ^ 0x8888);
}

/* The low nibbles less a zero point, as int8. The offset of 128 keeps a borrow from a neighbour. */
DEVICE uint32_t widen_int4(uint32_t codes, uint32_t zero)
{
    return ((codes & 15 * EACH_BYTE) + (BYTE_SIGNS - zero * EACH_BYTE)) ^ BYTE_SIGNS;
}

/* A slab's loop, for one code and one length of step. An 8-bit code less its zero point takes 9
 * bits, so with LATE_ZEROS a dot starts from the zero point's product with the sum of the inputs.
 */
template <dtype CODE, int STEP, bool LATE_ZEROS = false> struct stored_loop {
    static constexpr int32_t N_STEPS = GROUP_COLUMNS / STEP, STEP_QUARTERS = STEP / 16;
    static constexpr int32_t BYTES = (CODE == DTYPE_INT8 ? 2 : 1) * FRAGMENT_BYTES; /* of a tile */

    /* As in add_integer_group(). e2m1 starts from 1.5 * 2^21, whose last bit is a quarter. */
    static constexpr uint32_t DOT_START = CODE == DTYPE_FP4 ? 0x4A400000 : 0x4B400000;

    /* A tile's operands for each 16 columns, as rows g and g + 8. */
    struct operands {
        uint2 codes[4], zeros[N_STEPS];
    };

    DEVICE operands load_operands(const scale_args &s, slab at, int32_t tile, int32_t group)
    {
        operands w;
        UNROLL
        for (int32_t i = 0; i < N_STEPS && (CODE == DTYPE_INT4 || LATE_ZEROS); i++)
            w.zeros[i] = load_zeros < CODE == DTYPE_INT4 ? 4 : 8 > (s, at.stored, tile, group + i);
        int32_t offset = at.w + tile * BYTES + lane_index() * PIECE_BYTES;
        uint4 first = shared<uint4>(offset);
        uint4 second = CODE == DTYPE_INT8 ? shared<uint4>(offset + FRAGMENT_BYTES) : first;
        const uint2 words[] = {
            {first.x, first.y}, {first.z, first.w}, {second.x, second.y}, {second.z, second.w}};
        UNROLL
        for (int32_t i = 0; i < 4; i++) {
            auto widen = [=](uint32_t word, uint32_t zero) {
                if constexpr (CODE == DTYPE_FP4)
                    return widen_fp4(word >> i / 2 * 16);
                else
                    return CODE == DTYPE_INT4 ? widen_int4(word >> i / 2 * 4, zero) : word;
            };
            uint2 zeros = CODE == DTYPE_INT4 ? w.zeros[i / STEP_QUARTERS] : uint2{};
            w.codes[i] = {widen(words[i].x, zeros.x), widen(words[i].y, zeros.y)};
        }
        return w;
    }

    /* rows(i) gives the operand for the slab's i-th 16 columns. */
    template <typename Rows> DEVICE void dot_step(uint32_t (&dots)[4], Rows rows, uint4 x, int step)
    {
        const uint32_t inputs[] = {x.x, x.y, x.z, x.w};
        if constexpr (STEP == 16)
            mma_int8_half(dots, rows(step), inputs[step]);
        UNROLL
        for (int32_t i = step * STEP_QUARTERS; i + 1 < (step + 1) * STEP_QUARTERS; i += 2)
            mma_int8(dots, {rows(i).x, rows(i).y, rows(i + 1).x, rows(i + 1).y}, inputs[i],
                     inputs[i + 1]);
    }

    /* The sums of the inputs of the lane's two tokens, for each step. */
    DEVICE void sum_inputs(uint2 (&sums)[N_STEPS], uint4 x)
    {
        auto ones = [](int32_t) { return uint2{EACH_BYTE, EACH_BYTE}; };
        UNROLL
        for (int32_t step = 0; step < N_STEPS; step++) {
            uint32_t dots[4] = {};
            dot_step(dots, ones, x, step);
            sums[step] = {dots[0], dots[1]};
        }
    }

    DEVICE void add_group(float (&sums)[4], const operands &w, uint4 x,
                          const uint2 (&x_sums)[N_STEPS], const float2 (&w_scales)[N_STEPS],
                          float2 x_scale)
    {
        auto codes = [&](int32_t i) { return w.codes[i]; };
        UNROLL
        for (int32_t step = 0; step < N_STEPS; step++) {
            uint32_t dots[4] = {DOT_START, DOT_START, DOT_START, DOT_START};
            UNROLL
            for (int32_t i = 0; i < 4 && LATE_ZEROS; i++)
                dots[i] += (128 - (i < 2 ? w.zeros[step].x : w.zeros[step].y)) *
                           (i % 2 ? x_sums[step].y : x_sums[step].x);
            dot_step(dots, codes, x, step);
            UNROLL
            for (int32_t i = 0; i < 4; i++) {
                float w_scale = i < 2 ? w_scales[step].x : w_scales[step].y;
                sums[i] = fmaf(__uint_as_float(dots[i]) - __uint_as_float(DOT_START),
                               w_scale * (i % 2 ? x_scale.y : x_scale.x), sums[i]);
            }
        }
    }

    /* As multiply_slab(). */
    template <int N_TILES, int N_RUNS>
    DEVICE void multiply(float (&sums)[N_TILES][N_RUNS][4], const linear_args &a, slab at,
                         int32_t n_tokens)
    {
        int32_t lane = lane_index();
        int32_t group = N_STEPS > 1 ? at.stored.column / uint32_t{STEP}
                                    : at.stored.column >> a.scales.group_shift;
        float2 w_scales[N_TILES][N_STEPS];
        load_scales(w_scales, a.scales, at.stored, group);
        operands w[N_TILES];
        UNROLL
        for (int32_t tile = 0; tile < N_TILES; tile++)
            w[tile] = load_operands(a.scales, at, tile, group);
        int32_t lane_piece = token_piece(lane % 8, lane / 8) * PIECE_BYTES;
        UNROLL
        for (int32_t run = 0; run < N_RUNS; run++) {
            /* These branches also keep the assembler from starting every dot at once. */
            if (run > 0 && (run == 1 || run % 2 == 0) && n_tokens <= run * MMA_TOKENS)
                return;
            uint4 x = load_matrices(at.x + run * MMA_TOKENS * SLAB_ROW_BYTES + lane_piece);
            float2 x_scale = shared<float2>(at.x_scales + (run * MMA_TOKENS + lane % 4 * 2) * 4);
            uint2 x_sums[N_STEPS] = {};
            if constexpr (LATE_ZEROS)
                sum_inputs(x_sums, x);
            UNROLL
            for (int32_t tile = 0; tile < N_TILES; tile++)
                add_group(sums[tile][run], w[tile], x, x_sums, w_scales[tile], x_scale);
        }
    }
};

/* An fp8 slab has 32 columns, and so is one step. */
struct fp8_loop {
    template <int N_TILES, int N_RUNS>
    DEVICE void multiply(float (&sums)[N_TILES][N_RUNS][4], const linear_args &a, slab at,
                         int32_t n_tokens)
    {
        int32_t lane = lane_index();
        float2 scales[N_TILES][1];
        load_scales(scales, a.scales, at.stored, at.stored.column >> a.scales.group_shift);
        auto widen = [](uint32_t upper, uint32_t lower) {
            return uint4{widen_fp8_pair(upper, 0), widen_fp8_pair(lower, 0),
                         widen_fp8_pair(upper, 1), widen_fp8_pair(lower, 1)};
        };
        uint4 w[N_TILES][2];
        UNROLL
        for (int32_t tile = 0; tile < N_TILES; tile++) {
            uint4 codes = shared<uint4>(at.w + tile * FRAGMENT_BYTES + lane * PIECE_BYTES);
            w[tile][0] = widen(codes.x, codes.y);
            w[tile][1] = widen(codes.z, codes.w);
        }
        int32_t lane_piece = token_piece(lane % 8, lane / 8) * PIECE_BYTES;
        UNROLL
        for (int32_t run = 0; run < N_RUNS; run++) {
            if (run == 4 && n_tokens <= run * MMA_TOKENS)
                return;
            uint4 x = load_matrices(at.x + run * MMA_TOKENS * SLAB_ROW_BYTES + lane_piece);
            UNROLL
            for (int32_t tile = 0; tile < N_TILES; tile++) {
                float dots[4] = {};
                mma<DTYPE_BF16>(dots, w[tile][0], x.x, x.y);
                mma<DTYPE_BF16>(dots, w[tile][1], x.z, x.w);
                UNROLL
                for (int32_t i = 0; i < 4; i++)
                    sums[tile][run][i] = fmaf(
                        dots[i], i < 2 ? scales[tile][0].x : scales[tile][0].y, sums[tile][run][i]);
            }
        }
    }
};

/* Our own formats have one loop each. */
template <dtype TYPE> struct own_loop {
    template <int N_TILES, int N_RUNS>
    DEVICE void multiply(float (&sums)[N_TILES][N_RUNS][4], const linear_args &, slab at,
                         int32_t n_tokens)
    {
        multiply_slab<TYPE>(sums, at, n_tokens);
    }
};

/* Calls use(loop) with the loop for the op's weights, in the kernels of a row of formats.h. */
template <dtype TYPE, bool AS_STORED, typename Use>
DEVICE void with_slab_loop(const linear_args &a, Use use)
{
    const weight_format &f = a.op.w.format;
    if constexpr (!AS_STORED)
        use(own_loop<TYPE>{});
    else if constexpr (TYPE == DTYPE_FP8)
        use(fp8_loop{});
    else if constexpr (TYPE == DTYPE_INT8) {
        if (!f.has_zero_points)
            f.group_columns > 32 ? use(stored_loop<TYPE, 64>{}) : use(stored_loop<TYPE, 32>{});
        else
            f.group_columns > 32 ? use(stored_loop<TYPE, 64, true>{})
                                 : use(stored_loop<TYPE, 32, true>{});
    } else if (f.type == DTYPE_FP4) {
        f.group_columns == 16   ? use(stored_loop<DTYPE_FP4, 16>{})
        : f.group_columns == 32 ? use(stored_loop<DTYPE_FP4, 32>{})
                                : use(stored_loop<DTYPE_FP4, 64>{});
    } else {
        f.group_columns > 32    ? use(stored_loop<TYPE, 64>{})
        : f.group_columns == 32 ? use(stored_loop<TYPE, 32>{})
                                : use(stored_loop<TYPE, 16>{});
    }
}

#endif
