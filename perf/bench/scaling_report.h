/* A sweep's results, as a table or as JSON, and as a picture. */
#ifndef TRELLIS_PERF_BENCH_SCALING_REPORT_H
#define TRELLIS_PERF_BENCH_SCALING_REPORT_H

#include "perf/bench/plot.h"
#include "perf/bench/scaling_row.h"

/* Reports the rows that have been reached. Then it fails, naming the rows, unless all have the same
 * logits. The plot is open if the settings ask for one. */
MUST_CHECK bool scaling_report(const struct bench *bench, const struct scaling_row *rows,
                               int32_t n_rows, bool is_complete, struct plot *plot,
                               struct error *err);

int32_t scaling_plot_width(int32_t n_rows);

#endif
