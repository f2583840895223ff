/* The low-rank profile that calibration makes, from its settings to its two files. For rank 0. */
#ifndef TRELLIS_CALIBRATE_LOWRANK_PROFILE_WRITER_H
#define TRELLIS_CALIBRATE_LOWRANK_PROFILE_WRITER_H

#include "calibrate/calibrate.h"
#include "calibrate/lowrank/calibrator.h"

struct profile_writer {
    const struct calibration_request *request;
    struct calibration_goal goal;
    struct kv_profile profile;
    struct atomic_file file, factors;
};

/* Reads --ranks-from, sets the goal, and opens both files. */
MUST_CHECK bool profile_writer_open(struct profile_writer *w,
                                    const struct calibration_request *request,
                                    const struct model_config *config, struct error *err);

/* The factors appear first, so the profile never names any that are not there. */
MUST_CHECK bool profile_writer_publish(struct profile_writer *w, const struct calibrator *c,
                                       const struct model *m, const struct windows *text,
                                       struct error *err);
void profile_writer_close(struct profile_writer *w);

#endif
