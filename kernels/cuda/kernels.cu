/* The one translation unit of all the kernels, so that there is one module to embed and load. */
#include "kernels/cuda/append.cuh"
#include "kernels/cuda/attend_decode.cuh"
#include "kernels/cuda/attend_prefill.cuh"
#include "kernels/cuda/linear_few.cuh"
#include "kernels/cuda/linear_many.cuh"
#include "kernels/cuda/rows.cuh"
#include "kernels/cuda/weight_order.cuh"
