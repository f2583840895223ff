/* Groups, and how their operations reach a stream. A call outside any group is a group of one. */
#ifndef TRELLIS_TESTS_GPUSIM_NCCL_GROUP_H
#define TRELLIS_TESTS_GPUSIM_NCCL_GROUP_H

#include "tests/gpusim/nccl/batch.h"

bool group_is_open(void);

/* These three return what the call should. */

ncclResult_t group_add(struct call *call, const struct operation *operation, CUstream stream);

/* Makes the open group, if there is one, end with this error and launch nothing. */
ncclResult_t group_fail(ncclResult_t result);

/* comm_settle(), now or at the end of the open group. */
ncclResult_t group_settle(struct ncclComm *comm);

/* Both end the launch, and return its communicators to READY. */
void launch_submit(struct launch *launch);
void launch_drop(struct launch *launch);

#endif
