/* Correct kernels: matrix products, access patterns to count, and what else nvcc and the CUDA
 * headers make of ordinary code. */
#include <cstdint>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#define KERNEL extern "C" __global__ void

enum input { F16, BF16, S8, U8 };

__device__ static uint32_t shared_address(const void *p)
{
    return static_cast<uint32_t>(__cvta_generic_to_shared(p));
}

#define MMA(form)                                                                                  \
    asm("mma.sync.aligned." form " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"          \
        : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])                                           \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

#define MMA_IN_HALVES(form)                                                                        \
    for (int half = 0; half < 2; half++)                                                           \
    asm("mma.sync.aligned." form " {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"                   \
        : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])                                           \
        : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(b[half]))

template <input TYPE, bool IN_HALVES = false>
__device__ static void mma(uint32_t *c, const uint32_t *a, const uint32_t *b)
{
    if (IN_HALVES && TYPE == S8)
        MMA_IN_HALVES("m16n8k16.row.col.s32.s8.s8.s32");
    else if (IN_HALVES)
        MMA_IN_HALVES("m16n8k8.row.col.f32.bf16.bf16.f32");
    else if (TYPE == F16)
        MMA("m16n8k16.row.col.f32.f16.f16.f32");
    else if (TYPE == BF16)
        MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
    else if (TYPE == S8)
        MMA("m16n8k32.row.col.s32.s8.s8.s32");
    else
        MMA("m16n8k32.row.col.s32.u8.s8.s32");
}

/* Rows are padded to 48 bytes, which spreads any eight of them over all banks. */
struct tile {
    uint4 rows[32][3];
};

/* 64 threads copy 32 rows of 32 bytes, with zeros past the end of a row. */
__device__ static void fetch(tile &to, const char *from, int stride, int at, int row_bytes)
{
    int row = threadIdx.x % 32, piece = threadIdx.x / 32;
    int n = max(0, min(16, row_bytes - at - 16 * piece));
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(
                     shared_address(&to.rows[row][piece])),
                 "l"(from + row * stride + at + 16 * piece), "r"(n)
                 : "memory");
}

/* c[32 * blocks][32] = a[32 * blocks][k] times b[32][k] transposed. Each warp takes 16 rows. */
template <input TYPE, bool IN_HALVES>
__device__ static void gemm(uint32_t *c, const char *a, const char *b, int stride, int row_bytes)
{
    __shared__ tile a_tiles[2], b_tiles[2];
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32, n_steps = (row_bytes + 31) / 32;
    uint32_t sums[4][4] = {};
    for (int step = -1; step < n_steps; step++) {
        fetch(a_tiles[(step + 1) % 2], a + blockIdx.x * 32 * stride, stride, 32 * step + 32,
              row_bytes);
        fetch(b_tiles[(step + 1) % 2], b, stride, 32 * step + 32, row_bytes);
        asm volatile("cp.async.commit_group; cp.async.wait_group 1;" ::: "memory");
        if (step < 0)
            continue;
        __syncthreads();
        uint32_t x[4], y[2];
        asm volatile(
            "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
            : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
            : "r"(shared_address(&a_tiles[step % 2].rows[16 * warp + lane % 16][lane / 16]))
            : "memory");
        for (int n = 0; n < 4; n++) {
            asm volatile("ldmatrix.sync.aligned.m8n8.x2.b16 {%0,%1}, [%2];"
                         : "=r"(y[0]), "=r"(y[1])
                         : "l"(&b_tiles[step % 2].rows[8 * n + lane % 8][lane / 8])
                         : "memory");
            mma<TYPE, IN_HALVES>(sums[n], x, y);
        }
        __syncthreads();
    }
    for (int n = 0; n < 4; n++)
        for (int i = 0; i < 4; i++)
            c[(32 * blockIdx.x + 16 * warp + lane / 4 + i / 2 * 8) * 32 + 8 * n + lane % 4 * 2 +
              i % 2] = sums[n][i];
}

#define GEMM(name, TYPE, IN_HALVES)                                                                \
    KERNEL __launch_bounds__(64)                                                                   \
        gemm_##name(uint32_t *c, const char *a, const char *b, int stride, int row_bytes)          \
    {                                                                                              \
        gemm<TYPE, IN_HALVES>(c, a, b, stride, row_bytes);                                         \
    }

GEMM(F16, F16, false)
GEMM(BF16, BF16, false)
GEMM(halves, BF16, true)
GEMM(S8, S8, false)
GEMM(S8_halves, S8, true)
GEMM(U8, U8, false)

/* c[16][8] = a[16][16] times b[16][8], all row-major, of which A has only its first n_rows. */
KERNEL gemm_transposing(uint32_t *c, const uint4 *a, const uint4 *b, int n_rows, int n_stored)
{
    __shared__ uint4 a_rows[32], b_rows[16];
    int lane = threadIdx.x;
    if (lane < 2 * n_rows)
        a_rows[lane] = a[lane];
    if (lane < 16)
        b_rows[lane] = b[lane];
    __syncwarp();
    uint32_t x[4], y[2], sums[4] = {};
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                 : "r"(shared_address(a_rows + lane % 16 * 2 + lane / 16))
                 : "memory");
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0,%1}, [%2];"
                 : "=r"(y[0]), "=r"(y[1])
                 : "r"(shared_address(b_rows + lane))
                 : "memory");
    mma<F16>(sums, x, y);
    for (int i = 0; i < 4; i++)
        if (int row = lane / 4 + i / 2 * 8; row < n_stored)
            c[row * 8 + lane % 4 * 2 + i % 2] = sums[i];
}

/* Lane l touches offsets[l], unless that is negative, with one instruction of the given kind. */
KERNEL touch(const int *offsets, char *memory, int kind)
{
    extern __shared__ char room[];
    int offset = offsets[threadIdx.x];
    uint32_t at = shared_address(room) + offset;
    if (offset < 0)
        return;
#define TOUCH(text)                                                                                \
    asm volatile("{ .reg .b32 x<4>; " text "; }" ::"r"(at), "l"(memory + offset) : "memory");      \
    break
    switch (kind) {
    case 0:
        TOUCH("ld.shared.u16 x0, [%0]");
    case 1:
        TOUCH("ld.shared.b32 x0, [%0]");
    case 2:
        TOUCH("ld.shared.v2.b32 {x0, x1}, [%0]");
    case 3:
        TOUCH("st.shared.v4.b32 [%0], {%0, %0, %0, %0}");
    case 4:
        TOUCH("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {x0, x1, x2, x3}, [%0]");
    case 5:
        TOUCH("cp.async.cg.shared.global [%0], [%1], 16");
    case 6:
        TOUCH("ld.global.nc.L1::no_allocate.L2::256B.b32 x0, [%1]");
    case 7:
        TOUCH("st.global.cs.v4.b32 [%1], {0, 0, 0, 0}");
    default:
        TOUCH("red.relaxed.gpu.global.add.u32 [%1], 1");
    }
}

/* On sm_80 the headers convert to and from fp8 in software, and on sm_90 with one instruction. */
KERNEL narrow(uint32_t *out, const float *in)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float2 x = {in[i], -in[i]};
    __nv_fp8x2_storage_t codes = __nv_cvt_float2_to_fp8x2(x, __NV_SATFINITE, __NV_E4M3);
    __half2 back = __nv_cvt_fp8x2_to_halfraw2(codes, __NV_E4M3);
    __nv_bfloat162 pair = __floats2bfloat162_rn(x.x, 3);
    out[4 * i] = codes;
    out[4 * i + 1] = __float_as_uint(__high2float(__hmul2(back, __float2half2_rn(0.5F))));
    out[4 * i + 2] = __float_as_uint(__low2float(__hmul2(pair, __lowhigh2highlow(pair))));
    out[4 * i + 3] = __hlt(__low2half(back), __float2half(1)) + 2 * __hgt(pair.x, pair.y);
}

KERNEL maths(float *out, const float *in)
{
    float x = in[threadIdx.x];
    const float results[] = {expf(x),
                             logf(x),
                             tanhf(x),
                             rsqrtf(x),
                             erff(x),
                             sinf(x * 1e6F),
                             static_cast<float>(exp(static_cast<double>(x)))};
    for (int i = 0; i < 7; i++)
        out[threadIdx.x * 7 + i] = results[i];
}

__constant__ int primes[5] = {2, 3, 5, 7, 11};

struct __align__(16) job
{
    int *out;
    int16_t steps[4];
    int4 weights;
};

/* Lanes loop different numbers of times and take different cases, and then work as a warp. */
KERNEL diverge(job j)
{
    __shared__ int totals[2];
    int t = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z), own[2] = {};
    int n = 0;
    for (int x = t + 1; x != 1; n++)
        x = x % 2 ? 3 * x + 1 : x / 2;
    asm volatile("{ cases: .branchtargets zero, one, two; brx.idx %1, cases;"
                 "  zero: add.s32 %0, %0, 1000; one: add.s32 %0, %0, 1000; two: }"
                 : "+r"(n)
                 : "r"(t % 3));
    n += primes[t % 5] * j.steps[t % 4] + (t % 2 ? j.weights.y : j.weights.w);
    int *out = j.out + 8 * t;
    out[0] = n;
    out[1] = __activemask();
    out[2] = __reduce_max_sync(0xFFFFFFFF, n);
    out[3] = __ballot_sync(0xFFFFFFFF, n % 2);
    out[4] = __shfl_up_sync(0xFFFFFFFF, n, 3, 8);
    if (t < 2)
        totals[t] = 0;
    out[5] = __syncthreads_count(n % 2);
    int *volatile anywhere = t % 3 == 0 ? own : t % 3 == 1 ? out + 7 : totals + 1;
    if (t % 3 < 2 || t == 2)
        *anywhere = t;
    atomicAdd(totals, n);
    __syncthreads();
    out[6] = totals[0];
    out[7] = *anywhere;
}
