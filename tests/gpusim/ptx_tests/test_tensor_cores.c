/* Products by cp.async, ldmatrix and mma, against loops in plain C. */
#include <math.h>
#include <string.h>

#include "base/number.h"
#include "base/random.h"
#include "tests/gpusim/ptx_tests/rig.h"

/* A row ends 6 bytes into a copy of 16, so that the rest must be filled with zeros. */
enum { M = 96, N = 32, STRIDE = 256, ROW_BYTES = 198 };
enum input { F16, BF16, S8, U8 };

static double value_at(enum input type, const uint8_t *row, int32_t k)
{
    if (type >= S8)
        return type == S8 ? (int8_t)row[k] : row[k];
    return number_load(type == F16 ? DTYPE_F16 : DTYPE_BF16, row + 2 * k);
}

static void fill(uint8_t *bytes, size_t n, enum input type, uint64_t seed)
{
    for (size_t i = 0; i < n; i += 2) {
        float x = (float)(4 * random_unit(seed, i) - 2);
        uint16_t code = type == F16    ? f16_from_f32(x)
                        : type == BF16 ? bf16_from_f32(x)
                                       : (uint16_t)random_bits(seed, i);
        memcpy(bytes + i, &code, sizeof code);
    }
}

static void check_gemm(struct rig *rig, const char *kernel, enum input type, int32_t n_mma)
{
    static uint8_t a[M * STRIDE], b[N * STRIDE];
    fill(a, sizeof a, type, 1);
    fill(b, sizeof b, type, 2);
    const struct ptx_region *c = rig_output(rig, sizeof(float[M][N]));
    uint64_t a_at = rig_input(rig, a, sizeof a)->address,
             b_at = rig_input(rig, b, sizeof b)->address;
    rig->launch.grid[0] = M / 32;
    rig->launch.block[0] = 64;
    REQUIRE_OK(RIG_RUN(rig, kernel, c->address, a_at, b_at, STRIDE, ROW_BYTES), &rig->err);
    int32_t n_wrong = 0;
    for (int32_t i = 0; i < M * N; i++) {
        double want = 0, size = 0;
        for (int32_t k = 0; k < (type >= S8 ? ROW_BYTES : ROW_BYTES / 2); k++) {
            double term = value_at(type, a + i / N * STRIDE, k) *
                          value_at(type == U8 ? S8 : type, b + i % N * STRIDE, k);
            want += term;
            size += fabs(term);
        }
        /* Each mma truncates 17 terms and a total, or twice 9 and a total, by a quarter or a half
         * of a last place for a term and a whole one for a total. */
        n_wrong += type >= S8
                       ? ((const int32_t *)c->data)[i] != want
                       : !(fabs(((const float *)c->data)[i] - want) <= n_mma * 11 * 0x1p-23 * size);
    }
    CHECK_MSG(n_wrong == 0, "%s: %d wrong sums", kernel, n_wrong);
    CHECK(rig->counts.n_bank_conflicts == 0);
    CHECK(rig->counts.n_working_blocks == M / 32);
    rig_free_all(rig);
}

static void test_pipelined_products_match_plain_loops(void)
{
    for (int32_t arch = 80; arch <= 90; arch += 10) {
        struct rig rig;
        rig_open(&rig, "features", arch);
        rig.launch.order_seed = (uint64_t)arch - 80;
        check_gemm(&rig, "gemm_F16", F16, 7);
        check_gemm(&rig, "gemm_BF16", BF16, 7);
        check_gemm(&rig, "gemm_halves", BF16, 14);
        check_gemm(&rig, "gemm_S8", S8, 7);
        check_gemm(&rig, "gemm_S8_halves", S8, 14);
        check_gemm(&rig, "gemm_U8", U8, 7);
        const struct ptx_signature *s = ptx_signature_of(ptx_find_kernel(rig.module, "gemm_S8"));
        CHECK(s->n_params == 5 && s->params[4].offset == 28 && s->param_bytes == 32);
        CHECK(s->static_shared_bytes == 4 * 32 * 48 && s->max_threads == 64);
        rig_close(&rig);
    }
}

static bool run_small(struct rig *rig, float c[16][8], uint16_t a[16][16], uint16_t b[16][8],
                      int32_t n_rows, int32_t n_stored)
{
    rig_free_all(rig);
    const struct ptx_region *out = rig_output(rig, sizeof(float[16][8]));
    uint64_t a_at = rig_input(rig, a, 16 * sizeof *a)->address;
    uint64_t b_at = rig_input(rig, b, 16 * sizeof *b)->address;
    bool ok = RIG_RUN(rig, "gemm_transposing", out->address, a_at, b_at, n_rows, n_stored);
    memcpy(c, out->data, out->bytes);
    return ok;
}

static void test_unwritten_rows_spoil_only_their_own_sums(void)
{
    uint16_t a[16][16], b[16][8];
    float c[16][8], want[16][8] = {0};
    for (int32_t m = 0; m < 16; m++) {
        for (int32_t i = 0; i < 16 * 8; i++) {
            int32_t k = i / 8, n = i % 8, x = (m * 7 + k * k) % 23 - 11, y = (i * i + k) % 19 - 9;
            a[m][k] = f16_from_f32((float)x);
            b[k][n] = f16_from_f32((float)y);
            want[m][n] += (float)(x * y);
        }
    }
    struct rig rig;
    rig_open(&rig, "features", 80);
    for (int32_t n_rows = 16; n_rows > 0; n_rows -= 5) {
        REQUIRE_OK(run_small(&rig, c, a, b, n_rows, n_rows), &rig.err);
        for (int32_t i = 0; i < n_rows * 8; i++)
            CHECK(c[i / 8][i % 8] == want[i / 8][i % 8]);
    }
    CHECK(!run_small(&rig, c, a, b, 11, 12) && strstr(rig.err.message, "never-written shared"));
    rig_close(&rig);
}

TEST_MAIN(TEST(test_pipelined_products_match_plain_loops),
          TEST(test_unwritten_rows_spoil_only_their_own_sums))
