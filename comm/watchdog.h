/* Private to comm/: the last resort against a library call that never returns.
 *
 * Our own waits have deadlines, but any call into the CUDA driver or NCCL is allowed to block
 * behind a collective whose peer has gone. A thread then reports it and ends the process, and the
 * launcher ends the other ranks. */
#ifndef TRELLIS_COMM_WATCHDOG_H
#define TRELLIS_COMM_WATCHDOG_H

#include "comm/comm.h"

struct watchdog;

MUST_CHECK bool watchdog_open(struct watchdog **out, const struct comm *comm, struct error *err);

/* Accepts NULL. */
void watchdog_close(struct watchdog *dog);

/* Starts the count afresh. `what` names the calls that follow, and must be a constant. */
void watchdog_watch(struct watchdog *dog, const char *what, double seconds);
void watchdog_rest(struct watchdog *dog);

#endif
