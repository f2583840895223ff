/* A sweep's results: as JSON, and from that as a table and a picture. */
#ifndef TRELLIS_PERF_BENCH_SCALING_REPORT_H
#define TRELLIS_PERF_BENCH_SCALING_REPORT_H

#include "perf/bench/plot.h"
#include "perf/bench/scaling_row.h"

/* Adds "rows", "baseline" and "same_logits". Rows that have not been reached are left out. */
void scaling_add_rows(json_t *result, const struct scaling_row *rows, int32_t n);

/* Fails, naming the rows, unless all have the baseline's logits. */
MUST_CHECK bool scaling_check_logits(const json_t *result, struct error *err);

void scaling_print(const json_t *result);

int32_t scaling_plot_width(int32_t n_rows);
MUST_CHECK bool scaling_draw(struct plot *plot, const json_t *result, struct error *err);

#endif
