#include "comm/workarounds/local_processes.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

/* The launcher gives a job's processes on one host the same `job` and `server`. */
struct identity {
    char job[96], server[160];
    int32_t rank; /* -1 for a process of no job */
};

static FILE *open_of(const char *pid, const char *file)
{
    char path[300];
    snprintf(path, sizeof path, "/proc/%s/%s", pid, file);
    return fopen(path, "re");
}

static bool is_in_state(const char *pid, char state)
{
    FILE *file = open_of(pid, "stat");
    if (!file)
        return false;
    char line[128] = "";
    const char *name_end = fgets(line, sizeof line, file) ? strrchr(line, ')') : NULL;
    fclose(file);
    return name_end && name_end[1] == ' ' && name_end[2] == state;
}

static const char *after(const char *entry, const char *start)
{
    return strncmp(entry, start, strlen(start)) == 0 ? entry + strlen(start) : NULL;
}

/* This process reads its own identity from /proc too, since getenv() is not safe while MPI_Init()
 * changes the environment. */
static struct identity identity_of(const char *pid)
{
    struct identity id = {.rank = -1};
    FILE *file = open_of(pid, "environ");
    if (!file)
        return id;
    char *entry = NULL;
    for (size_t capacity = 0; getdelim(&entry, &capacity, '\0', file) > 0;) {
        const char *job = after(entry, "PMIX_NAMESPACE="), *rank = after(entry, "PMIX_RANK=");
        const char *server = after(entry, "PMIX_SERVER_URI2=");
        if (job)
            snprintf(id.job, sizeof id.job, "%s", job);
        if (server)
            snprintf(id.server, sizeof id.server, "%s", server);
        if (rank)
            id.rank = (int32_t)strtol(rank, NULL, 10);
    }
    free(entry);
    fclose(file);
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
        if (!is_in_state(entry->d_name, 'T'))
            continue;
        struct identity other = identity_of(entry->d_name);
        if (strcmp(other.job, self.job) == 0 && strcmp(other.server, self.server) == 0)
            rank = other.rank;
    }
    closedir(processes);
    return rank;
}

bool local_thread_is_blocked(void)
{
    DIR *threads = opendir("/proc/self/task");
    if (!threads)
        return false;
    bool found = false;
    for (const struct dirent *entry; !found && (entry = readdir(threads));)
        found = is_in_state(entry->d_name, 'D');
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
