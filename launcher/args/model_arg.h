/* From the MODEL argument and its flags to an open model. */
#ifndef TRELLIS_LAUNCHER_ARGS_MODEL_ARG_H
#define TRELLIS_LAUNCHER_ARGS_MODEL_ARG_H

#include "base/buffer.h"
#include "base/error.h"
#include "engine/worker.h"
#include "kv/scales.h"
#include "launcher/options.h"
#include "shard/hub/hub.h"
#include "shard/source.h"

/* What a command that reads text needs of a hub model, as a set of enum hub_need. */
unsigned model_tokenizer_needs(const struct options *o);

/* Gives a path, or BUILTIN_NAME. A hub name that is not also a path is downloaded, its weights
 * only if we can run its other files. */
MUST_CHECK bool model_locate(struct buffer *location, const struct options *o, unsigned hub_needs,
                             struct error *err);
MUST_CHECK bool model_open_source(struct source **out, const char *location,
                                  const struct options *o, struct error *err);

/* Both of those, for a command on one rank. */
MUST_CHECK bool model_find_source(struct source **out, const struct options *o, unsigned hub_needs,
                                  struct error *err);

/* A model as the flags ask for it to run. */
struct model {
    struct source *source; /* owned */
    struct model_config config;
    int32_t context;
    enum dtype kv_type;
    struct kv_scales kv_scales;
    struct kv_profile kv_profile; /* zeroed without --kv-low-rank */
    struct kv_factors *kv_factors;
};

/* Completes a model whose source is set, and reads no weights. */
MUST_CHECK bool model_configure(struct model *m, const struct options *o, bool plan_only,
                                struct error *err);
void model_close(struct model *m);

/* What a worker's set-up takes from the model. The plan has only its layout so far. */
struct worker_setup model_worker_setup(const struct model *m, struct layout layout);

/* The limits for work of at most n_seqs sequences of n_positions each, within what the flags
 * allow. */
MUST_CHECK bool model_limits(struct limits *limits, const struct options *o, struct layout layout,
                             int32_t n_seqs, int32_t n_positions, struct error *err);

/* Sets the size of a step again, once the device is known. */
void model_size_steps(struct limits *limits, const struct options *o, struct layout layout,
                      bool on_gpus);

#endif
