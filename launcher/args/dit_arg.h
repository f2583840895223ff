/* From the MODEL argument and its flags to an open DiT, and the record of who holds what. */
#ifndef TRELLIS_LAUNCHER_ARGS_DIT_ARG_H
#define TRELLIS_LAUNCHER_ARGS_DIT_ARG_H

#include "base/buffer.h"
#include "base/json.h"
#include "dit/space.h"
#include "launcher/options.h"

MUST_CHECK bool dit_arg_open(struct dit_source **out, const struct options *o, bool plan_only,
                             struct error *err);

struct dit_shape dit_arg_shape(const struct dit_source *source, struct dit_layout layout,
                               int32_t ordered_rank, int32_t n_cond);

/* The layout and the number formats, as a JSON object and as the text after a model's name. */
json_t *dit_setup_json(const struct dit_source *source, struct dit_layout layout);
void dit_setup_describe(struct buffer *line, const struct dit_source *source,
                        struct dit_layout layout);

/* A rank's record, for engine/start/rank_map.h. */
json_t *dit_rank_entry(const struct dit_source *source, const struct dit_shape *shape,
                       int32_t world_rank);

#endif
