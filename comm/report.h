/* A few bytes from every rank to rank 0, between steps. */
#ifndef TRELLIS_COMM_REPORT_H
#define TRELLIS_COMM_REPORT_H

#include "comm/comm.h"

/* Every rank but 0 sends, and goes on without waiting for the later stages. */
MUST_CHECK bool comm_report(struct comm *comm, const void *bytes, int32_t n, struct error *err);

/* Rank 0 takes each rank's reports in the order in which they were sent. */
MUST_CHECK bool comm_take_report(struct comm *comm, int32_t world_rank, void *bytes, int32_t n,
                                 struct error *err);

#endif
