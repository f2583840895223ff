/* What all kernels share: the step, warp and block cooperation, and the PTX for copies and tensor
 * cores.
 *
 * In an mma, lane l has g = l / 4 and t = l % 4. It holds words t and t + 4 of A's rows g and
 * g + 8, the same words of B's column g, and the sums of rows g and g + 8 in columns 2t and 2t + 1.
 */
#ifndef TRELLIS_KERNELS_CUDA_DEVICE_CUH
#define TRELLIS_KERNELS_CUDA_DEVICE_CUH

#include "kernels/cuda/args.h"
#include "kernels/cuda/formats.h"
#include "kernels/exp2.h"

#define DEVICE static __device__ __forceinline__
#define KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__)
#define UNROLL _Pragma("unroll")

constexpr unsigned ALL_LANES = 0xFFFFFFFF;

/* The constants of a weight format. A format without a row in formats.h does not compile. */
template <dtype TYPE> struct format;
#define DEFINE_FORMAT(name, TYPE, INPUT_TYPE, N_BITS, ...)                                         \
    template <> struct format<TYPE> {                                                              \
        static constexpr dtype INPUT = INPUT_TYPE;                                                 \
        static constexpr int32_t BITS = N_BITS;                                                    \
    };
EACH_CUDA_FORMAT(DEFINE_FORMAT, )
DEFINE_FORMAT(fp8, DTYPE_FP8, DTYPE_BF16, 8, )

/* Whether a format's linears multiply integers. */
template <dtype TYPE> constexpr bool IS_INTEGER = format<TYPE>::INPUT == DTYPE_INT8;

extern __shared__ __align__(128) uint8_t shared_memory[];

/* The assumption lets the compiler use global loads and stores rather than generic ones.
 * __cvta_global_to_generic() would too, but nvcc 13.0 hangs on some uses of its result. */
template <typename T> DEVICE T *global(dev_ptr p)
{
    T *at = reinterpret_cast<T *>(p.addr);
    __builtin_assume(__isGlobal(at));
    return at;
}

template <typename T> DEVICE T &shared(int32_t offset)
{
    return *reinterpret_cast<T *>(shared_memory + offset);
}

/* global() of a computed address can lose its assumption, so this starts from the base. */
DEVICE float *tensor_row(tensor t, int32_t row)
{
    return global<float>(t.data) + int64_t{row} * t.stride;
}

DEVICE int32_t lane_index()
{
    return threadIdx.x % WARP;
}

DEVICE int32_t warp_index()
{
    return threadIdx.x / WARP;
}

/* Under dependent launch, a kernel starts while the one before it still runs. Until a thread has
 * called this, it may write no global memory, and read only what no kernel of the step writes, such
 * as weights and the step itself. Every block calls it, even if it has no work, or the next kernel
 * could overtake the one before. What a kernel of the step writes is never read with ld.global.nc,
 * as by __ldg(), because the assembler may move such a load above the wait.
 *
 * The next kernel may start once every block has come through here or ended. So only two kernels
 * overlap, and the later one never takes an SM that a block of the earlier one is waiting for. */
DEVICE void await_earlier_kernels()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE int32_t count_rows(rows r)
{
    const step *s = global<step>(r.step);
    if (r.counts == ROWS_FIXED)
        return r.n_fixed * r.n_routed;
    return *(r.counts == ROWS_TOKENS ? &s->n_tokens : &s->n_outputs) * r.n_routed;
}

/* A dense stream's heads count as units too. */
DEVICE kv_unit unit_of(const kv_stream &stream, int32_t index)
{
    int32_t block_bytes = kv_block_bytes(stream.type, stream.head_dim);
    kv_unit unit = {stream.head_dim, 0, index * stream.head_dim, block_bytes,
                    int64_t{index} * stream.n_pages * block_bytes};
    if (kv_is_latent(&stream))
        unit = global<kv_unit>(stream.latents.units)[index];
    return unit;
}

/* Collective over a warp: the sum over each set of N_LANES, whose lanes all get the same bits. */
template <int N_LANES> DEVICE float lanes_sum(float x)
{
    UNROLL
    for (int32_t distance = N_LANES / 2; distance > 0; distance /= 2)
        x += __shfl_xor_sync(ALL_LANES, x, distance);
    return x;
}

DEVICE float warp_sum(float x)
{
    return lanes_sum<WARP>(x);
}

/* Collective over a warp: the sum over this lane and those below it. */
DEVICE int32_t warp_running_sum(int32_t x)
{
    UNROLL
    for (int32_t distance = 1; distance < WARP; distance *= 2) {
        int32_t below = __shfl_up_sync(ALL_LANES, x, distance);
        x += lane_index() >= distance ? below : 0;
    }
    return x;
}

/* Collective over a warp: the last sequence for which start(seq, index) is at most `item`. */
template <typename Start> DEVICE int32_t find_seq(const step *s, int32_t item, Start start)
{
    int32_t n_before = 0, n_seqs = s->n_seqs;
    for (int32_t first = 0; first < n_seqs && n_before == first; first += WARP) {
        int32_t i = first + lane_index();
        n_before +=
            __popc(__ballot_sync(ALL_LANES, i < n_seqs && start(step_seqs(s)[i], i) <= item));
    }
    return max(n_before - 1, 0);
}

/* Collective over a block. True in the last of n_expected blocks to arrive, which then sees what
 * the others wrote, if it reads past the L1 cache, and has set the counter back to zero. */
DEVICE bool arrives_last(int32_t *counter, int32_t n_expected)
{
    __threadfence();
    __syncthreads();
    bool is_last = threadIdx.x == 0 && atomicAdd(counter, 1) == n_expected - 1;
    if (is_last) {
        atomicExch(counter, 0);
        __threadfence();
    }
    return __syncthreads_or(is_last);
}

DEVICE int32_t load_acquire(const int32_t *counter)
{
    int32_t value;
    asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(value) : "l"(counter) : "memory");
    return value;
}

DEVICE uint32_t shared_address(int32_t offset)
{
    return static_cast<uint32_t>(__cvta_generic_to_shared(shared_memory)) + offset;
}

/* Starts a copy of 16 bytes into shared memory, through L2 alone. Without `wanted` it writes zeros
 * and reads nothing. */
DEVICE void copy_piece(int32_t offset, const void *from, bool wanted = true)
{
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(shared_address(offset)), "l"(from), "r"(wanted ? PIECE_BYTES : 0)
                 : "memory");
}

/* Starts a copy to shared memory of 4 or 8 bytes, which pass through L1. */
template <typename T> DEVICE void copy_small(int32_t offset, const T *from, bool wanted = true)
{
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
                 :
                 : "r"(shared_address(offset)), "l"(from), "n"(sizeof(T)),
                   "r"(wanted ? int32_t{sizeof(T)} : 0)
                 : "memory");
}

DEVICE void commit_copies()
{
    asm volatile("cp.async.commit_group;" ::: "memory");
}

/* Waits until only this many of the thread's newest groups of copies are unfinished. */
template <int N_PENDING> DEVICE void wait_for_copies()
{
    asm volatile("cp.async.wait_group %0;" : : "n"(N_PENDING) : "memory");
}

/* Four 8 x 8 matrices of 16-bit values. Lane l names row l % 8 of matrix l / 8. */
DEVICE uint4 load_matrices(int32_t offset)
{
    uint4 m;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(shared_address(offset))
                 : "memory");
    return m;
}

DEVICE uint4 load_matrices_transposed(int32_t offset)
{
    uint4 m;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(shared_address(offset))
                 : "memory");
    return m;
}

#define MMA_OPERANDS "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
#define MMA_FACTORS "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1)

template <dtype TYPE> DEVICE void mma(float (&sums)[4], uint4 a, uint32_t b0, uint32_t b1)
{
    if constexpr (TYPE == DTYPE_BF16)
        asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 " MMA_OPERANDS
                     : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                     : MMA_FACTORS);
    else
        asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 " MMA_OPERANDS
                     : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                     : MMA_FACTORS);
}

/* An mma of 16-bit factors over 8 values instead of 16. */
template <dtype TYPE> DEVICE void mma_half(float (&sums)[4], uint2 a, uint32_t b)
{
#define HALF_MMA(types)                                                                            \
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32." types ".f32 "                             \
                 "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"                             \
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                      \
                 : "r"(a.x), "r"(a.y), "r"(b))
    if constexpr (TYPE == DTYPE_BF16)
        HALF_MMA("bf16.bf16");
    else
        HALF_MMA("f16.f16");
}

DEVICE void mma_int8(uint32_t (&sums)[4], uint4 a, uint32_t b0, uint32_t b1)
{
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 " MMA_OPERANDS
                 : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
                 : MMA_FACTORS);
}

/* The same over 16 values instead of 32. */
DEVICE void mma_int8_half(uint32_t (&sums)[4], uint2 a, uint32_t b)
{
    asm volatile("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 "
                 "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                 : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
                 : "r"(a.x), "r"(a.y), "r"(b));
}

template <dtype TYPE> DEVICE uint32_t narrow_pair(float low, float high)
{
    uint32_t pair;
    if constexpr (TYPE == DTYPE_BF16)
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

DEVICE uint32_t fma_bf16_pair(uint32_t x, uint32_t y, uint32_t added)
{
    uint32_t pair;
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(x), "r"(y), "r"(added));
    return pair;
}

DEVICE float widen_f16(uint16_t half)
{
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(half));
    return x;
}

#endif
