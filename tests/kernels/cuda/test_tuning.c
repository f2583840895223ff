/* The choice of linear kernels, from tables that may have been measured on another chip. */
#include "kernels/cuda/launch.h"
#include "tests/support/check.h"

enum { L40S_SHARED_BYTES = 99 * 1024, H100_SHARED_BYTES = 227 * 1024 };

static const struct linear_tuning rows[] = {
    {DTYPE_BF16, 4096, 4096, {{LINEAR_few, 2}, [4] = {LINEAR_64x32, 4}, {LINEAR_64x64, 4}}},
    {DTYPE_BF16, 16384, 4096, {[4] = {LINEAR_128x64, 3}}, {[4] = {LINEAR_wgmma32, 3}}},
    {DTYPE_BF16, 4096, 16384, {[4] = {LINEAR_32x32, 3}}, {[4] = {LINEAR_32x32, 3}}},
    {DTYPE_INT8, 4096, 4096, {[4] = {LINEAR_32x16, 3}}},
    {DTYPE_FP8, 6144, 4096, {[4] = {LINEAR_64x32, 3}}},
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

static void test_wgmma_runs_as_measured_and_only_with_its_feature(void)
{
    const struct chip off = {132, 0, &table}, on = {132, 0, &table, FEATURE_WGMMA};
    CHECK(tuning_linear(&off, DTYPE_BF16, 16384, 4096, 64).kernel == LINEAR_128x64);
    CHECK(tuning_linear(&on, DTYPE_BF16, 16384, 4096, 64).kernel == LINEAR_wgmma32);
    CHECK(tuning_linear(&on, DTYPE_BF16, 4096, 16384, 64).kernel == LINEAR_32x32);
    CHECK(is_wgmma_kernel(tuning_linear(&on, DTYPE_BF16, 4096, 4096, 64).kernel));
}

static void test_stored_weights_prefer_their_own_row_and_never_get_wgmma(void)
{
    const struct chip on = {132, 0, &table, FEATURE_WGMMA};
    CHECK(tuning_linear(&on, DTYPE_FP8, 4096, 4096, 64).kernel == LINEAR_64x32);
    CHECK(tuning_linear(&(struct chip){132, 0, &table}, DTYPE_INT8, 6144, 4096, 64).kernel ==
          LINEAR_32x16);
}

/* The share of the tiles' room, in whole waves on an H100, that a product fills. */
static double share_filled(enum dtype type, int32_t n_rows, int32_t n_tokens)
{
    const struct chip h100 = {132, H100_SHARED_BYTES, tuning_find("", 0, 132), FEATURE_WGMMA};
    struct linear_variant v = tuning_linear(&h100, type, n_rows, 4096, n_tokens);
    if (!is_wgmma_kernel(v.kernel))
        return 0;
    int64_t tile_rows = 2L * TILE_ROWS * v.size, tile_tokens = wgmma_kernel_tokens(v.kernel, type);
    int64_t n_tiles = ceil_div(n_rows, tile_rows) * ceil_div(n_tokens, tile_tokens);
    return (double)n_rows * n_tokens / (double)(round_up(n_tiles, 132) * tile_rows * tile_tokens);
}

static void test_the_estimate_fills_the_chip_or_keeps_the_plain_kernels(void)
{
    static const int32_t llama_8b[] = {6144, 4096, 28672};
    for (int32_t i = 0; i < COUNT_OF(llama_8b); i++) {
        CHECK(share_filled(DTYPE_BF16, llama_8b[i], 2048) > 0.9);
        CHECK(share_filled(DTYPE_INT8, llama_8b[i], 2048) > 0.9);
        for (int32_t n_tokens = 16; n_tokens <= 256; n_tokens *= 2)
            CHECK(share_filled(DTYPE_BF16, llama_8b[i], n_tokens) > 0.6);
        CHECK(share_filled(DTYPE_BF16, llama_8b[i], 8) == 0);
    }
    CHECK(share_filled(DTYPE_BF16, 512, 32) == 0);
}

/* With the built-in tables, at every count of tokens, and for experts too. */
static void expect_launches_to_fit(struct chip chip)
{
    struct launch_space space = {.chip = chip};
    uint32_t most = 0;
    for (int32_t i = 0; i < 2 * N_FORMAT_SAMPLES; i++) {
        for (int32_t n_tiles = 2; n_tiles <= 8192; n_tiles *= 4) {
            struct linear linear = {.w = {format_samples[i / 2].format, n_tiles, 4096}};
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
    CHECK(most > (uint32_t)chip.shared_bytes / 2 && most <= (uint32_t)chip.shared_bytes);
}

static void test_every_launch_fits_in_shared_memory(void)
{
    expect_launches_to_fit((struct chip){142, L40S_SHARED_BYTES, tuning_find("L40S", 89, 142)});
    expect_launches_to_fit(
        (struct chip){132, H100_SHARED_BYTES, tuning_find("H100", 90, 132), FEATURE_WGMMA});
}

TEST_MAIN(TEST(test_a_matrix_takes_the_nearest_row_of_its_type),
          TEST(test_wgmma_runs_as_measured_and_only_with_its_feature),
          TEST(test_stored_weights_prefer_their_own_row_and_never_get_wgmma),
          TEST(test_the_estimate_fills_the_chip_or_keeps_the_plain_kernels),
          TEST(test_every_launch_fits_in_shared_memory))
