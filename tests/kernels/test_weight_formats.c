/* What every weight format promises, and the refusal of others. The
 * conformance suite holds each format's kernels to its decoder. */
#include <math.h>
#include <string.h>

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

enum { WRITTEN_ROWS = 19, WRITTEN_COLUMNS = 165 };

static uint8_t code_at(struct weight_format f, int32_t row, int32_t column)
{
    uint8_t code = (uint8_t)random_bits((uint64_t)row, (uint64_t)column);
    return weight_code(f.type)->bits == 4 ? code & 15 : code % 128 == 127 ? 0 : code;
}

static uint8_t zero_at(struct weight_format f, int32_t row, int32_t group)
{
    return f.has_zero_points ? code_at(f, row + 100, group) : f.type == DTYPE_INT8 ? 128 : 8;
}

/* Powers of two, which every type of scale holds. */
static float scale_at(struct weight_format f, int32_t row, int32_t group)
{
    return ldexpf(1, ((f.rows_share_scales ? row / TILE_ROWS : row) + 3 * group) % 7 - 3);
}

static float factor_at(int32_t row)
{
    return row < TILE_ROWS ? 4 : 32;
}

static float weight_at(struct weight_format f, int32_t row, int32_t column)
{
    static const float e2m1[] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
    int32_t group = column / f.group_columns, code = code_at(f, row, column);
    float value = f.type == DTYPE_FP4   ? (code & 8 ? -e2m1[code & 7] : e2m1[code & 7])
                  : f.type == DTYPE_FP8 ? fp8_to_f32((uint8_t)code)
                                        : (float)(code - zero_at(f, row, group));
    float factor = f.factor ? factor_at(row) : 1;
    return value * scale_at(f, row, group) * (f.factor == FACTOR_DIVIDES ? 1 / factor : factor);
}

/* Odd rows take the other way to give their codes. */
static void write_row(struct tile_run run, int32_t row)
{
    struct weight_format f = run.format;
    bool has_nibbles = weight_code(f.type)->bits == 4, is_packed = has_nibbles && row % 2;
    uint8_t codes[WRITTEN_COLUMNS] = {0}, zeros[WRITTEN_COLUMNS], flip = row % 2 ? 0x80 : 0;
    float scales[WRITTEN_COLUMNS];
    for (int32_t i = 0; i < WRITTEN_COLUMNS; i++) {
        codes[i >> is_packed] |= (uint8_t)(code_at(f, row, i) << (is_packed ? i % 2 * 4 : 0));
        number_store(&scales[i], f.scale_type, scale_at(f, row, i));
        zeros[i] = zero_at(f, row, i);
    }
    for (int32_t i = 0; i < WRITTEN_COLUMNS; i++)
        codes[i] ^= flip;
    if (has_nibbles && !is_packed)
        tile_run_write_nibbles(run, row, codes);
    else
        tile_run_write_codes(run, row, codes, flip);
    tile_run_write_scales(run, row, scales, sizeof *scales);
    if (f.has_zero_points)
        tile_run_write_zero_points(run, row, zeros);
    if (f.factor)
        tile_run_write_factor(run, row, factor_at(row));
}

/* Into memory that held `litter`. */
static struct tile_run written_run(struct weight_format f, int litter)
{
    struct tile_run run = tile_run_open(f, WRITTEN_COLUMNS, 2);
    memset(run.data, litter, 2 * (size_t)tile_data_bytes(f, WRITTEN_COLUMNS));
    memset(run.scales, litter, 2 * (size_t)tile_scale_bytes(f, WRITTEN_COLUMNS));
    for (int32_t row = 0; row < WRITTEN_ROWS; row++)
        write_row(run, row);
    tile_run_clear_padding(run, WRITTEN_ROWS);
    return run;
}

static void test_written_rows_decode_to_their_values_and_set_every_byte(void)
{
    for (int32_t sample = 0; sample < N_FORMAT_SAMPLES; sample++) {
        struct weight_format f = format_samples[sample].format;
        CHECK(!weight_format_fault(f) && weight_format_is_own(f) == (sample < N_OWN_FORMATS));
        if (!dtype_is_quantized(f.type))
            continue;
        struct tile_run run = written_run(f, 0xFF), other = written_run(f, 0);
        int32_t row = 0, n_wrong = 0;
        CHECK(!tile_run_fault(&row, run, WRITTEN_ROWS));
        for (row = 0; row < WRITTEN_ROWS; row++) {
            float values[WRITTEN_COLUMNS];
            tile_run_read_row(values, run, row);
            for (int32_t i = 0; i < WRITTEN_COLUMNS; i++)
                n_wrong += values[i] != weight_at(f, row, i);
        }
        CHECK_MSG(n_wrong == 0, "%s has %d wrong values", format_samples[sample].label, n_wrong);
        CHECK(!memcmp(run.data, other.data, 2 * (size_t)tile_data_bytes(f, WRITTEN_COLUMNS)));
        CHECK(!memcmp(run.scales, other.scales, 2 * (size_t)tile_scale_bytes(f, WRITTEN_COLUMNS)));
        tile_run_close(other);
        tile_run_close(run);
    }
}

static void expect_fault(struct tile_run run, const char *words, int32_t row)
{
    int32_t found = -1;
    const char *fault = tile_run_fault(&found, run, WRITTEN_ROWS);
    CHECK_MSG(fault && strstr(fault, words) && found == row, "%s: row %d, for %s",
              weight_format_name(run.format).text, found, words);
    write_row(run, 18);
}

static void test_what_is_not_finite_is_found_with_its_row(void)
{
    uint8_t ones[WRITTEN_COLUMNS];
    memset(ones, 0xFF, sizeof ones);
    for (int32_t sample = N_OWN_FORMATS; sample < N_FORMAT_SAMPLES; sample++) {
        struct weight_format f = format_samples[sample].format;
        struct tile_run run = written_run(f, 0);
        tile_run_write_scales(run, 18, ones, 0);
        expect_fault(run, "a scale", f.rows_share_scales ? 16 : 18);
        if (f.type == DTYPE_FP8) {
            tile_run_write_codes(run, 18, ones, 0);
            expect_fault(run, "a code", 18);
        }
        if (f.factor) {
            tile_run_write_factor(run, 18, f.factor == FACTOR_DIVIDES ? 0 : INFINITY);
            expect_fault(run, "a global scale", 16);
        }
        tile_run_close(run);
    }
}

static void test_a_scaling_that_no_kernel_has_is_refused(void)
{
    static const struct weight_format wrong[] = {
        {DTYPE_BF16, DTYPE_F16, 64}, {DTYPE_INT8, DTYPE_F16, 16},
        {DTYPE_INT4, DTYPE_F16, 96}, {DTYPE_INT4, DTYPE_F16, 0},
        {DTYPE_FP4, DTYPE_E8M0, 64}, {DTYPE_FP8, DTYPE_F32, 128, .has_zero_points = true},
        {DTYPE_FP8, DTYPE_FP8, 32},
    };
    for (int32_t i = 0; i < COUNT_OF(wrong); i++)
        CHECK_MSG(weight_format_fault(wrong[i]), "format %d", i);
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
          TEST(test_written_rows_decode_to_their_values_and_set_every_byte),
          TEST(test_what_is_not_finite_is_found_with_its_row),
          TEST(test_a_scaling_that_no_kernel_has_is_refused),
          TEST(test_a_type_that_is_no_format_is_refused_by_name),
          TEST(test_a_format_without_kernels_is_refused_by_name))
