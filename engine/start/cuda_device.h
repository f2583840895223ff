/* Gives every rank a GPU, and chooses how the GPUs exchange. Only in a build with CUDA. */
#ifndef TRELLIS_ENGINE_START_CUDA_DEVICE_H
#define TRELLIS_ENGINE_START_CUDA_DEVICE_H

#include "engine/start/device.h"

enum gpu_status {
    GPUS_OPEN,
    GPUS_ABSENT,   /* no rank has a GPU */
    GPUS_UNUSABLE, /* some rank has a GPU, and some rank has none that works */
    GPUS_REFUSED,  /* the GPUs work, but not together or not with the chosen transport */
};

/* Collective, with the same status on every rank. Any but GPUS_OPEN comes with an error. */
MUST_CHECK enum gpu_status cuda_device_open(struct device *device, struct findings *findings,
                                            const struct device_settings *settings,
                                            struct comm *comm, struct error *err);

#endif
