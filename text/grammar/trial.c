#include "text/grammar/trial.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/memory.h"
#include "text/grammar/matcher.h"
#include "text/grammar/token_table.h"

/* Real schemas take a few milliseconds. The stack is a quarter of that of the thread which compiles
 * the grammar again. */
enum { MOST_CPU_MS = 500, MOST_MEMORY_MB = 128, STACK_BYTES = 2 << 20 };

static bool send_all(int socket, const void *bytes, size_t n)
{
    for (ssize_t sent; n > 0; n -= (size_t)sent, bytes = (const char *)bytes + sent)
        if ((sent = send(socket, bytes, n, MSG_NOSIGNAL)) <= 0)
            return false;
    return true;
}

static bool receive_all(int socket, void *bytes, size_t n)
{
    for (ssize_t got; n > 0; n -= (size_t)got, bytes = (char *)bytes + got)
        if ((got = recv(socket, bytes, n, 0)) <= 0)
            return false;
    return true;
}

static bool send_block(int socket, const struct buffer *block)
{
    return send_all(socket, &block->size, sizeof block->size) &&
           send_all(socket, block->data, block->size);
}

static bool receive_block(struct buffer *block)
{
    if (!receive_all(STDIN_FILENO, &block->size, sizeof block->size))
        return false;
    block->data = memory_resize(block->data, block->size + 1, 1);
    block->data[block->size] = '\0';
    return receive_all(STDIN_FILENO, block->data, block->size);
}

static void lower_limit(int resource, rlim_t most)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) == 0 && most < limit.rlim_cur)
        setrlimit(resource, &(struct rlimit){most, limit.rlim_max});
}

/* Passing a limit ends the process with a signal, which must leave no core file. */
static void set_limits(void)
{
    char sizes[64] = "";
    int fd = open("/proc/self/statm", O_RDONLY);
    if (read(fd, sizes, sizeof sizes - 1) > 0)
        lower_limit(RLIMIT_AS, strtoull(sizes, NULL, 10) * (rlim_t)getpagesize() +
                                   ((rlim_t)MOST_MEMORY_MB << 20));
    close(fd);
    lower_limit(RLIMIT_STACK, STACK_BYTES);
    prctl(PR_SET_DUMPABLE, 0);
    sigset_t timer;
    sigemptyset(&timer);
    sigaddset(&timer, SIGPROF);
    signal(SIGPROF, SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &timer, NULL);
}

static void set_timer(int32_t cpu_ms)
{
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_usec = cpu_ms * 1000L}, NULL);
}

/* It answers each grammar with a struct error, whose kind is 0 for success. The first mask counts
 * only for its cost, since the thin table may lack the tokens that a grammar starts with. */
int trial_serve(void)
{
    struct buffer block = {0};
    struct token_index index = {0};
    struct error err = {0}, unused;
    bool has_table = receive_block(&block);
    bool ok = has_table && token_index_open(&index, &block, &err);
    set_limits();
    while (has_table && receive_block(&block)) {
        struct matcher *m = NULL;
        set_timer(MOST_CPU_MS);
        if (ok && matcher_open(&m, &index, block.data, &err)) {
            err.kind = 0;
            (void)!matcher_warm(m, &index, &unused);
        }
        matcher_close(m);
        set_timer(0);
        if (!send_all(STDIN_FILENO, &err, sizeof err))
            break;
    }
    token_index_close(&index);
    buffer_close(&block);
    return !ok;
}

/* posix_spawn() copies no memory, so it is safe beside MPI and CUDA, as fork() is not. */
static bool start(struct trial *t, const struct buffer *table, struct error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return error_runtime(err, "cannot make a socket to try it: %s", strerror(errno));
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    char *arguments[] = {program_invocation_name, TRIAL_ARGUMENT, NULL};
    int failure = posix_spawn(&t->pid, "/proc/self/exe", &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (failure) {
        close(ends[0]);
        *t = (struct trial){0};
        return error_runtime(err, "cannot start a process to try it: %s", strerror(failure));
    }
    t->socket = ends[0];
    struct buffer thin = {0};
    token_table_thin(&thin, table);
    send_block(t->socket, &thin); /* a failure shows with the first grammar */
    buffer_close(&thin);
    return true;
}

/* Gives the process's wait status. */
static int end(struct trial *t)
{
    int status = 0;
    close(t->socket);
    waitpid(t->pid, &status, 0);
    *t = (struct trial){0};
    return status;
}

static bool explain_end(int status, struct error *err)
{
    switch (WIFSIGNALED(status) ? WTERMSIG(status) : 0) {
    case SIGPROF:
        return error_input(err, "it takes over %d ms of processor time to compile; simplify it",
                           MOST_CPU_MS);
    case SIGABRT:
        return error_input(err, "it takes over %d MiB to compile; simplify it", MOST_MEMORY_MB);
    case SIGSEGV:
        return error_input(err, "its rules or references nest too deeply to compile; flatten it");
    default:
        return error_runtime(err, "the process that tried it ended with status %d; try again",
                             WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status));
    }
}

/* Between grammars the process sends nothing, so there is something to read only at its end. */
static bool has_ended(const struct trial *t)
{
    return t->pid && poll(&(struct pollfd){t->socket, POLLIN}, 1, 0) > 0;
}

bool trial_run(struct trial *t, const struct buffer *table, const struct buffer *grammar,
               struct error *err)
{
    if (has_ended(t))
        end(t);
    if (!t->pid && !start(t, table, err))
        return false;
    if (!send_block(t->socket, grammar) || !receive_all(t->socket, err, sizeof *err))
        return explain_end(end(t), err);
    return err->kind == 0;
}

void trial_close(struct trial *t)
{
    if (t->pid)
        end(t);
}
