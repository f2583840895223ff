/* A job that samples a DiT's latent from noise, for one condition.
 *
 * As in engine/start/job.h, local phases alternate with agreements, and rank 0 reads the user's
 * input before any weight is loaded. */
#ifndef TRELLIS_DIT_JOB_H
#define TRELLIS_DIT_JOB_H

#include "dit/denoiser.h"
#include "dit/files.h"
#include "engine/start/device.h"
#include "kernels/op_profile.h"

/* The caller sets the first five members, and zeroes the rest. */
struct dit_job {
    struct comm *comm;
    const struct job_settings *settings;
    const struct denoise_settings *denoise;
    struct dit_options options;
    struct op_profile *profile; /* of the evaluations, or NULL */

    struct dit_layout layout;
    struct dit_source *source;
    struct device device;
    struct f32_matrix cond;
    struct flow flow;
    struct dit_worker worker;
    int32_t n_resumed; /* evaluations that an earlier run made */
    struct denoise_times times;

    struct denoise_files files; /* on rank 0 */
    json_t *ranks;              /* on rank 0: what each rank holds */
};

/* Opens the DiT that the model's settings name, with their quantisation and dummy weights. */
MUST_CHECK bool dit_open_model(struct dit_source **out, const struct model_settings *model,
                               struct dit_options options, struct error *err);

/* Collective, and fails on every rank alike. Loads the model, samples, and writes the latent. After
 * a request to stop it saves the state instead, and succeeds with the flow unfinished. Close the
 * job even when this fails. */
MUST_CHECK bool dit_job_run(struct dit_job *job, struct error *err);
void dit_job_close(struct dit_job *job);

#endif
