/* Chooses and opens a rank's back end. */
#ifndef TRELLIS_ENGINE_START_DEVICE_H
#define TRELLIS_ENGINE_START_DEVICE_H

#include "base/error.h"
#include "engine/start/cores.h"
#include "kernels/backend.h"
#include "launcher/options.h"

struct device {
    struct backend *backend;
    enum transport transport; /* for the back end's connect() */
    bool is_gpu;
    struct cores cores;
};

/* What this build has of CUDA and NCCL. Ranks that differ in it cannot choose together. */
const char *device_features(void);

/* Collective, and fails on every rank alike. All ranks get the same kind of back end, which the
 * caller closes in either case. */
MUST_CHECK bool device_open(struct device *device, const struct options *o, struct comm *comm,
                            struct error *err);

/* The same, but warnings go to `findings`. */
MUST_CHECK bool device_examine(struct device *device, struct findings *findings,
                               const struct options *o, struct comm *comm, struct error *err);

/* The same, for a device whose warnings have been given already. */
MUST_CHECK bool device_reopen(struct device *device, const struct options *o, struct comm *comm,
                              struct error *err);

void device_close(struct device *device);

#endif
