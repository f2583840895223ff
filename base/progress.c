#include "base/progress.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"

enum { BAR_CELLS = 24 };

static struct size_text amount_text(enum progress_unit unit, int64_t amount)
{
    struct size_text out = size_text(amount);
    if (unit == PROGRESS_ITEMS)
        snprintf(out.text, sizeof out.text, "%" PRId64, amount);
    return out;
}

static void draw(struct progress *p, double now_s)
{
    double share = p->done < p->total ? (double)p->done / (double)p->total : 1;
    char bar[BAR_CELLS + 1] = {0};
    for (int i = 0; i < BAR_CELLS; i++)
        bar[i] = i < share * BAR_CELLS ? '#' : '.';
    char left[40] = "";
    if (p->done > p->first && p->done < p->total)
        snprintf(left, sizeof left, ", %.0f s left",
                 (now_s - p->started_s) * (double)(p->total - p->done) /
                     (double)(p->done - p->first));
    bool terminal = isatty(STDERR_FILENO);
    fprintf(stderr, "%s%s [%s] %3.0f%% %s of %s%s%s", terminal ? "\r" : "", p->label, bar,
            100 * share, amount_text(p->unit, p->done).text, amount_text(p->unit, p->total).text,
            left, terminal ? "\033[K" : "\n");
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
