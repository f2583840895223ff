/* The clamps of THEN_CLAMPED_SWIGLU on values that the conformance suite's sums never have. */
#include <math.h>

#include "kernels/cpu/cpu.h"
#include "kernels/cpu/isa.h"
#include "tests/support/check.h"

/* The weights are zeros, so the biases are the sums. */
static void activate_biases(float *out, const struct isa *isa, const float *gates, const float *ups)
{
    static const uint8_t alignas(LINE_BYTES) tile[TILE_ROWS * GROUP_COLUMNS * sizeof(uint16_t)];
    static const struct {
        struct block_head head;
        float operands[BLOCK_ROWS][GROUP_COLUMNS];
    } block = {{{1}}};
    isa->panel(&(struct panel){.format = {DTYPE_BF16},
                               .then = THEN_CLAMPED_SWIGLU,
                               .limit = 7,
                               .n_groups = 1,
                               .n_tokens = 1,
                               .tiles = {tile, tile},
                               .bias = {gates, ups},
                               .x = (const uint8_t *)&block,
                               .out = {out}});
}

static void test_nan_passes_the_clamps_and_infinity_does_not(void)
{
    const float gates[TILE_ROWS] = {NAN, 1, INFINITY, 7}, ups[TILE_ROWS] = {1, NAN, 2, -INFINITY};
    const double at_limit = 7 / (1 + exp(-1.702 * 7));
    for (int32_t i = 0; cpu_isa_name(i); i++) {
        const struct isa *isa = NULL;
        struct error err;
        REQUIRE_OK(isa_choose(&isa, cpu_isa_name(i), &err), &err);
        float out[TILE_ROWS];
        activate_biases(out, isa, gates, ups);
        CHECK_MSG(isnan(out[0]) && isnan(out[1]), "%s lost a NaN", isa->name);
        CHECK_MSG(fabs(out[2] - 3 * at_limit) < 1e-5 && fabs(out[3] + 6 * at_limit) < 1e-5,
                  "%s gives %g and %g", isa->name, out[2], out[3]);
    }
}

TEST_MAIN(TEST(test_nan_passes_the_clamps_and_infinity_does_not))
