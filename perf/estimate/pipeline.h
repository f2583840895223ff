/* Estimates a layout's speed: the real scheduler makes the steps of bench's work, and each passes
 * through the stages on an imaginary clock. */
#ifndef TRELLIS_PERF_ESTIMATE_PIPELINE_H
#define TRELLIS_PERF_ESTIMATE_PIPELINE_H

#include "engine/worker.h"
#include "perf/hardware/hardware.h"
#include "perf/workload.h"

/* The time of each phase for all sequences, or 0 for a phase with no tokens. */
struct estimate {
    double prefill_s, decode_s;
};

/* The replicas divide the workload's sequences, and only the slowest is played. The set-up has its
 * layout, and limits that hold a replica's part. The hardware has the links that hosts of per_host
 * ranks need. */
struct estimate estimate_layout(const struct worker_setup *setup, const struct hardware *h,
                                int32_t per_host, struct workload work);

#endif
