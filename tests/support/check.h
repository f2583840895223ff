/* What every C test shares: a main() over a table of tests, checks that explain themselves, and
 * scratch files. */
#ifndef TRELLIS_TESTS_SUPPORT_CHECK_H
#define TRELLIS_TESTS_SUPPORT_CHECK_H

#include <stddef.h>

#include "base/error.h"
#include "base/range.h"
#include "tests/support/folder_remove.h"

struct test {
    const char *name;
    void (*run)(void);
};

/* clang-format off */
#define TEST(function) {#function, function}
/* clang-format on */

#define TEST_MAIN(...)                                                                             \
    int main(void)                                                                                 \
    {                                                                                              \
        static const struct test tests[] = {__VA_ARGS__};                                          \
        return tests_run(__FILE__, tests, COUNT_OF(tests));                                        \
    }

/* Records a failure and goes on. */
#define CHECK(condition) check_at(__FILE__, __LINE__, condition, "%s", #condition)
#define CHECK_MSG(condition, ...) check_at(__FILE__, __LINE__, condition, __VA_ARGS__)

/* Ends the test on failure. */
#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)CHECK(true) : fail_at(__FILE__, __LINE__, #condition))
#define REQUIRE_OK(call, err)                                                                      \
    ((call) ? (void)CHECK(true) : fail_at(__FILE__, __LINE__, (err)->message))

/* The call must fail as bad input, with every one of the given texts in its message. */
#define CHECK_REFUSED(call, err, ...)                                                              \
    check_refused_at(__FILE__, __LINE__, call, err, (const char *const[]){__VA_ARGS__, NULL})

/* Ends the test as skipped. The program counts as skipped only if no test in it passed. */
_Noreturn void skip_test(const char *reason);

/* Reports that a named part of a test was skipped, and goes on. */
void report_skip(const char *name, const char *reason);

/* The next three return paths that live until the test ends. */

/* A path inside a folder that is empty when a test starts, and removed when it ends. */
const char *scratch_path(const char *name);

/* The path of a committed file under tests/. */
const char *fixture_path(const char *name);

/* A path under $TRELLIS_TEST_DATA. Without that variable the test is skipped. */
const char *test_data_path(const char *name);

/* Writes a file at scratch_path(name), making its folders, and returns that path. */
const char *scratch_file(const char *name, const void *bytes, size_t n);
const char *scratch_text(const char *name, const char *text);

int tests_run(const char *suite, const struct test *tests, int32_t n_tests);
bool check_at(const char *file, int line, bool ok, const char *format, ...) PRINTF_LIKE(4, 5);
_Noreturn void fail_at(const char *file, int line, const char *message);
void check_refused_at(const char *file, int line, bool succeeded, const struct error *err,
                      const char *const *texts);

#endif
