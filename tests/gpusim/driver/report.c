#include "tests/gpusim/driver/report.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/file.h"
#include "tests/gpusim/driver/call.h"

static struct buffer path;
static int fd = -1;

bool report_open(struct error *err)
{
    const char *pattern = getenv("GPUSIM_REPORT");
    if (!pattern || !*pattern)
        return true;
    for (const char *mark; (mark = strstr(pattern, "%p")); pattern = mark + 2)
        buffer_format(&path, "%.*s%d", (int)(mark - pattern), pattern, getpid());
    buffer_append(&path, pattern, strlen(pattern));
    fd = open(path.data, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    return fd >= 0 ||
           error_input(err, "GPUSIM_REPORT: cannot open %s: %s", path.data, strerror(errno));
}

bool report_is_wanted(void)
{
    return fd >= 0;
}

/* One write a line, so that ranks can share a file. */
void report_add(json_t *line)
{
    if (report_is_wanted()) {
        char *json = json_dumps(line, JSON_COMPACT);
        struct buffer text = {0};
        struct error err;
        buffer_format(&text, "%s\n", json);
        if (!file_write(fd, path.data, text.data, text.size, &err))
            violation("settings", "GPUSIM_REPORT: %s", err.message);
        buffer_close(&text);
        free(json);
    }
    json_decref(line);
}

void report_host_call(const char *event, size_t n_bytes)
{
    if (report_is_wanted() && getenv("GPUSIM_REPORT_HOST"))
        report_add(json_pack("{ss sI}", "event", event, "n_bytes", (json_int_t)n_bytes));
}
