/* Gives every rank a GPU, and chooses how the GPUs exchange. Only in a build with CUDA. */
#ifndef TRELLIS_ENGINE_START_CUDA_DEVICE_H
#define TRELLIS_ENGINE_START_CUDA_DEVICE_H

#include "engine/start/device.h"

enum gpu_status {
    GPUS_OPEN,
    GPUS_ABSENT,   /* no rank has one */
    GPUS_UNUSABLE, /* some rank has one, and some rank has none that works */
    GPUS_REFUSED,  /* they work, but not together or not with the transport that was asked for */
};

/* Collective, with the same status on every rank. All but the first come with an error. */
MUST_CHECK enum gpu_status cuda_device_open(struct device *device, struct findings *findings,
                                            const struct device_settings *settings,
                                            struct comm *comm, struct error *err);

#endif
