/* The watchdog ends the process that it runs in, so each test watches a child. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "comm/watchdog.h"
#include "tests/support/check.h"

struct ending {
    int exit_code;
    char log[256];
};

/* The child's call takes `call_s`, and it then idles for `idle_s`. */
static struct ending watch_child(double call_s, double idle_s)
{
    const char *path = scratch_text("log", "");
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        dup2(open(path, O_WRONLY), STDERR_FILENO);
        struct error err;
        struct comm *comm = NULL;
        struct watchdog *dog = NULL;
        if (!comm_open(&comm, &err) || !watchdog_open(&dog, comm, &err))
            _exit(3);
        watchdog_watch(dog, "the slow call", 0.01);
        clock_sleep(call_s);
        watchdog_rest(dog);
        clock_sleep(idle_s);
        watchdog_close(dog);
        _exit(0);
    }
    int status = 0;
    REQUIRE(waitpid(child, &status, 0) == child && WIFEXITED(status));
    struct ending ending = {WEXITSTATUS(status), ""};
    int fd = open(path, O_RDONLY);
    CHECK(read(fd, ending.log, sizeof ending.log - 1) >= 0);
    close(fd);
    return ending;
}

static void test_a_call_that_does_not_return_ends_the_process(void)
{
    struct ending ending = watch_child(60, 0);
    CHECK(ending.exit_code == ERROR_RUNTIME);
    CHECK_MSG(strstr(ending.log, "the slow call does not return") != NULL, "%s", ending.log);
}

static void test_time_at_rest_does_not_count(void)
{
    struct ending ending = watch_child(0, 1.7);
    CHECK_MSG(ending.exit_code == 0 && !*ending.log, "%s", ending.log);
}

TEST_MAIN(TEST(test_a_call_that_does_not_return_ends_the_process),
          TEST(test_time_at_rest_does_not_count))
