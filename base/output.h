/* Results, on standard output. */
#ifndef TRELLIS_BASE_OUTPUT_H
#define TRELLIS_BASE_OUTPUT_H

#include "base/error.h"
#include "base/json.h"
#include "base/range.h"

/* Prints the value on one line, and releases it. */
MUST_CHECK bool output_json(json_t *value, struct error *err);

/* Prints text that may come from a file, whose control characters must not reach the terminal. */
void output_text(const char *text);

/* Fails if anything printed so far was lost. */
MUST_CHECK bool output_flush(struct error *err);

json_t *json_from_range(struct range range);

/* Gives the text as a string, or null if it is empty. */
json_t *json_from_name(const char *text);

/* Null for a figure of 0, which does not apply or is not known. */
json_t *json_from_figure(double figure);

#endif
