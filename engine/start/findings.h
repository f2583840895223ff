/* What the checks of start-up find. A job logs each finding, and `doctor` keeps them all. */
#ifndef TRELLIS_ENGINE_START_FINDINGS_H
#define TRELLIS_ENGINE_START_FINDINGS_H

#include "base/error.h"
#include "base/json.h"

/* A zeroed struct is an empty list. */
struct findings {
    json_t *list;     /* objects with `severity`, `check` and `message`; NULL while empty */
    int32_t n_errors; /* each of which would stop a job */
    struct error first_error;
};

/* Reports something that costs speed or certainty. With no `findings`, the warning is logged. */
void findings_warn(struct findings *findings, const char *check, const char *format, ...)
    PRINTF_LIKE(3, 4);

void findings_add_error(struct findings *findings, const char *check, const struct error *err);
void findings_close(struct findings *findings);

#endif
