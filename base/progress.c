#include "base/progress.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"

enum { BAR_CELLS = 24 };

static void add_time_left(struct buffer *line, double seconds)
{
    if (seconds < 120)
        buffer_format(line, ", %.0f s left", seconds);
    else if (seconds < 7200)
        buffer_format(line, ", %.0f min left", seconds / 60);
    else
        buffer_format(line, ", %.1f h left", seconds / 3600);
}

static void draw(struct progress *p, double now_s)
{
    double share = p->done < p->total ? (double)p->done / (double)p->total : 1;
    char bar[BAR_CELLS + 1] = {0};
    for (int i = 0; i < BAR_CELLS; i++)
        bar[i] = i < share * BAR_CELLS ? '#' : '.';
    struct buffer line = {0};
    buffer_format(&line, "%s [%s] %3.0f%%", p->label, bar, 100 * share);
    if (p->unit == PROGRESS_ITEMS)
        buffer_format(&line, " %" PRId64 " of %" PRId64, p->done, p->total);
    else if (p->unit == PROGRESS_BYTES)
        buffer_format(&line, " %s of %s", size_text(p->done).text, size_text(p->total).text);
    if (p->done > p->first && p->done < p->total)
        add_time_left(&line, (now_s - p->started_s) * (double)(p->total - p->done) /
                                 (double)(p->done - p->first));
    bool terminal = isatty(STDERR_FILENO);
    fprintf(stderr, "%s%s%s", terminal ? "\r" : "", line.data, terminal ? "\033[K" : "\n");
    buffer_close(&line);
    p->drawn = true;
    p->next_s = now_s + (terminal ? 0.1 : 5);
}

struct progress progress_start(const char *label, enum progress_unit unit, int64_t done,
                               int64_t total)
{
    double now_s = clock_seconds();
    return (struct progress){label, unit, done, done, total, now_s, now_s + 1, false};
}

void progress_update(struct progress *progress, int64_t done)
{
    progress->done = done;
    double now_s = clock_seconds();
    if (now_s >= progress->next_s && done < progress->total && log_shows(LOG_EVERYTHING))
        draw(progress, now_s);
}

void progress_finish(struct progress *progress)
{
    if (!progress->drawn)
        return;
    draw(progress, clock_seconds());
    if (isatty(STDERR_FILENO))
        fputc('\n', stderr);
    progress->drawn = false;
}
