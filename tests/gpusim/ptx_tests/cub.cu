/* Block-wide algorithms from the toolkit's CUB: code that knows nothing of the simulator. */
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

/* Sums the first n of each block's items. */
template <typename T, int N_THREADS, cub::BlockReduceAlgorithm ALGORITHM>
__device__ void reduce(T *out, const T *in, int n)
{
    using Reduce = cub::BlockReduce<T, N_THREADS, ALGORITHM>;
    __shared__ typename Reduce::TempStorage storage;
    T item = in[blockIdx.x * N_THREADS + threadIdx.x];
    T sum = n == N_THREADS ? Reduce(storage).Sum(item) : Reduce(storage).Sum(item, n);
    if (threadIdx.x == 0)
        out[blockIdx.x] = sum;
}

/* Scans twice, so that the storage is used again: out is the inclusive sum of the exclusive one. */
template <typename T, int N_THREADS, cub::BlockScanAlgorithm ALGORITHM>
__device__ void scan(T *out, const T *in)
{
    using Scan = cub::BlockScan<T, N_THREADS, ALGORITHM>;
    __shared__ typename Scan::TempStorage storage;
    int at = blockIdx.x * N_THREADS + threadIdx.x;
    T before, total;
    Scan(storage).ExclusiveSum(in[at], before);
    __syncthreads();
    Scan(storage).InclusiveSum(before, total);
    out[at] = total;
}

#define REDUCE(name, T, n_threads, algorithm)                                                      \
    extern "C" __global__ void reduce_##name##_##n_threads##_##algorithm(T *out, const T *in,      \
                                                                         int n)                    \
    {                                                                                              \
        reduce<T, n_threads, cub::BLOCK_REDUCE_##algorithm>(out, in, n);                           \
    }

#define SCAN(name, T, n_threads, algorithm)                                                        \
    extern "C" __global__ void scan_##name##_##n_threads##_##algorithm(T *out, const T *in)        \
    {                                                                                              \
        scan<T, n_threads, cub::BLOCK_SCAN_##algorithm>(out, in);                                  \
    }

#define ALL_ALGORITHMS(name, T, n_threads)                                                         \
    REDUCE(name, T, n_threads, RAKING)                                                             \
    REDUCE(name, T, n_threads, RAKING_COMMUTATIVE_ONLY)                                            \
    REDUCE(name, T, n_threads, WARP_REDUCTIONS)                                                    \
    SCAN(name, T, n_threads, RAKING)                                                               \
    SCAN(name, T, n_threads, RAKING_MEMOIZE)                                                       \
    SCAN(name, T, n_threads, WARP_SCANS)

ALL_ALGORITHMS(i32, int, 32)
ALL_ALGORITHMS(i32, int, 100)
ALL_ALGORITHMS(i32, int, 1024)
ALL_ALGORITHMS(f32, float, 24)
ALL_ALGORITHMS(f32, float, 256)
ALL_ALGORITHMS(i64, long long, 96)
ALL_ALGORITHMS(f64, double, 160)
