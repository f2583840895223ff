#include "tests/support/check.h"

#include <CUnit/Basic.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "base/file.h"

enum { EXIT_SKIPPED = 77 };

static struct arena paths;
static char *scratch_folder;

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

const char *test_data_path(const char *name)
{
    const char *folder = getenv("TRELLIS_TEST_DATA");
    if (!folder || !*folder) {
        puts("skipped: TRELLIS_TEST_DATA is not set");
        end_test();
        fflush(stdout);
        _Exit(EXIT_SKIPPED);
    }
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

int tests_run(const char *suite, const struct test *tests, int32_t n_tests)
{
    if (CU_initialize_registry() != CUE_SUCCESS)
        return EXIT_FAILURE;
    CU_pSuite registered = CU_add_suite_with_setup_and_teardown(suite, NULL, NULL, NULL, end_test);
    for (int32_t i = 0; i < n_tests; i++)
        CU_add_test(registered, tests[i].name, tests[i].run);
    CU_basic_set_mode(CU_BRM_VERBOSE);
    bool ok = CU_basic_run_tests() == CUE_SUCCESS && CU_get_number_of_failures() == 0 &&
              CU_get_number_of_tests_run() == (unsigned)n_tests;
    CU_cleanup_registry();
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
