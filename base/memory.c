#include "base/memory.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/range.h"

static void *or_exit(void *block)
{
    if (!block) {
        fputs("trellis-dist: error: out of memory; give the job more, or use a smaller input\n",
              stderr);
        _Exit(ERROR_INPUT);
    }
    return block;
}

void *memory_zeroed(size_t n, size_t item_bytes)
{
    return or_exit(calloc(n ? n : 1, item_bytes ? item_bytes : 1));
}

void *memory_resize(void *block, size_t n, size_t item_bytes)
{
    return or_exit(reallocarray(block, n ? n : 1, item_bytes ? item_bytes : 1));
}

char *string_copy(const char *text)
{
    return or_exit(strdup(text));
}

char *string_format(const char *format, ...)
{
    char *text = NULL;
    va_list args;
    va_start(args, format);
    int n = vasprintf(&text, format, args);
    va_end(args);
    return or_exit(n < 0 ? NULL : text);
}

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
    while (value < 0 && fgets(line, sizeof line, file)) {
        if (strncmp(line, key, strlen(key)) != 0)
            continue;
        char *end = NULL;
        int64_t parsed = strtoll(line + strlen(key), &end, 10);
        if (end != line + strlen(key))
            value = parsed;
    }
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

struct size_text size_text(int64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double value = (double)bytes;
    int unit = 0;
    for (; value >= 1024; unit++)
        value /= 1024;
    struct size_text out;
    snprintf(out.text, sizeof out.text, "%.*f %s", unit > 0, value, units[unit]);
    return out;
}
