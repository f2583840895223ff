/* Latency by position. The file is a bare JSON array, and a set-up file may lie beside it.
 * docs/reference/formats.md has both formats. */
#ifndef TRELLIS_PERF_BENCH_CURVE_H
#define TRELLIS_PERF_BENCH_CURVE_H

#include "base/file.h"
#include "base/json.h"

#define CURVE_SETUP_SUFFIX ".setup.json"

enum { CURVE_VERSION = 1 };

struct curve {
    const char *name; /* borrowed */
    double *ms;
    int32_t n, first_position;
    bool unit_is_assumed;
};

MUST_CHECK bool curve_read(struct curve *curve, const char *path, struct error *err);
void curve_close(struct curve *curve);

/* Writes and publishes both files. The set-up gains the version, unit and first position. */
MUST_CHECK bool curve_write(struct atomic_file *file, struct atomic_file *setup_file,
                            const struct curve *curve, json_t *setup, struct error *err);

/* The first, median and last values, and the steps: places where the level moves at once by 5% or
 * more, and stays. */
json_t *curve_summary(const struct curve *curve);
void curve_print_summary(const json_t *summary);

#endif
