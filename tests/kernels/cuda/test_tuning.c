/* The choice of linear kernels, from tables that may have been measured on another chip. */
#include "kernels/cuda/launch.h"
#include "tests/support/check.h"

enum { L40S_SHARED_BYTES = 99 * 1024 };

static const struct linear_tuning rows[] = {
    {DTYPE_BF16, 4096, 4096, {{LINEAR_few, 2}, [4] = {LINEAR_64x32, 4}, {LINEAR_64x64, 4}}},
    {DTYPE_BF16, 16384, 4096, {[4] = {LINEAR_128x64, 3}}},
    {DTYPE_BF16, 4096, 16384, {[4] = {LINEAR_32x32, 3}}},
    {DTYPE_INT8, 4096, 4096, {[4] = {LINEAR_32x16, 3}}},
};
static const struct tuning table = {"", 90, 132, .linears = rows, .n_linears = COUNT_OF(rows)};

static void test_a_matrix_takes_the_nearest_row_of_its_type(void)
{
    const struct chip same = {132, 0, &table}, quarter = {33, 0, &table};
    CHECK(tuning_linear(&same, DTYPE_BF16, 5120, 5120, 1).kernel == LINEAR_few);
    CHECK(tuning_linear(&same, DTYPE_F16, 5120, 5120, 33).kernel == LINEAR_64x32);
    CHECK(tuning_linear(&same, DTYPE_BF16, 5120, 5120, 65).kernel == LINEAR_64x64);
    CHECK(tuning_linear(&same, DTYPE_BF16, 9000, 4096, 64).kernel == LINEAR_128x64);
    CHECK(tuning_linear(&same, DTYPE_BF16, 4096, 14336, 64).kernel == LINEAR_32x32);
    CHECK(tuning_linear(&same, DTYPE_INT8, 16384, 4096, 64).kernel == LINEAR_32x16);
    CHECK(tuning_linear(&quarter, DTYPE_BF16, 4096, 4096, 64).kernel == LINEAR_128x64);
}

/* With the built-in tables, at every count of tokens, and for experts too. */
static void test_every_launch_fits_the_smallest_shared_memory(void)
{
    struct launch_space space = {.chip = {142, L40S_SHARED_BYTES, tuning_find("L40S", 89, 142)}};
    uint32_t most = 0;
    for (int32_t i = 0; i < 2 * N_DTYPES; i++) {
        if (!weight_format_find(i / 2))
            continue;
        for (int32_t n_tiles = 2; n_tiles <= 8192; n_tiles *= 4) {
            struct linear linear = {.w = {i / 2, n_tiles, 4096}};
            struct op op = {OP_LINEAR, .linear = linear};
            if (i % 2)
                op = (struct op){OP_EXPERTS, .n_routed = 2, .experts = {linear, {64, 2}}};
            for (int32_t n_tokens = 1; n_tokens <= 600; n_tokens++) {
                struct launch out[MAX_OP_LAUNCHES];
                int32_t n = launch_op(out, &op, &(struct step_class){{1, n_tokens}}, &space);
                most = out[n - 1].shared_bytes > most ? out[n - 1].shared_bytes : most;
            }
        }
    }
    CHECK(most > L40S_SHARED_BYTES / 2 && most <= L40S_SHARED_BYTES);
}

TEST_MAIN(TEST(test_a_matrix_takes_the_nearest_row_of_its_type),
          TEST(test_every_launch_fits_the_smallest_shared_memory))
