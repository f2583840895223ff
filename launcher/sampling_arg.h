/* Sampling settings: the flags, over the model's own generation_config.json. */
#ifndef TRELLIS_LAUNCHER_SAMPLING_ARG_H
#define TRELLIS_LAUNCHER_SAMPLING_ARG_H

#include "base/error.h"
#include "engine/sampler.h"
#include "launcher/options.h"
#include "shard/source.h"

/* Greedy, unless the model sets do_sample or a flag asks for sampling. */
MUST_CHECK bool sampling_resolve(struct sampling *sampling, const struct options *o,
                                 struct source *source, struct error *err);

#endif
