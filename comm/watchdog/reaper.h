/* Private to comm/: what Open MPI would leave behind when a job is aborted. */
#ifndef TRELLIS_COMM_WATCHDOG_REAPER_H
#define TRELLIS_COMM_WATCHDOG_REAPER_H

/* Removes the files of Open MPI's shared memory that this process maps, its peers' too. A launcher
 * that is cut off never does. */
void reaper_remove_segments(void);

/* mpirun and its daemons kill their ranks, and then wait for each other until TCP gives up. If one
 * of them started this process, this leaves a helper that lives as long as that one does, kills it
 * after 5 seconds, and removes its session folder. */
void reaper_start(void);

#endif
