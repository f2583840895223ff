/* Kernels with planted bugs. Each runs on blocks of 64 threads. With bug == 0 it is correct, and
 * leaves in[t ^ flip] in out[t], for a flip that test_planted.c knows. `in` has 64 items, and
 * `scratch` 64 that were never written; `flags` are zero. */
#include <cstdint>

#define KERNEL(name)                                                                               \
    extern "C" __global__ void name(int *out, const int *in, int *scratch, int *flags, int bug)

#define T (static_cast<int>(threadIdx.x))

__device__ static uint32_t shared_address(const void *p)
{
    return static_cast<uint32_t>(__cvta_generic_to_shared(p));
}

__device__ static void copy_async(int *to, const int *from)
{
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(to)), "l"(from)
                 : "memory");
    asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int N> __device__ static void wait_async()
{
    asm volatile("cp.async.wait_group %0;" ::"n"(N) : "memory");
}

__device__ static int load_acquire(const int *p)
{
    int value;
    asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(value) : "l"(p) : "memory");
    return value;
}

template <typename P> __device__ static P *shifted(P *p, int bytes)
{
    return (P *)((char *)p + bytes);
}

KERNEL(global_access)
{
    const int read_shift[] = {0, 4, 2, 0, 0, -4}, write_shift[] = {0, 0, 0, 4, 1, 0};
    *shifted(out + T, write_shift[bug]) = *shifted(in + T, read_shift[bug]);
}

KERNEL(vector_access)
{
    if (T < 16)
        reinterpret_cast<int4 *>(out)[T] = *shifted((const int4 *)in + T, T ? 0 : 8 * bug);
}

KERNEL(shared_access)
{
    __shared__ int tile[64];
    *shifted(tile + T, bug == 1 ? 4 : bug == 2 ? 2 : 0) = in[T];
    __syncthreads();
    out[T] = *shifted(tile + (T ^ 32), bug == 3 ? -4 : 0);
}

KERNEL(dynamic_shared)
{
    extern __shared__ int rest[];
    __shared__ int first[64];
    first[T] = in[T];
    rest[T + bug] = 0;
    __syncthreads();
    out[T] = first[T ^ 1] + rest[T];
}

KERNEL(local_access)
{
    int mine[8];
    for (int i = 0; i < 8 - (bug == 3); i++)
        mine[(i + flags[0]) & 7] = in[T] + i;
    out[T] = *shifted(mine + 7, bug == 1 ? 4 : bug == 2 ? -2 : flags[0]) - 7;
}

struct arguments {
    int *out;
    const int *in;
    int *scratch, *flags;
    int bug, zero;
};

extern "C" __global__ void param_access(const __grid_constant__ arguments a)
{
    a.out[T] = a.in[T] + *shifted(&a.zero, a.bug == 1 ? 4 : a.bug == 2 ? -1 : 0);
}

KERNEL(unwritten_global)
{
    if (!bug || T != 40)
        scratch[T] = in[T];
    __syncthreads();
    out[T] = scratch[T ^ 32];
}

/* Only the low half of each word is ever written, which is fine while the rest is dropped. */
KERNEL(unwritten_shared)
{
    __shared__ uint32_t tile[64];
    if (bug != 1 || T != 40)
        *reinterpret_cast<volatile uint16_t *>(tile + T) = in[T];
    __syncthreads();
    uint32_t word = *static_cast<volatile uint32_t *>(tile + (T ^ 32));
    out[T] = word & (bug == 2 ? 0x1FFFF : 0xFFFF);
}

KERNEL(unwritten_register)
{
    int value;
    asm volatile("{ .reg .b32 x; .reg .pred p; setp.ne.s32 p, %2, 0; @p mov.b32 x, 0;"
                 "  mov.b32 %0, x; }"
                 : "=r"(value)
                 : "r"(0), "r"(static_cast<int>(T != 5)));
    int chosen;
    asm volatile("{ .reg .pred p; setp.eq.s32 p, %2, 0; selp.b32 %0, 0, %1, p; }"
                 : "=r"(chosen)
                 : "r"(value), "r"(bug));
    if (bug == 2 && chosen > 0)
        __trap();
    out[T] = in[T + (bug == 3 ? chosen : 0)] + (bug == 1 ? chosen : 0);
}

KERNEL(block_race)
{
    __shared__ int tile[64];
    tile[bug == 3 ? T % 32 : T] = in[T];
    if (bug != 1)
        __syncthreads();
    int other = tile[T ^ 32];
    if (bug != 2)
        __syncthreads();
    if (bug != 2 || T >= 32)
        tile[T] = other;
    __syncthreads();
    out[T] = tile[T ^ 1];
}

/* Everybody reads one word, and then the last of them overwrites it. */
KERNEL(race_with_early_reader)
{
    __shared__ int word;
    if (T == 0)
        word = 0;
    __syncthreads();
    out[T] = in[T] + word;
    if (bug)
        __syncwarp();
    else
        __syncthreads();
    if (T == 63)
        word = 1;
    __syncthreads();
    scratch[T] = word;
}

KERNEL(warp_race)
{
    __shared__ int tile[64];
    tile[T] = in[T];
    if (bug != 1)
        __syncwarp(T & 16 ? 0xFFFF0000 : 0xFFFF);
    out[T] = tile[bug == 3 ? T % 32 : T ^ (bug == 2 ? 16 : 8)];
}

KERNEL(byte_race)
{
    __shared__ uint16_t halves[64];
    __shared__ uint8_t bytes[64];
    int at = T % 32 * 2 + T / 32;
    halves[at] = in[T];
    bytes[bug == 1 ? at & ~1 : at] = 0;
    if (bug == 2 && T >= 32)
        scratch[T] = reinterpret_cast<volatile uint8_t *>(halves)[2 * (at ^ 1) + 1];
    __syncthreads();
    out[T] = halves[at ^ 1] + bytes[at];
}

KERNEL(async_order)
{
    __shared__ int early[64], late[64];
    copy_async(early + T, in + T);
    copy_async(late + T, in + T);
    if (bug == 3)
        late[T] = 0;
    if (bug == 4)
        __syncthreads();
    if (bug == 2)
        wait_async<2>();
    else if (bug != 1)
        wait_async<1>();
    if (bug != 4)
        __syncthreads();
    int value = early[T ^ 1];
    if (bug == 5)
        copy_async(early + T, in + T);
    asm volatile("cp.async.wait_all;" ::: "memory");
    out[T] = value + late[T] - in[T];
}

KERNEL(async_access)
{
    __shared__ int tile[64];
    const int to_shift[] = {0, 128, 2, 0, 0, 0}, from_shift[] = {0, 0, 0, 4, 2, 0};
    copy_async(shifted(tile + T, to_shift[bug]),
               shifted((bug == 5 ? scratch : in) + T, from_shift[bug]));
    wait_async<0>();
    __syncthreads();
    out[T] = tile[T];
}

KERNEL(matrix_access)
{
    __shared__ __align__(16) int tile[64];
    if (bug != 5 || T != 9)
        tile[T] = in[T];
    if (bug != 3)
        __syncthreads();
    if (bug == 4 && T % 32 == 31)
        return;
    int row = T / 32 * 8 + T % 8, value;
    asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];"
                 : "=r"(value)
                 : "r"(shared_address(tile + 4 * row) + (bug == 1   ? 16
                                                         : bug == 2 ? 8
                                                                    : 0))
                 : "memory");
    out[T] = value;
}

KERNEL(divergent_barrier)
{
    if (T < (bug == 1 ? 32 : bug == 2 ? 7 : 64)) {
        out[T] = in[T];
        asm volatile("bar.sync 0; // one" ::: "memory");
    } else {
        asm volatile("bar.sync 0; // another" ::: "memory");
        out[T] = 0;
    }
    asm volatile("bar.sync 1, %0;" ::"r"(bug == 3 ? 96 : 64) : "memory");
}

/* Warp 0 produces and goes on; warp 1 waits and consumes. */
KERNEL(named_barrier)
{
    __shared__ int tile[64];
    if (T < 32) {
        tile[T] = in[T];
        if (!bug)
            tile[T + 32] = in[T + 32];
        asm volatile("bar.arrive 3, 64;" ::: "memory");
        if (bug)
            tile[T + 32] = in[T + 32];
    } else {
        asm volatile("bar.sync 3, 64;" ::: "memory");
        out[T] = tile[T];
        out[T - 32] = tile[T - 32];
    }
}

KERNEL(missing_lanes)
{
    int value = in[T];
    if (bug == 3 && T % 2)
        return;
    if (bug == 5 && T % 2)
        __syncwarp();
    if ((bug != 1 && bug != 2) || T % 32 < 16)
        value = __shfl_xor_sync(bug == 4 ? 0xFFFF : 0xFFFFFFFF, value, 1);
    if (bug == 2)
        __syncthreads();
    out[T] = value;
}

KERNEL(endless_loop)
{
    uint32_t x = 1;
    for (uint32_t i = 0; i != static_cast<uint32_t>(flags[0] + 10 + bug); i += 2)
        asm volatile("add.u32 %0, %0, 2;" : "+r"(x));
    out[T] = in[T] + 1 - x % 2;
}

/* Whichever warp starts has to wait for the other, and so has lane 0 for lane 1. */
KERNEL(wait_for_flag)
{
    int warp = T / 32;
    scratch[T] = in[T];
    if (bug != 2)
        __threadfence();
    __syncwarp();
    if (T % 32 == 0)
        while (load_acquire(flags + warp) + load_acquire(flags + 1 - warp) < 2)
            __nanosleep(20);
    else if (T % 32 == 1 && (bug != 1 || warp == 0))
        atomicAdd(flags + warp, 1);
    __syncwarp();
    out[T] = scratch[T ^ 32];
}

KERNEL(non_coherent)
{
    if (bug == 1)
        out[T] = 0;
    scratch[T] = __ldg(bug == 1 ? out + T : bug == 2 ? flags + T % 4 : in + T);
    if (bug == 2 && T == 0)
        flags[3] = 1;
    out[T] = scratch[T];
}

/* On two blocks: each stores every other item, and the one that comes last reads it all. */
KERNEL(last_block)
{
    __shared__ bool is_last;
    if (T % 2 == blockIdx.x || bug == 4)
        scratch[T] = in[T] + (bug == 4 ? blockIdx.x : 0);
    if (bug != 1)
        __threadfence();
    __syncthreads();
    if (T == 0) {
        is_last = (bug == 2 ? flags[0]++ : atomicAdd(flags, 1)) == 1;
        if (bug != 3)
            __threadfence();
    }
    __syncthreads();
    if (is_last)
        out[T] = scratch[T];
}

KERNEL(traps)
{
    if (bug && T == 37)
        __trap();
    out[T] = in[T];
}
