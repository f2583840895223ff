/* What every row of the table of weight formats promises, and the refusal of other types. The
 * conformance suite holds each format's kernels to its decoder. */
#include <math.h>

#include "base/encoders/encoders.h"
#include "base/random.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cuda/launch.h"
#include "tests/support/check.h"

static void check_round_trip(struct weight_format format)
{
    const struct weight_code *f = weight_code(format.type);
    float weights[TILE_ROWS][GROUP_COLUMNS], values[GROUP_COLUMNS], scales[TILE_ROWS * 4];
    struct group_rows in = {DTYPE_F32};
    for (int32_t row = 0; row < TILE_ROWS; row++) {
        in.rows[row] = weights[row];
        for (int32_t i = 0; i < GROUP_COLUMNS; i++) {
            weights[row][i] = (float)(random_unit((uint64_t)row, (uint64_t)i) - 0.5) * (float)row;
            in.largest[row] = fmaxf(in.largest[row], fabsf(weights[row][i]));
        }
    }
    uint16_t codes[TILE_ROWS * GROUP_COLUMNS];
    REQUIRE(f->encode(codes, scales, &in) == -1);
    for (int32_t row = 0; row < TILE_ROWS; row++) {
        f->decode(values, (char *)codes + row * GROUP_COLUMNS * f->bits / 8);
        for (int32_t i = 0; i < GROUP_COLUMNS; i++) {
            int32_t slot = format.group_columns ? i / format.group_columns * TILE_ROWS + row : -1;
            if (slot >= 0)
                values[i] *= number_load(format.scale_type,
                                         (char *)scales + slot * dtype_bytes(format.scale_type));
            CHECK_MSG(fabsf(values[i] - weights[row][i]) <= in.largest[row] / f->precision,
                      "%s gives %g for %g", f->name, values[i], weights[row][i]);
        }
    }
}

static void test_each_decoder_undoes_its_encoder_within_the_stated_precision(void)
{
    for (int32_t i = 0; i < N_OWN_FORMATS; i++)
        check_round_trip(format_samples[i].format);
}

static void test_padding_decodes_to_zeros_and_leaves_the_weights(void)
{
    enum { N_ROWS = 3, N_COLUMNS = 101, N_PADDED = 128 };
    for (int32_t sample = 0; sample < N_FORMAT_SAMPLES; sample++) {
        struct weight_format format = format_samples[sample].format;
        struct tile_run run = tile_run_open(format, N_COLUMNS, 1), whole = run;
        whole.n_columns = N_PADDED;
        memset(run.data, 0x31, (size_t)tile_data_bytes(format, N_COLUMNS));
        memset(run.scales, 0x45, (size_t)tile_scale_bytes(format, N_COLUMNS));
        float before[N_PADDED], after[N_PADDED];
        tile_run_read_row(before, whole, 0);
        tile_run_clear_padding(run, N_ROWS);
        for (int32_t row = 0; row < TILE_ROWS; row++) {
            tile_run_read_row(after, whole, row);
            for (int32_t i = 0; i < N_PADDED; i++)
                CHECK_MSG(before[i] != 0 &&
                              after[i] == (row < N_ROWS && i < N_COLUMNS ? before[i] : 0),
                          "%s, row %d, column %d", format_samples[sample].label, row, i);
        }
        tile_run_close(run);
    }
}

static void test_a_type_that_is_no_format_is_refused_by_name(void)
{
    struct dry_run_backend dry = backend_dry_run();
    struct weight w;
    struct error err;
    CHECK_REFUSED(
        backend_alloc_weight(&dry.backend, &w, weight_format_of(DTYPE_MIXED), 1, 64, &err), &err,
        "mixed", "not a format");
    CHECK_REFUSED(backend_alloc_weight(&dry.backend, &w, weight_format_of(77), 1, 64, &err), &err,
                  "77");
    CHECK(dry.bytes == 0);

    struct program program = {.largest = {1, 1}};
    op_linear(&program, (struct linear){.w = {weight_format_of(DTYPE_MIXED), 1, 64}});
    CHECK_REFUSED(launch_needs_of(&(struct launch_needs){0}, &program, &err), &err, "CUDA",
                  "mixed");
    program_close(&program);
}

static bool has_only_bf16(const struct backend *b, struct weight_format format)
{
    (void)b;
    return format.type == DTYPE_BF16;
}

static void test_a_format_without_kernels_is_refused_by_name(void)
{
    struct backend *b = NULL;
    struct weight w;
    struct error err;
    REQUIRE_OK(cpu_open(&b, &(struct cpu_options){"portable", 1, INT64_MAX}, &err), &err);
    CHECK(b->has_kernels(b, weight_format_of(DTYPE_INT4)));
    b->has_kernels = has_only_bf16;
    CHECK_REFUSED(backend_alloc_weight(b, &w, weight_format_of(DTYPE_INT4), 1, 64, &err), &err,
                  "portable", "int4");
    CHECK(backend_alloc_weight(b, &w, weight_format_of(DTYPE_BF16), 1, 64, &err));
    b->close(b);
}

TEST_MAIN(TEST(test_each_decoder_undoes_its_encoder_within_the_stated_precision),
          TEST(test_padding_decodes_to_zeros_and_leaves_the_weights),
          TEST(test_a_type_that_is_no_format_is_refused_by_name),
          TEST(test_a_format_without_kernels_is_refused_by_name))
