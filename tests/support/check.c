#include "tests/support/check.h"

#include <CUnit/CUnit.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "base/file.h"

enum { EXIT_SKIPPED = 77 };

static struct arena paths;
static char *scratch_folder;

static const struct test *running;
static jmp_buf past_running_test;
static bool running_test_skipped;

static void end_test(void)
{
    if (scratch_folder)
        folder_remove(scratch_folder);
    scratch_folder = NULL;
    arena_close(&paths);
}

static char *join(const char *folder, const char *name)
{
    size_t size = strlen(folder) + strlen(name) + 2;
    char *path = arena_take(&paths, size, 1);
    snprintf(path, size, "%s/%s", folder, name);
    return path;
}

const char *scratch_path(const char *name)
{
    if (!scratch_folder) {
        const char *tmp = getenv("TMPDIR");
        scratch_folder = mkdtemp(join(tmp ? tmp : "/tmp", "trellis-test-XXXXXX"));
        REQUIRE(scratch_folder != NULL);
    }
    return join(scratch_folder, name);
}

const char *fixture_path(const char *name)
{
    return join(TRELLIS_TESTS_DIR, name);
}

void report_skip(const char *name, const char *reason)
{
    printf("SKIPPED\t%s\t%s\n", name, reason);
}

void skip_test(const char *reason)
{
    report_skip(running->name, reason);
    running_test_skipped = true;
    longjmp(past_running_test, 1);
}

const char *test_data_path(const char *name)
{
    const char *folder = getenv("TRELLIS_TEST_DATA");
    if (!folder || !*folder)
        skip_test("TRELLIS_TEST_DATA is not set");
    return join(folder, name);
}

const char *scratch_file(const char *name, const void *bytes, size_t n)
{
    struct error err;
    const char *path = scratch_path(name);
    char *folder = path_parent(path);
    bool ok = folder_make(folder, &err) && file_replace(path, bytes, n, &err);
    free(folder);
    REQUIRE_OK(ok, &err);
    return path;
}

const char *scratch_text(const char *name, const char *text)
{
    return scratch_file(name, text, strlen(text));
}

bool check_at(const char *file, int line, bool ok, const char *format, ...)
{
    char message[2048] = "";
    if (!ok) {
        va_list args;
        va_start(args, format);
        vsnprintf(message, sizeof message, format, args);
        va_end(args);
    }
    CU_assertImplementation(ok, (unsigned)line, message, file, "", CU_FALSE);
    return ok;
}

void fail_at(const char *file, int line, const char *message)
{
    CU_assertImplementation(CU_FALSE, (unsigned)line, message, file, "", CU_TRUE);
    abort(); /* CUnit has jumped out of the test */
}

void check_refused_at(const char *file, int line, bool succeeded, const struct error *err,
                      const char *const *texts)
{
    if (!check_at(file, line, !succeeded, "the call succeeded; expected \"%s\"", texts[0]))
        return;
    check_at(file, line, err->kind == ERROR_INPUT, "not reported as bad input: %s", err->message);
    for (; *texts; texts++)
        check_at(file, line, strstr(err->message, *texts) != NULL, "\"%s\" is not in: %s", *texts,
                 err->message);
}

static void run_until_skip(void)
{
    running_test_skipped = false;
    if (setjmp(past_running_test) == 0)
        running->run();
}

/* Runs one test and prints its failures. CUnit's own reports would show a skip as a pass. */
static bool run_without_failure(CU_pSuite suite, const struct test *test)
{
    running = test;
    printf("%s\n", test->name);
    fflush(stdout); /* so that a crash names its test */
    bool ran = CU_run_test(suite, CU_add_test(suite, test->name, run_until_skip)) == CUE_SUCCESS &&
               CU_get_number_of_tests_run() == 1;
    for (CU_pFailureRecord f = CU_get_failure_list(); f; f = f->pNext)
        printf("FAILED %s:%u: %s\n", f->strFileName, f->uiLineNumber, f->strCondition);
    return ran && CU_get_number_of_failures() == 0;
}

int tests_run(const char *suite, const struct test *tests, int32_t n_tests)
{
    if (CU_initialize_registry() != CUE_SUCCESS)
        return EXIT_FAILURE;
    CU_pSuite registered = CU_add_suite_with_setup_and_teardown(suite, NULL, NULL, NULL, end_test);
    int32_t n_passed = 0, n_failed = 0;
    for (int32_t i = 0; i < n_tests; i++) {
        if (!run_without_failure(registered, &tests[i]))
            n_failed++;
        else if (!running_test_skipped)
            n_passed++;
    }
    CU_cleanup_registry();
    printf("PASSED\t%d\n", n_passed);
    return n_failed > 0 ? EXIT_FAILURE : n_passed > 0 ? EXIT_SUCCESS : EXIT_SKIPPED;
}
