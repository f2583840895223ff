/* The files of a denoise command, all of which belong to rank 0: its inputs, its output, and the
 * state that lies beside the output while a run is unfinished. */
#ifndef TRELLIS_DIT_FILES_H
#define TRELLIS_DIT_FILES_H

#include "base/npy.h"
#include "dit/flow_state.h"
#include "dit/settings.h"
#include "dit/source/source.h"

/* The caller sets the first two members, and zeroes the rest. */
struct denoise_files {
    const struct denoise_settings *settings;
    const struct dit_source *source;
    struct npy_writer output;
    char *state_path;
    struct flow_origin origin; /* its model is filled only when a state is read or written */
    bool knows_model;
};

/* Reads the condition, puts the noise in flow->z, and shows that the output can be written. */
MUST_CHECK bool denoise_files_open(struct denoise_files *files, struct f32_matrix *cond,
                                   struct flow *flow, struct error *err);
void denoise_files_close(struct denoise_files *files);

/* Restores the flow if there is a state. The source's byte layout must be set. */
MUST_CHECK bool denoise_files_resume(struct denoise_files *files, struct flow *flow, bool on_gpus,
                                     struct error *err);

/* For a finished flow, writes the de-normalised latent and then removes the state. For any other,
 * saves the state. */
MUST_CHECK bool denoise_files_write(struct denoise_files *files, const struct flow *flow,
                                    struct error *err);

#endif
