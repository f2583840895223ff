#include "kv/lowrank/factors_rotation.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/random.h"

static void hadamard(float *const *rows, int32_t n_rows, int32_t n, uint64_t seed)
{
    float size = 1 / sqrtf((float)n_rows);
    for (int32_t row = 0; row < n_rows; row++) {
        float factor = random_bits(seed, (uint64_t)row) & 1 ? -size : size;
        for (int32_t i = 0; i < n; i++)
            rows[row][i] *= factor;
    }
    for (int32_t span = 1; span < n_rows; span *= 2)
        for (int32_t row = 0; row < n_rows; row++)
            for (int32_t i = 0; !(row & span) && i < n; i++) {
                float a = rows[row][i], b = rows[row + span][i];
                rows[row][i] = a + b;
                rows[row + span][i] = a - b;
            }
}

/* Other lengths take two overlapping transforms, of the first and the last rows. Those two may
 * share little, so both are repeated with the even rows listed before the odd ones. */
void factors_rotate(float *rows, int32_t n_rows, int32_t n, uint64_t seed)
{
    if (n_rows == 0)
        return;
    int32_t block = 1 << (31 - __builtin_clz((unsigned)n_rows)), n_even = (n_rows + 1) / 2;
    float **order = memory_zeroed((size_t)n_rows, sizeof *order);
    for (int32_t i = 0; i < n_rows; i++)
        order[i] = rows + (int64_t)i * n;
    hadamard(order, block, n, random_bits(seed, 0));
    if (block < n_rows) {
        hadamard(order + n_rows - block, block, n, random_bits(seed, 1));
        for (int32_t i = 0; i < n_rows; i++)
            order[i / 2 + i % 2 * n_even] = rows + (int64_t)i * n;
        hadamard(order, block, n, random_bits(seed, 2));
        hadamard(order + n_rows - block, block, n, random_bits(seed, 3));
    }
    free(order);
}
