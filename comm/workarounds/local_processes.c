#include "comm/workarounds/local_processes.h"

#include <dirent.h>
#include <envz.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/file.h"
#include "base/range.h"

/* The launcher gives a job's processes on one host the same `job` and `server`. */
struct identity {
    char job[96], server[160];
    int32_t rank; /* -1 for a process of no job */
};

struct process_status {
    char name[16];   /* up to its first dot */
    char state;      /* 0 for a process that is gone */
    char parent[24]; /* a process id */
};

/* A process's file, which is empty if it cannot be read. */
static struct buffer read_of(const char *pid, const char *file)
{
    char path[300];
    snprintf(path, sizeof path, "/proc/%s/%s", pid, file);
    struct buffer text = {0};
    struct error ignored;
    if (!file_read_all(&text, path, SIZE_MAX, &ignored))
        buffer_truncate(&text, 0);
    return text;
}

/* The file reads "pid (name) state parent ...", and a name may hold parentheses too. */
static struct process_status status_of(const char *pid)
{
    struct process_status status = {0};
    struct buffer line = read_of(pid, "stat");
    const char *name_end = strrchr(line.data, ')');
    if (name_end && sscanf(name_end, ") %c %23s", &status.state, status.parent) == 2)
        sscanf(line.data, "%*d (%15[^.)]", status.name);
    buffer_close(&line);
    return status;
}

static const char *variable_in(struct buffer environment, const char *name, const char *otherwise)
{
    const char *value = envz_get(environment.data, environment.size, name);
    return value ? value : otherwise;
}

/* This process reads its own identity from /proc too, since getenv() is not safe while MPI_Init()
 * changes the environment. */
static struct identity identity_of(const char *pid)
{
    struct buffer environment = read_of(pid, "environ");
    struct identity id;
    id.rank = (int32_t)strtol(variable_in(environment, "PMIX_RANK", "-1"), NULL, 10);
    snprintf(id.job, sizeof id.job, "%s", variable_in(environment, "PMIX_NAMESPACE", ""));
    snprintf(id.server, sizeof id.server, "%s", variable_in(environment, "PMIX_SERVER_URI2", ""));
    buffer_close(&environment);
    return id;
}

int32_t local_processes_find_stopped(void)
{
    struct identity self = identity_of("self");
    DIR *processes = self.rank >= 0 ? opendir("/proc") : NULL;
    if (!processes)
        return -1;
    int32_t rank = -1;
    for (const struct dirent *entry; rank < 0 && (entry = readdir(processes));) {
        if (status_of(entry->d_name).state != 'T')
            continue;
        struct identity other = identity_of(entry->d_name);
        if (strcmp(other.job, self.job) == 0 && strcmp(other.server, self.server) == 0)
            rank = other.rank;
    }
    closedir(processes);
    return rank;
}

/* Debian's names go on with ".openmpi". Open MPI 5's mpirun becomes prterun. */
long local_processes_find_launcher(void)
{
    static const char *const NAMES[] = {"mpirun", "mpiexec", "orterun",
                                        "orted",  "prterun", "prted"};
    for (struct process_status child = status_of("self"), parent; child.state; child = parent) {
        parent = status_of(child.parent);
        for (int32_t i = 0; i < COUNT_OF(NAMES); i++)
            if (strcmp(parent.name, NAMES[i]) == 0 && strcmp(child.parent, "1") != 0)
                return strtol(child.parent, NULL, 10);
    }
    return 0;
}

bool local_thread_is_blocked(void)
{
    DIR *threads = opendir("/proc/self/task");
    if (!threads)
        return false;
    bool found = false;
    for (const struct dirent *entry; !found && (entry = readdir(threads));)
        found = status_of(entry->d_name).state == 'D';
    closedir(threads);
    return found;
}

/* The name of a socket is a lock that leaves no file. */
bool local_processes_elect(void)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "trellis-%s", identity_of("self").job);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return fd < 0 || bind(fd, (const struct sockaddr *)&name, sizeof name) == 0 ||
           errno != EADDRINUSE;
}
