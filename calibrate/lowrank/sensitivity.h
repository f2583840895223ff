/* What errors in each layer's keys, or values, cost the model's predictions. */
#ifndef TRELLIS_CALIBRATE_LOWRANK_SENSITIVITY_H
#define TRELLIS_CALIBRATE_LOWRANK_SENSITIVITY_H

#include "calibrate/lowrank/calibrator.h"

/* Collective. Narrows each reduction alone, and scales its gains so that the dropped ones add up to
 * the KL divergence that this caused. Only rank 0's gains are right afterwards. */
void sensitivity_weigh_gains(struct calibrator *c, const struct windows *text);

#endif
