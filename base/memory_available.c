/* How much memory the host and the job's control groups have left. */
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/range.h"

/* The number after `key` on the first line of a kernel file that starts with it, or -1. */
static int64_t read_number(const char *folder, const char *name, const char *key)
{
    char *path = string_format("%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    free(path);
    if (!file)
        return -1;
    int64_t value = -1;
    char line[256];
    while (value < 0 && fgets(line, sizeof line, file))
        if (strncmp(line, key, strlen(key)) == 0)
            sscanf(line + strlen(key), "%" SCNd64, &value);
    fclose(file);
    return value;
}

/* Slurm sets its limit on the job's group, so every ancestor counts. Cached files can be
 * dropped, so only anonymous memory counts as used. */
static int64_t cgroup_room(const char *mount, const char *group, const char *limit_file,
                           const char *used_key)
{
    int64_t room = INT64_MAX;
    char *folder = string_format("%s%s", mount, group);
    while (strlen(folder) >= strlen(mount)) {
        int64_t limit = read_number(folder, limit_file, "");
        if (limit >= 0)
            room = min_i64(room, limit - max_i64(read_number(folder, "memory.stat", used_key), 0));
        *strrchr(folder, '/') = '\0';
    }
    free(folder);
    return room;
}

static int64_t cgroups_room(void)
{
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file)
        return INT64_MAX;
    int64_t room = INT64_MAX;
    char line[PATH_MAX];
    while (fgets(line, sizeof line, file)) {
        line[strcspn(line, "\n")] = '\0';
        const char *v1 = strstr(line, ":memory:");
        if (strncmp(line, "0::", 3) == 0)
            room = min_i64(room, cgroup_room("/sys/fs/cgroup", line + 3, "memory.max", "anon "));
        else if (v1)
            room = min_i64(room, cgroup_room("/sys/fs/cgroup/memory", v1 + strlen(":memory:"),
                                             "memory.limit_in_bytes", "total_rss "));
    }
    fclose(file);
    return room;
}

int64_t memory_available_bytes(void)
{
    int64_t room = cgroups_room();
    int64_t host_kib = read_number("/proc", "meminfo", "MemAvailable:");
    if (host_kib >= 0)
        room = min_i64(room, host_kib * 1024);
    return max_i64(room, 0);
}
