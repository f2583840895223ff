/* The files of a denoise command, all of which belong to rank 0: its inputs, its output, and the
 * state that lies beside the output while a run is unfinished. */
#ifndef TRELLIS_DIT_FILES_H
#define TRELLIS_DIT_FILES_H

#include "base/npy.h"
#include "dit/flow_state.h"
#include "dit/source/source.h"
#include "launcher/options.h"

struct denoise_files {
    const struct options *options;
    const struct dit_source *source;
    struct npy_writer output;
    char *state_path;
    struct flow_origin origin; /* its model is filled only when a state is read or written */
    bool knows_model;
};

/* Reads the condition, puts the noise in flow->z, and shows that the output can be written. */
MUST_CHECK bool denoise_files_open(struct denoise_files *files, struct f32_matrix *cond,
                                   struct flow *flow, const struct options *o,
                                   const struct dit_source *source, struct error *err);
void denoise_files_close(struct denoise_files *files);

/* Restores the flow if there is a state. The source's byte layout must be set. */
MUST_CHECK bool denoise_files_resume(struct denoise_files *files, struct flow *flow, bool on_gpus,
                                     struct error *err);
MUST_CHECK bool denoise_files_save(struct denoise_files *files, const struct flow *flow,
                                   struct error *err);

/* Writes the de-normalised latent, and then removes the state. */
MUST_CHECK bool denoise_files_finish(struct denoise_files *files, const struct flow *flow,
                                     struct error *err);

#endif
