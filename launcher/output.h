/* Results, on standard output. */
#ifndef TRELLIS_LAUNCHER_OUTPUT_H
#define TRELLIS_LAUNCHER_OUTPUT_H

#include "base/error.h"
#include "base/json.h"
#include "base/range.h"

/* Prints the value on one line, and releases it. */
MUST_CHECK bool output_json(json_t *value, struct error *err);

/* Fails if anything printed so far was lost. */
MUST_CHECK bool output_flush(struct error *err);

json_t *json_from_range(struct range range);

/* "3-5", "3" or "none", for tables. */
struct range_text {
    char text[24];
};
struct range_text range_text(struct range range);

#endif
