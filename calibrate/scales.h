/* The part of calibrate that makes fp8 scales. */
#ifndef TRELLIS_CALIBRATE_SCALES_H
#define TRELLIS_CALIBRATE_SCALES_H

#include "base/file.h"
#include "calibrate/settings.h"

/* Collective. The whole command, when scales are all that it writes. */
MUST_CHECK bool calibrate_scales(const struct calibration_request *request, struct comm *comm,
                                 struct error *err);

/* Turns the peaks into scales, and publishes them. */
MUST_CHECK bool calibrate_write_scales(struct atomic_file *file, struct kv_scales *peaks,
                                       const struct job *job, bool one_scale, struct error *err);

#endif
