#include "tests/conformance/suite.h"

#include <math.h>
#include <stdarg.h>
#include <string.h>

struct worst {
    double error, share_of_tolerance;
};

bool suite_admits(struct suite *suite, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(suite->name, sizeof suite->name, format, args);
    va_end(args);
    const struct conformance *options = suite->options;
    return (!options->filter || strstr(suite->name, options->filter)) &&
           (!options->begin_case || options->begin_case(suite->name));
}

static void check_formula(struct worst *worst, struct rig *rig, const struct trial *trial,
                          const float *result)
{
    for (int32_t i = 0; rig->ok && i < trial->n_rows * trial->n_columns; i++) {
        struct expected want = trial->expected[i];
        double error = fabs(result[i] - want.value);
        if (!(error <= want.tolerance))
            rig_fail(rig, "row %d, column %d is %.9g, and the formula gives %.9g within %.3g",
                     i / trial->n_columns, i % trial->n_columns, result[i], want.value,
                     want.tolerance);
        worst->error = fmax(worst->error, error);
        if (error > 0)
            worst->share_of_tolerance = fmax(worst->share_of_tolerance, error / want.tolerance);
    }
}

static bool finish(const struct suite *suite, struct rig *rig)
{
    bool ok = rig->ok;
    if (!ok)
        fprintf(suite->options->log, "%s on %s: %s\n", suite->name, rig->backend->description,
                rig->err.message);
    rig_close(rig);
    return ok;
}

static void expect_result(struct rig *rig, const struct trial *trial, const float *got,
                          const float *want, const char *whose)
{
    for (int32_t row = 0; row < trial->n_rows; row++)
        rig_expect_bits(rig, got + row * trial->n_columns, want + row * trial->n_columns,
                        trial->n_columns, "against %s, row %d", whose, row);
}

static float *run_on(struct suite *suite, struct rig *rig, const struct trial *trial)
{
    float *result =
        arena_take(&suite->arena, (size_t)trial->n_rows * (size_t)trial->n_columns, sizeof *result);
    trial->run(result, rig, trial->problem);
    return result;
}

static bool try_variants(struct suite *suite, const struct trial *trial, const float *want)
{
    const struct conformance *options = suite->options;
    bool ok = true;
    for (int32_t i = 0; options->next_variant(options->subjects[0], i); i++) {
        if (!ok)
            continue;
        struct rig rig = rig_open(options->subjects[0]);
        expect_result(&rig, trial, run_on(suite, &rig, trial), want, "its own first result");
        if (!rig.ok)
            error_prefix(&rig.err, "variant %d", i);
        ok &= finish(suite, &rig);
    }
    return ok;
}

void suite_try(struct suite *suite, const struct trial *trial)
{
    const struct conformance *options = suite->options;
    bool same_bits = options->mode == CONFORMANCE_SAME_BITS || trial->same_bits_on_gpu;
    struct worst worst = {0};

    struct rig rig = rig_open(options->reference);
    const float *want = run_on(suite, &rig, trial);
    check_formula(&(struct worst){0}, &rig, trial, want);
    bool ok = finish(suite, &rig);

    for (int32_t i = 0; i < options->n_subjects; i++) {
        rig = rig_open(options->subjects[i]);
        const float *result = run_on(suite, &rig, trial);
        check_formula(&worst, &rig, trial, result);
        want = same_bits || i > 0 ? want : result;
        expect_result(&rig, trial, result, want, same_bits ? "the reference" : "the first subject");
        if (rig.ok && trial->vary)
            trial->vary(result, &rig, trial->problem);
        ok &= finish(suite, &rig);
    }
    if (trial->has_variants && options->next_variant)
        ok &= try_variants(suite, trial, want);
    fprintf(options->log, "%-6s %-72s worst error %.1e, %3.0f%% of its tolerance\n",
            ok ? "ok" : "FAILED", suite->name, worst.error, 100 * worst.share_of_tolerance);
    fflush(options->log);
    suite->tally.n_cases++;
    suite->tally.n_failed += !ok;
    arena_close(&suite->arena);
    if (options->end_case)
        options->end_case(ok);
}

struct conformance_tally conformance_run(const struct conformance *conformance)
{
    struct suite suite = {.options = conformance};
    row_cases(&suite);
    linear_cases(&suite);
    route_cases(&suite);
    experts_cases(&suite);
    norm_cases(&suite);
    project_cases(&suite);
    attention_cases(&suite);
    sample_cases(&suite);
    return suite.tally;
}
