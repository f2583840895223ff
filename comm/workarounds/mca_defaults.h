/* Private to comm/: the MCA parameters that Open MPI gets, unless the user has chosen others. */
#ifndef TRELLIS_COMM_WORKAROUNDS_MCA_DEFAULTS_H
#define TRELLIS_COMM_WORKAROUNDS_MCA_DEFAULTS_H

#include <stdbool.h>

/* Before MPI starts. A job on one host keeps to shared memory, since the components for networks
 * would listen on every interface, and double the time to start. */
void mca_defaults_set(bool on_one_host);

#endif
