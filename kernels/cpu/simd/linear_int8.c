/* The kernels of int8 weights. */
#include "kernels/cpu/simd/integer_sums.h"

INTEGER_KERNEL(steps_of_64, kind_of(b, DTYPE_INT8, 64), Q8_ROWS)
INTEGER_KERNEL(steps_of_32, kind_of(b, DTYPE_INT8, 32), RARE_ROWS)

void FOR_ISA(multiply_int8)(struct block *b, int32_t n_tokens)
{
    (b->panel->format.group_columns == 32 ? steps_of_32 : steps_of_64)(b, n_tokens);
}
