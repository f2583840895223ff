/* The part of calibrate that makes a low-rank profile, and scales too if they are asked for. */
#ifndef TRELLIS_CALIBRATE_LOW_RANK_H
#define TRELLIS_CALIBRATE_LOW_RANK_H

#include "calibrate/settings.h"

/* Collective. */
MUST_CHECK bool calibrate_low_rank(const struct calibration_request *request, struct comm *comm,
                                   struct error *err);

#endif
