/* Chooses and opens a rank's back end. */
#ifndef TRELLIS_LAUNCHER_DEVICE_H
#define TRELLIS_LAUNCHER_DEVICE_H

#include "base/error.h"
#include "kernels/backend.h"
#include "launcher/options.h"

/* Collective, and fails on every rank alike. */
MUST_CHECK bool device_open(struct backend **out, const struct options *o, struct comm *comm,
                            struct error *err);

#endif
