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
    return !suite->options->filter || strstr(suite->name, suite->options->filter);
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

void suite_try(struct suite *suite, const struct trial *trial)
{
    const struct conformance *options = suite->options;
    size_t n = (size_t)trial->n_rows * (size_t)trial->n_columns;
    bool same_bits = options->mode == CONFORMANCE_SAME_BITS || trial->same_bits_on_gpu;
    float *reference = arena_take(&suite->arena, n, sizeof *reference);
    struct worst worst = {0};

    struct rig rig = rig_open(options->reference);
    trial->run(reference, &rig, trial->problem);
    check_formula(&(struct worst){0}, &rig, trial, reference);
    bool ok = finish(suite, &rig);

    for (int32_t i = 0; i < options->n_subjects; i++) {
        rig = rig_open(options->subjects[i]);
        float *result = arena_take(&rig.arena, n, sizeof *result);
        trial->run(result, &rig, trial->problem);
        check_formula(&worst, &rig, trial, result);
        for (int32_t row = 0; same_bits && row < trial->n_rows; row++)
            rig_expect_bits(&rig, result + row * trial->n_columns,
                            reference + row * trial->n_columns, trial->n_columns,
                            "against the reference, row %d", row);
        if (rig.ok && trial->vary)
            trial->vary(result, &rig, trial->problem);
        ok &= finish(suite, &rig);
    }
    fprintf(options->log, "%-6s %-72s worst error %.1e, %3.0f%% of its tolerance\n",
            ok ? "ok" : "FAILED", suite->name, worst.error, 100 * worst.share_of_tolerance);
    fflush(options->log);
    suite->tally.n_cases++;
    suite->tally.n_failed += !ok;
    arena_close(&suite->arena);
}

struct conformance_tally conformance_run(const struct conformance *conformance)
{
    struct suite suite = {.options = conformance};
    row_cases(&suite);
    linear_cases(&suite);
    experts_cases(&suite);
    norm_cases(&suite);
    project_cases(&suite);
    attention_cases(&suite);
    return suite.tally;
}
