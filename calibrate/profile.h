/* The profile that calibrate makes, from its flags to its two files. All of it is for rank 0. */
#ifndef TRELLIS_CALIBRATE_PROFILE_H
#define TRELLIS_CALIBRATE_PROFILE_H

#include "calibrate/lowrank/calibrator.h"
#include "calibrate/settings.h"

struct profile_writer {
    struct kv_profile profile;
    struct atomic_file file, factors;
};

/* Reads --ranks-from, and opens both files. `widths` is a zeroed table for calibration_widths(). */
MUST_CHECK bool profile_writer_open(struct profile_writer *d, struct calibration_goal *goal,
                                    int32_t *widths, const struct calibration_request *request,
                                    const struct job *job, struct error *err);

/* The factors appear first, so the profile never names any that are not there. `record` is kept in
 * the profile, and released. */
MUST_CHECK bool profile_writer_publish(struct profile_writer *d, const struct calibrator *c,
                                       const struct job *job, json_t *record, struct error *err);
void profile_writer_close(struct profile_writer *d);

#endif
