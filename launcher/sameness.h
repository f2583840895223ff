/* Ranks that were built or started differently would compute nonsense, or wait for each other. */
#ifndef TRELLIS_LAUNCHER_SAMENESS_H
#define TRELLIS_LAUNCHER_SAMENESS_H

#include "comm/comm.h"
#include "launcher/options.h"

/* Collective. Compares the build, the flags of the device, and n bytes of the command's own
 * settings. */
MUST_CHECK bool sameness_of_launch(struct comm *comm, const struct options *o, const void *settings,
                                   size_t n, struct error *err);

#endif
