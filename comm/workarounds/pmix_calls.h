/* Calls to the launcher through the PMIx library that Open MPI has loaded, so the build needs none
 * of PMIx's files. An Open MPI with a private copy of PMIx hides it, and then they do nothing. */
#ifndef TRELLIS_COMM_WORKAROUNDS_PMIX_CALLS_H
#define TRELLIS_COMM_WORKAROUNDS_PMIX_CALLS_H

#include <stdbool.h>

/* Whether the launcher took the request to kill every rank. This is what MPI_Abort() comes to, but
 * it is meant for any thread, and works inside MPI_Init() too. */
bool pmix_calls_abort(int exit_code);

/* Waits until every rank has called it, and sends no message of MPI. */
void pmix_calls_barrier(void);

#endif
