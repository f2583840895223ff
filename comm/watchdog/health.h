/* What the heartbeats know, for a rank 0 that has clients to tell. Any thread may call these. */
#ifndef TRELLIS_COMM_WATCHDOG_HEALTH_H
#define TRELLIS_COMM_WATCHDOG_HEALTH_H

#include "comm/comm.h"

/* A rank of the whole job that has missed several beats, or -1. It may yet come back. */
int32_t comm_silent_rank(const struct comm *comm);

/* Once the job has failed, `say` is called on some thread, and the process ends soon after. It must
 * return within a second. NULL withdraws it. */
void comm_set_last_words(struct comm *comm, void (*say)(void *context), void *context);

#endif
