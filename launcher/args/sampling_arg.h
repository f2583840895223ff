/* Sampling settings: the flags, over the model's own generation_config.json. */
#ifndef TRELLIS_LAUNCHER_ARGS_SAMPLING_ARG_H
#define TRELLIS_LAUNCHER_ARGS_SAMPLING_ARG_H

#include "engine/generation_config.h"
#include "launcher/options.h"

/* Greedy, unless a flag asks for sampling. The model has no say. */
struct sampling sampling_of_flags(const struct options *o);

/* Greedy, unless the model sets do_sample or a flag asks for sampling. It borrows from `g`. */
struct sampling sampling_over_model(const struct generation_config *g, const struct options *o);

#endif
