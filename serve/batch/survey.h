/* Reads an output against its plan, and leaves it with at most one result for each line of the
 * part. A job does this before it runs, to learn what is left, and after, to learn what the file
 * really holds. */
#ifndef TRELLIS_SERVE_BATCH_SURVEY_H
#define TRELLIS_SERVE_BATCH_SURVEY_H

#include "serve/batch/output.h"
#include "serve/batch/plan.h"

/* The caller fills in the fields above `origins`. */
struct batch_survey {
    struct batch_plan *plan;
    struct batch_output *output;
    const char *input_path;
    const char *record_path; /* if that exists, the file was an output, whatever is in it now */

    /* The first survey removes the part's failures, for their lines to be tried again, and gives
     * way to a request to stop. The last does neither. */
    bool is_last;

    /* May refuse the answers' settings, before anything is changed. */
    bool (*vet)(void *context, const struct batch_origins *origins, struct error *err);
    void *context;

    struct batch_origins origins; /* the settings behind all answers */
    int64_t n_answered, n_failed; /* of the part; the first survey counts the failures it removes */
};

/* Sets each item's has_result. Refuses a file that is no output, or that of other requests, or in
 * which a request that has its answer was edited. */
MUST_CHECK bool batch_survey(struct batch_survey *survey, struct error *err);

#endif
