/* Private to comm/: the job's threads and processes on this host, as /proc shows them. A launcher
 * tells nobody that a rank is stopped or blocked. */
#ifndef TRELLIS_COMM_WORKAROUNDS_LOCAL_PROCESSES_H
#define TRELLIS_COMM_WORKAROUNDS_LOCAL_PROCESSES_H

#include <stdbool.h>
#include <stdint.h>

/* The world rank of a process of this job that a signal has stopped, or -1. */
int32_t local_processes_find_stopped(void);

/* The nearest mpirun, or daemon of it, among this process's ancestors, or 0. */
long local_processes_find_launcher(void);

/* Whether a thread of this process sleeps uninterruptibly, as for a disk or a file server. */
bool local_thread_is_blocked(void);

/* True for the first of the job's processes on this host to ask, for as long as it lives. */
bool local_processes_elect(void);

#endif
