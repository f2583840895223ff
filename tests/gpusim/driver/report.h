/* The JSON lines that GPUSIM_REPORT asks for. */
#ifndef TRELLIS_TESTS_GPUSIM_DRIVER_REPORT_H
#define TRELLIS_TESTS_GPUSIM_DRIVER_REPORT_H

#include "base/json.h"

MUST_CHECK bool report_open(struct error *err);
bool report_is_wanted(void);

/* Takes ownership of the line, whether or not a report is wanted. */
void report_add(json_t *line);

/* For a call that waits for the GPU, or copies from it. */
void report_host_call(const char *event, size_t n_bytes);

#endif
