/* Marks a small function that CUDA kernels call as well as C. */
#ifndef TRELLIS_BASE_INLINE_H
#define TRELLIS_BASE_INLINE_H

#ifdef __CUDACC__
#define SHARED_INLINE static inline __host__ __device__
#else
#define SHARED_INLINE static inline
#endif

#endif
