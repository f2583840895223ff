/* Every rank parses the same command line, runs the command, and leaves with the same exit code.
 * Only rank 0 speaks. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/output.h"
#include "base/stop_request.h"
#include "kernels/op.h"
#include "launcher/commands.h"
#include "text/grammar/trial.h"

static bool print_version(const struct options *o, struct error *err)
{
    if (o->json)
        return output_json(json_pack("{s:s, s:i}", "version", TRELLIS_VERSION, "arithmetic_version",
                                     ARITHMETIC_VERSION),
                           err);
    printf("trellis-dist %s\narithmetic version %d\n", TRELLIS_VERSION, ARITHMETIC_VERSION);
    return true;
}

/* Collective. Ranks with different commands would wait for each other for ever. */
static bool agree_on_command(const struct options *o, struct comm *comm, struct error *err)
{
    const char *name = o->help || o->version ? "--help" : o->command->name ? o->command->name : "";
    return comm_agree_on(comm, sha256_of(name, strlen(name)), "command", err);
}

/* A file opened later would otherwise take a closed stream's number, and receive its text. The
 * stand-in is open the wrong way, so using the stream is still an error. */
static void hold_closed_streams(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY);
}

static bool run(const struct options *o, struct comm *comm, struct error *err)
{
    bool speaks = comm_self(comm)->world_rank == 0;
    log_set_level(!speaks ? LOG_ERRORS : o->quiet ? LOG_WARNINGS : LOG_EVERYTHING);
    if (o->command->run_everywhere && !o->help && !o->version)
        return o->command->run_everywhere(o, comm, err);
    if (!speaks)
        return true;
    if (o->help) {
        options_print_help(o->command);
        return true;
    }
    return o->version ? print_version(o, err) : o->command->run_on_rank_0(o, err);
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], TRIAL_ARGUMENT) == 0)
        return trial_serve();

    /* A closed pipe or a file size limit becomes a write error, which ends every rank in order. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    hold_closed_streams();

    /* Starting MPI takes a while, and a request to stop may come meanwhile. */
    struct error err;
    struct options options;
    bool ok = options_parse(&options, argv + (argc > 0), &err);
    if (options.command->stops_on_request)
        stop_request_listen();

    struct comm *comm = NULL;
    if (!comm_open(&comm, options.timeout_s, &err)) {
        log_error("%s", err.message);
        return (int)err.kind;
    }
    ok = comm_agree(comm, ok, &err) && agree_on_command(&options, comm, &err) &&
         comm_agree(comm, run(&options, comm, &err) && output_flush(&err), &err);
    if (!ok && comm_self(comm)->world_rank == 0)
        (err.kind == ERROR_STOPPED ? log_warning : log_error)("%s", err.message);
    comm_close(comm);
    return ok ? 0 : (int)err.kind;
}
