#include "comm/workarounds/mpirun_clean_up.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "comm/workarounds/local_processes.h"

/* $1 is the launcher, whose other children are ssh or srun, and $2 is its folder, if known. SIGTERM
 * would crash an mpirun that is already aborting. */
static const char SCRIPT[] = "n=0\n"
                             "while [ $((n += 1)) -le 50 ]; do\n"
                             "    sleep 0.1\n"
                             "    kill -0 \"$1\" || exit\n"
                             "done\n"
                             "children=$(cat /proc/\"$1\"/task/*/children)\n"
                             "kill -KILL \"$1\"\n"
                             "[ -z \"$2\" ] || rm -rf -- \"$2\"\n"
                             "kill $children\n";

void mpirun_clean_up_shared_memory(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return;
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, maps) > 0;) {
        line[strcspn(line, "\n")] = '\0';
        const char *path = strchr(line, '/'), *name = strrchr(line, '/');
        if (path && name && strstr(line, " rw-s ") &&
            (strstr(name, "/vader_segment.") || strstr(name, "/sm_segment.")))
            unlink(path);
    }
    free(line);
    fclose(maps);
}

/* A persistent DVM of Open MPI 5 has the same daemons, but outlives a job, and may run others. */
static bool launcher_ends_with_job(void)
{
    const char *job = getenv("PMIX_NAMESPACE");
    return getenv("OMPI_COMM_WORLD_SIZE") && !(job && strncmp(job, "prte-", strlen("prte-")) == 0);
}

/* The folder that this launcher made for itself, or "". Open MPI 5 puts the launcher's process id
 * in its name, which tells it from a folder that the user gave. */
static char *session_folder(long launcher)
{
    char *folder = getenv("OMPI_MCA_orte_jobfam_session_dir");
    if (folder)
        return strstr(folder, "/ompi.") ? folder : "";
    folder = getenv("PMIX_SERVER_TMPDIR");
    const char *name = folder ? strrchr(folder, '/') : NULL;
    for (const char *dot = name; dot && (dot = strchr(dot + 1, '.'));)
        if (strtol(dot + 1, NULL, 10) == launcher)
            return folder;
    return "";
}

/* The launcher takes a rank for alive while its pipes and sockets are open. */
static void keep_files_from_children(void)
{
    DIR *files = opendir("/proc/self/fd");
    if (!files)
        return;
    for (const struct dirent *entry; (entry = readdir(files));)
        fcntl((int)strtol(entry->d_name, NULL, 10), F_SETFD, FD_CLOEXEC);
    closedir(files);
}

void mpirun_clean_up_start(void)
{
    long launcher = launcher_ends_with_job() ? local_processes_find_launcher() : 0;
    if (launcher == 0)
        return;
    char *folder = session_folder(launcher), pid_text[24];
    snprintf(pid_text, sizeof pid_text, "%ld", launcher);
    keep_files_from_children();

    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        posix_spawn_file_actions_addopen(&files, fd, "/dev/null", O_RDWR, 0);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);

    char *words[] = {"sh", "-c", (char *)SCRIPT, "trellis-dist-clean-up", pid_text, folder, NULL};
    int failure = posix_spawn(NULL, "/bin/sh", &files, &attributes, words, environ);
    if (failure != 0)
        log_warning("if mpirun does not end, kill it: cannot run /bin/sh: %s", strerror(failure));
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
}
