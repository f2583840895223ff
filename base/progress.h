/* Progress of a long task, on standard error: a bar that redraws on a terminal, and a line every
 * few seconds in a log. A task that ends within a second shows nothing. */
#ifndef TRELLIS_BASE_PROGRESS_H
#define TRELLIS_BASE_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

/* PROGRESS_SHARE is for units that mean nothing to a user, and shows no count. */
enum progress_unit { PROGRESS_ITEMS, PROGRESS_BYTES, PROGRESS_SHARE };

struct progress {
    const char *label; /* borrowed */
    enum progress_unit unit;
    int64_t first, done, total;
    double started_s, next_s;
    bool drawn;
};

/* `done` is above zero for a task that resumes. */
struct progress progress_start(const char *label, enum progress_unit unit, int64_t done,
                               int64_t total);
void progress_update(struct progress *progress, int64_t done);
void progress_finish(struct progress *progress);

#endif
