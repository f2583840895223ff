/* The kernels of int4 weights. */
#include "kernels/cpu/simd/integer_sums.h"

INTEGER_KERNEL(steps_of_64, kind_of(b, DTYPE_INT4, 64), Q4_ROWS)
INTEGER_KERNEL(steps_of_32, kind_of(b, DTYPE_INT4, 32), Q4_ROWS)
INTEGER_KERNEL(steps_of_16, kind_of(b, DTYPE_INT4, 16), RARE_ROWS)

void FOR_ISA(multiply_int4)(struct block *b, int32_t n_tokens)
{
    int32_t n = b->panel->format.group_columns;
    (n == 16 ? steps_of_16 : n == 32 ? steps_of_32 : steps_of_64)(b, n_tokens);
}
