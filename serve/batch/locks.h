/* Keeps jobs that write one output out of each other's way.
 *
 * These are POSIX record locks, which end with the process, and which NFS and Lustre carry between
 * hosts. They lie far past any data. A job locks one byte for each place of its part, so two jobs
 * conflict exactly when their parts overlap. One more byte is the turn to change the file. Closing
 * any descriptor of the file drops them all. */
#ifndef TRELLIS_SERVE_BATCH_LOCKS_H
#define TRELLIS_SERVE_BATCH_LOCKS_H

#include "serve/batch/part.h"

/* The caller fills in the fields above `takes_turns`. */
struct batch_locks {
    int fd;
    const char *path;
    double patience_s; /* how long to wait for a turn */
    bool takes_turns;  /* other jobs may write too */
    bool is_unguarded; /* other jobs may write too, and no lock keeps them out */
    int32_t n_turns;   /* turns that are taken and not ended; they nest */
};

/* Locks the part's places. Warns where the file system has no locks, or none between hosts. */
MUST_CHECK bool batch_locks_claim(struct batch_locks *locks, struct batch_part part,
                                  struct error *err);

/* On NFS, taking a turn also brings in what others wrote, and ending it sends what we wrote. */
MUST_CHECK bool batch_locks_take_turn(struct batch_locks *locks, struct error *err);
void batch_locks_end_turn(struct batch_locks *locks);

#endif
