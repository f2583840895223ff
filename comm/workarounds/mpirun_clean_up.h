/* Private to comm/: what Open MPI would leave behind when a job is aborted. */
#ifndef TRELLIS_COMM_WORKAROUNDS_MPIRUN_CLEAN_UP_H
#define TRELLIS_COMM_WORKAROUNDS_MPIRUN_CLEAN_UP_H

/* Removes the files of Open MPI's shared memory that this process maps, its peers' too. A launcher
 * that is cut off never does. */
void mpirun_clean_up_shared_memory(void);

/* mpirun and its daemons kill their ranks, and then wait for each other until TCP gives up. If one
 * of them started this process, this leaves a helper that lives as long as that one does, kills it
 * after 5 seconds, and removes its session folder. */
void mpirun_clean_up_start(void);

#endif
