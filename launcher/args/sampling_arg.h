/* Sampling settings: the flags, over the model's own generation_config.json. */
#ifndef TRELLIS_LAUNCHER_ARGS_SAMPLING_ARG_H
#define TRELLIS_LAUNCHER_ARGS_SAMPLING_ARG_H

#include "engine/generation_config.h"
#include "launcher/options.h"

/* Sampling is greedy unless a flag asks otherwise. The model's settings are not used. */
struct sampling sampling_of_flags(const struct options *o);

/* Sampling is greedy unless the model sets do_sample or a flag asks otherwise. Borrows from `g`. */
struct sampling sampling_over_model(const struct generation_config *g, const struct options *o);

#endif
