/* The CPU back end under the conformance suite, and the suite under back ends with planted faults.
 */
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/cpu.h"
#include "tests/conformance/conformance.h"
#include "tests/conformance/rig.h"
#include "tests/support/check.h"

enum { MAX_SUBJECTS = 16, MAX_THREADS = 3 };

static struct backend *open_cpu(const char *isa, int32_t n_threads)
{
    struct backend *backend = NULL;
    struct error err;
    REQUIRE_OK(cpu_open(&backend, &(struct cpu_options){isa, n_threads, INT64_MAX}, &err), &err);
    return backend;
}

/* BUILT_ISAS comes from the build, and names every instruction set that has kernels. */
static void report_missing_instruction_sets(void)
{
    static const char *const built[] = {BUILT_ISAS};
    for (int32_t i = 0; i < COUNT_OF(built); i++) {
        bool is_usable = false;
        for (int32_t j = 0; cpu_isa_name(j); j++)
            is_usable |= strcmp(cpu_isa_name(j), built[i]) == 0;
        if (!is_usable)
            report_skip(built[i], "this processor lacks the instruction set");
    }
}

static void test_every_instruction_set_and_thread_count_has_the_portable_bits(void)
{
    struct backend *reference = open_cpu("portable", 1), *subjects[MAX_SUBJECTS];
    int32_t n = 0;
    report_missing_instruction_sets();
    for (int32_t i = 0; cpu_isa_name(i); i++)
        for (int32_t n_threads = i == 0 ? 2 : 1; n_threads <= MAX_THREADS; n_threads++)
            subjects[n++] = open_cpu(cpu_isa_name(i), n_threads);
    struct conformance_tally tally = conformance_run(&(struct conformance){
        reference, subjects, n, CONFORMANCE_SAME_BITS, getenv("TRELLIS_CASES"), stdout});
    CHECK_MSG(tally.n_cases > 0 && tally.n_failed == 0, "%d of %d cases failed", tally.n_failed,
              tally.n_cases);
    reference->close(reference);
    while (n-- > 0)
        subjects[n]->close(subjects[n]);
}

static struct backend sound;

/* Runs the cases on a back end that `spoil` has altered, and returns the log. */
static char *log_of_faulty(void (*spoil)(struct backend *b), enum conformance_mode mode,
                           const char *filter)
{
    struct backend *reference = open_cpu("portable", 1), *subject = open_cpu("auto", 1);
    sound = *subject;
    spoil(subject);
    char *text = NULL;
    size_t n_bytes = 0;
    FILE *log = open_memstream(&text, &n_bytes);
    REQUIRE(log != NULL);
    struct conformance_tally tally =
        conformance_run(&(struct conformance){reference, &subject, 1, mode, filter, log});
    fclose(log);
    CHECK_MSG(tally.n_cases == 1, "%s names %d cases", filter, tally.n_cases);
    CHECK((tally.n_failed > 0) == (strstr(text, "FAILED") != NULL));
    reference->close(reference);
    subject->close(subject);
    return text;
}

static void expect_log(void (*spoil)(struct backend *b), enum conformance_mode mode,
                       const char *filter, const char *wanted)
{
    char *text = log_of_faulty(spoil, mode, filter);
    CHECK_MSG(strstr(text, wanted) != NULL, "\"%s\" is not in: %s", wanted, text);
    free(text);
}

static bool read_with_last_bits_flipped(struct backend *b, void *to, struct dev_ptr from, size_t n,
                                        struct error *err)
{
    bool ok = sound.read(b, to, from, n, err);
    for (float *x = to; x < (float *)to + n / sizeof *x; x++)
        if (f32_bits(*x) != SHEET_OUT && *x != 0)
            *x = f32_from_bits(f32_bits(*x) ^ 1);
    return ok;
}

static void flip_last_bits(struct backend *b)
{
    b->read = read_with_last_bits_flipped;
}

static void test_a_last_bit_matters_where_the_mode_says(void)
{
    expect_log(flip_last_bits, CONFORMANCE_SAME_BITS, "linear/bf16/tokens=6/", "the reference");
    expect_log(flip_last_bits, CONFORMANCE_GPU, "linear/int8/tokens=6/", "the reference");
    expect_log(flip_last_bits, CONFORMANCE_GPU, "linear/bf16/tokens=6/", "ok ");
}

static bool submit_a_token_too_many(struct backend *b, struct executable *executable,
                                    const struct step *step, struct error *err)
{
    return sound.submit(b, executable, &(struct step){.n_tokens = step->n_tokens + 1}, err);
}

static void overrun(struct backend *b)
{
    b->submit = submit_a_token_too_many;
}

static void test_a_write_past_the_last_row_is_caught(void)
{
    expect_log(overrun, CONFORMANCE_GPU, "linear/int8/tokens=8/", "row 8, column 0 was written");
}

static bool compile_a_column_short(struct backend *b, struct executable **out,
                                   const struct program *program, struct error *err)
{
    program->ops[0].linear.w.n_columns--;
    return sound.compile(b, out, program, err);
}

static void drop_a_column(struct backend *b)
{
    b->compile = compile_a_column_short;
}

/* Only a decode step that attends: it then replaces the key before its own, and lacks one. */
static bool submit_a_position_early(struct backend *b, struct executable *executable,
                                    const struct step *step, struct error *err)
{
    struct step_seq *last = &step_seqs(step)[step->n_seqs - 1];
    last->first_position -= last->n_tokens == 1;
    return sound.submit(b, executable, step, err);
}

static void drop_a_key(struct backend *b)
{
    b->submit = submit_a_position_early;
}

static void test_the_tolerances_do_not_hide_a_dropped_column_or_key(void)
{
    expect_log(drop_a_column, CONFORMANCE_GPU, "linear/f16/tokens=1/tiles=9/", "the formula gives");
    expect_log(drop_a_key, CONFORMANCE_GPU, "bf16/decode/dim=128/per_kv=4", "the formula gives");
}

static bool submit_unlike_for_one_token(struct backend *b, struct executable *executable,
                                        const struct step *step, struct error *err)
{
    b->read = step->n_tokens == 1 ? read_with_last_bits_flipped : sound.read;
    return sound.submit(b, executable, step, err);
}

static void depend_on_the_batch(struct backend *b)
{
    b->submit = submit_unlike_for_one_token;
}

static void test_a_result_that_depends_on_the_batch_is_caught(void)
{
    expect_log(depend_on_the_batch, CONFORMANCE_GPU, "linear/f16/tokens=129/tiles=9/",
               "changed in a batch of 1");
    expect_log(depend_on_the_batch, CONFORMANCE_GPU, "fp8/prefill/dim=6/per_kv=20",
               "changed in chunks of 1");
}

static struct attention alteration;

static bool compile_altered(struct backend *b, struct executable **out,
                            const struct program *program, struct error *err)
{
    for (struct op *op = program->ops; op < program->ops + program->n_ops; op++) {
        op->attention.sinks = alteration.sinks;
        op->attention.query_factors = alteration.query_factors;
        op->attention.rope_dim = alteration.rope_dim;
        op->attention.values.head_dim += alteration.values.head_dim;
    }
    return sound.compile(b, out, program, err);
}

static void alter_attention(struct backend *b)
{
    b->compile = compile_altered;
}

static void expect_altered(struct attention by, const char *filter, const char *wanted)
{
    alteration = by;
    expect_log(alter_attention, CONFORMANCE_GPU, filter, wanted);
}

static void test_the_tolerances_do_not_hide_dropped_sinks_or_query_factors(void)
{
    expect_altered((struct attention){0}, "140+3,0+2/window=128/sinks", "the formula gives");
    expect_altered((struct attention){0}, "5+15/factors", "the formula gives");
}

static void test_latent_streams_refuse_what_only_dense_ones_have(void)
{
    const char *latent = "heads=2-7/0+35/latent-k";
    expect_altered((struct attention){.sinks = {1}}, latent, "cannot have sinks");
    expect_altered((struct attention){.query_factors = {1}}, latent, "cannot have query factors");
    expect_altered((struct attention){.rope_dim = 32}, latent, "cannot have partial RoPE");
    expect_altered((struct attention){.values.head_dim = -2}, latent, "of different sizes");
    expect_altered((struct attention){.values.head_dim = 448}, latent, "up to 256, not 512");
}

TEST_MAIN(TEST(test_every_instruction_set_and_thread_count_has_the_portable_bits),
          TEST(test_a_last_bit_matters_where_the_mode_says),
          TEST(test_a_write_past_the_last_row_is_caught),
          TEST(test_the_tolerances_do_not_hide_a_dropped_column_or_key),
          TEST(test_a_result_that_depends_on_the_batch_is_caught),
          TEST(test_the_tolerances_do_not_hide_dropped_sinks_or_query_factors),
          TEST(test_latent_streams_refuse_what_only_dense_ones_have))
