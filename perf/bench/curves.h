/* What bench does with latency curves: --by-position, --compare and --plot. */
#ifndef TRELLIS_PERF_BENCH_CURVES_H
#define TRELLIS_PERF_BENCH_CURVES_H

#include "launcher/options.h"
#include "perf/bench/curve.h"
#include "perf/bench/plot.h"

struct bench_curves {
    struct curve measured, compared; /* either may have no entries */
    struct atomic_file file, setup_file;
    struct plot plot;
};

/* Reads and opens all that the flags name, so that a mistake shows before the benchmark runs. The
 * caller then fills measured.ms. */
MUST_CHECK bool bench_curves_open(struct bench_curves *c, const struct options *o,
                                  struct error *err);
void bench_curves_close(struct bench_curves *c);

/* Writes the files, and adds "curves" to the result, which is also the recorded set-up. */
MUST_CHECK bool bench_curves_report(struct bench_curves *c, json_t *result, const struct options *o,
                                    struct error *err);

#endif
