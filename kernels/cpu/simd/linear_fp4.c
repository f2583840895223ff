/* The kernels of fp4 weights, whose two formats are constants here. */
#include "kernels/cpu/simd/integer_sums.h"

INTEGER_KERNEL(mxfp4, ((struct integer_kind){{DTYPE_FP4, DTYPE_E8M0, 32}, 32}), Q4_ROWS)
INTEGER_KERNEL(nvfp4, ((struct integer_kind){{DTYPE_FP4, DTYPE_FP8, 16}, 16}), Q4_ROWS)

void FOR_ISA(multiply_fp4)(struct block *b, int32_t n_tokens)
{
    (b->panel->format.scale_type == DTYPE_E8M0 ? mxfp4 : nvfp4)(b, n_tokens);
}
