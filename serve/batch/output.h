/* A batch's output file: adding lines to it, and taking lines out.
 *
 * Jobs with different parts may share one. No line that stays is ever moved, so a job can read the
 * file while others change it. People change it too, without any lock, so nothing is removed
 * without a second look, and a job ends with a survey of what the file really holds. */
#ifndef TRELLIS_SERVE_BATCH_OUTPUT_H
#define TRELLIS_SERVE_BATCH_OUTPUT_H

#include <time.h>

#include "serve/batch/locks.h"
#include "serve/batch/record.h"

struct batch_output {
    const char *path; /* borrowed */
    int fd;
    struct batch_locks locks;
    int64_t size;             /* the size that this job last saw */
    struct timespec modified; /* the time of change that this job last saw */
    int64_t least_size;       /* the end of a line that no other job would remove */

    struct batch_digests settings; /* the caller sets these before it adds any line */
    bool settings_are_sure;        /* no other job can begin the file with others */

    bool is_dirty;
    double next_sync_s;
};

/* Makes the file if need be, and claims the part. `patience_s` bounds each wait for another job. */
MUST_CHECK bool batch_output_open(struct batch_output *out, const char *path,
                                  struct batch_part part, double patience_s, struct error *err);
void batch_output_close(struct batch_output *out);

/* Sets `size` and `modified`. Fails if the file is no longer the one at its path, or has been cut
 * short. */
MUST_CHECK bool batch_output_measure(struct batch_output *out, struct error *err);

/* A reader of the lines from `begin` to `size`. Close it. */
struct line_reader batch_output_lines(const struct batch_output *out, int64_t begin);

#define BATCH_REMOVED_SUFFIX ".removed"

/* A line to remove, as it was read. */
struct batch_cut {
    int64_t begin, end;
    int64_t n_spaces; /* just ahead of `begin` */
    uint64_t digest;
    bool is_saved; /* in a file beside the output, since someone may miss it */
};
/* The cut for the reader's line, which follows one that ended at `previous_end`. */
struct batch_cut batch_cut_of(const struct line_reader *r, int64_t previous_end);

/* Removes lines, which must be in the file's order, and ends the last line that stays. Stops, and
 * sets *is_stale, at one that is no longer as it was read. */
MUST_CHECK bool batch_output_remove(struct batch_output *out, const struct batch_cut *cuts,
                                    int64_t n_cuts, bool *is_stale, struct error *err);

/* Adds whole lines. If only some of them fit, those stay. */
MUST_CHECK bool batch_output_append(struct batch_output *out, const struct buffer *lines,
                                    bool has_answer, struct error *err);

/* Forces what was added onto the disk: at once, or else only if a second has passed since the last
 * time, and 20 times as long as that took. */
MUST_CHECK bool batch_output_sync(struct batch_output *out, bool at_once, struct error *err);

#endif
