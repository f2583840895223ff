/* Latency by position. The file is a bare JSON array, and a set-up file may lie beside it.
 * docs/reference/formats.md has both formats. */
#ifndef TRELLIS_PERF_BENCH_CURVE_H
#define TRELLIS_PERF_BENCH_CURVE_H

#include "base/json.h"
#include "perf/bench/plot.h"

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

/* A curve's file and its set-up file, opened before there is anything to write. */
struct curve_files {
    struct atomic_file values, setup;
};

MUST_CHECK bool curve_files_open(struct curve_files *files, const char *path, struct error *err);
void curve_files_close(struct curve_files *files);

/* Writes and publishes the files. The set-up gains the version, unit and first position. */
MUST_CHECK bool curve_write(struct curve_files *files, const struct curve *curve, json_t *setup,
                            struct error *err);

/* The first, median and last values, and the steps: places where the level moves at once by 5% or
 * more, and stays. With `prints`, they also go to standard output. */
json_t *curve_summary(const struct curve *curve, bool prints);

MUST_CHECK bool curve_draw(struct plot *plot, const struct curve *curves, int32_t n,
                           struct error *err);

#endif
