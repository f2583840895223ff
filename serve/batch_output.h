/* A batch's output file: reading what earlier runs left, mending it, and adding to it.
 *
 * Jobs with different parts may share one. A whole result is never moved or changed, so a job can
 * read the lines that were there when it opened the file while others add more. */
#ifndef TRELLIS_SERVE_BATCH_OUTPUT_H
#define TRELLIS_SERVE_BATCH_OUTPUT_H

#include "serve/batch_locks.h"
#include "serve/batch_result.h"

struct batch_output {
    const char *path; /* borrowed */
    int fd;
    struct batch_locks locks;
    int64_t size; /* as this job last saw it */

    int64_t n_results;      /* that batch_output_read() found */
    uint64_t settings;      /* of those; the caller sets it before it adds any */
    int64_t first_damage;   /* an offset, or -1 */
    bool settings_are_sure; /* no other job can have begun the file with others */

    bool is_dirty;
    double next_sync_s;
};

/* Makes the file if need be, and claims the part. `patience_s` bounds each wait for another job. */
MUST_CHECK bool batch_output_open(struct batch_output *out, const char *path,
                                  struct batch_part part, double patience_s, struct error *err);
void batch_output_close(struct batch_output *out);

/* Visits each whole result, and refuses a file that holds anything but results and their remains.
 * Zeros alone count as remains only if the file `is_known` to be an output. Changes nothing. */
typedef bool batch_visit(void *context, const struct batch_result *result, struct error *err);
MUST_CHECK bool batch_output_read(struct batch_output *out, bool is_known, batch_visit *visit,
                                  void *context, struct error *err);

/* After that: cuts off a torn last line, and turns a damaged earlier one into spaces. */
MUST_CHECK bool batch_output_mend(struct batch_output *out, struct error *err);

/* Adds whole lines. If only some of them fit, those stay. */
MUST_CHECK bool batch_output_append(struct batch_output *out, const struct buffer *lines,
                                    struct error *err);

/* Forces what was added onto the disk: at once, or else only if a second has passed since the last
 * time, and 20 times as long as that took. */
MUST_CHECK bool batch_output_sync(struct batch_output *out, bool at_once, struct error *err);

#endif
