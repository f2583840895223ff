/* Private to comm/: the job's threads and processes on this host, as /proc shows them. */
#ifndef TRELLIS_COMM_WATCHDOG_SIBLING_H
#define TRELLIS_COMM_WATCHDOG_SIBLING_H

#include <stdbool.h>
#include <stdint.h>

/* The world rank of one that a signal has stopped, or -1. */
int32_t sibling_find_stopped(void);

/* Whether a thread of this process sleeps uninterruptibly, as for a disk or a file server. */
bool sibling_thread_is_blocked(void);

/* True for the first of the processes to ask, for as long as it lives. */
bool sibling_speaks_first(void);

#endif
