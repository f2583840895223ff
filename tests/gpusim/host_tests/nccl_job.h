/* A job of forked ranks, each with a GPU of its own, for the cases of NCCL. */
#ifndef TRELLIS_TESTS_GPUSIM_HOST_TESTS_NCCL_JOB_H
#define TRELLIS_TESTS_GPUSIM_HOST_TESTS_NCCL_JOB_H

#include <nccl.h>

#include "tests/gpusim/host_tests/cases.h"

extern int rank, n_ranks;
extern ncclUniqueId ids[3];

/* Set by join(), and destroyed after the case unless it is NULL again. */
extern ncclComm_t comm;

/* A block of N values for each rank. This rank's counts up from 100 * rank. */
extern CUdeviceptr box;

#define NCCL(call) nccl_must(call, #call)
void nccl_must(ncclResult_t result, const char *call);

/* Polls while the result is ncclInProgress, and returns the outcome. */
ncclResult_t settle(ncclComm_t on, ncclResult_t result);

ncclResult_t start_joining(ncclComm_t *out, int size, int id, int own_rank, bool blocking);
void join(bool blocking);

/* Returns when every rank has called it. */
void barrier(void);

void *pointer(CUdeviceptr address);
CUdeviceptr block(int of_rank);
ncclResult_t gather(void);
void expect_gathered(void);

#endif
