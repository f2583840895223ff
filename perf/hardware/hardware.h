/* A small description of a cluster, from which `plan` estimates speeds. Its rates are those that
 * our ops reach, not the peaks of a data sheet. docs/reference/formats.md has the file's format. */
#ifndef TRELLIS_PERF_HARDWARE_HARDWARE_H
#define TRELLIS_PERF_HARDWARE_HARDWARE_H

#include <math.h>

#include "base/json.h"
#include "comm/comm.h"
#include "kernels/backend.h"

/* The ops that take the time, by the type of their weights or cache. */
enum hardware_kernel {
    KERNEL_LINEAR_INT8,
    KERNEL_LINEAR_INT4,
    KERNEL_LINEAR_BF16,
    KERNEL_LINEAR_F16,
    KERNEL_ATTEND_BF16,
    KERNEL_ATTEND_F16,
    KERNEL_ATTEND_FP8,
    N_HARDWARE_KERNELS
};

/* A kernel's speed on a rank that runs alone. An op takes the longer of its times to read and to
 * multiply, and (1 - overlap) of the shorter. */
struct kernel_speed {
    double bytes_per_s, multiply_adds_per_s, overlap;
};

static inline double kernel_seconds(const struct kernel_speed *k, double bytes,
                                    double multiply_adds)
{
    double reading_s = bytes / k->bytes_per_s,
           multiplying_s = multiply_adds / k->multiply_adds_per_s;
    return reading_s + multiplying_s - k->overlap * fmin(reading_s, multiplying_s);
}

/* Two ranks that send each other n bytes at once, as in a gather, have finished after
 * latency_s + n / bytes_per_s, copies included. Both are 0 if the job had no such pair. */
struct link_speed {
    double latency_s, bytes_per_s;
};

struct hardware {
    char name[160];
    bool is_gpu;
    bool is_measured; /* false for a preset, whose rates are assumed */
    int32_t ranks_per_host;
    int64_t rank_memory_bytes;

    /* What a rank reads alone, and what a host's ranks read in all while every rank of the job
     * reads. Where hosts share a memory bus, the second may be the smaller. */
    double rank_bytes_per_s, host_bytes_per_s;
    double crowded_multiply_share; /* of a rank's rate, that it keeps while every rank multiplies */

    struct kernel_speed kernels[N_HARDWARE_KERNELS];
    double values_per_s; /* activations that are read or written beside those kernels' work */
    double op_overhead_s, step_overhead_s;

    struct link_speed inside_host, between_hosts;
    int32_t ranks_per_port; /* that share between_hosts.bytes_per_s */
};

/* Collective, and fails on every rank alike. Times real ops on an open back end for a few seconds,
 * and gives every rank all but the two links. Rates are rank 0's, or the slowest rank's where all
 * run at once. It needs no connect(), and keeps about 1 GiB of the back end's memory. */
MUST_CHECK bool hardware_measure(struct hardware *out, struct backend *backend, bool is_gpu,
                                 struct comm *comm, struct error *err);

/* Takes a preset's name, which wins, or a file's. A preset's ranks get memory_share of a GPU. */
MUST_CHECK bool hardware_find(struct hardware *out, const char *argument, double memory_share,
                              struct error *err);

/* Rough rates for an open back end, with no measuring: the preset of its GPU, or else round
 * figures. They serve to compare layouts, and the description has no memory. */
struct hardware hardware_guess(const struct backend *backend, bool is_gpu, int32_t ranks_per_host);

json_t *hardware_to_json(const struct hardware *h);
MUST_CHECK bool hardware_write(const struct hardware *h, const char *path, struct error *err);
MUST_CHECK bool hardware_read(struct hardware *out, const char *path, struct error *err);

#endif
