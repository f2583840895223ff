/* A DiT's set-up and the record of who holds what, alike for a running job and for a plan. */
#ifndef TRELLIS_DIT_DESCRIBE_H
#define TRELLIS_DIT_DESCRIBE_H

#include "dit/space.h"

/* The layout and the number formats, as a JSON object. */
json_t *dit_setup_json(const struct dit_source *source, struct dit_layout layout);

/* The sizes, the number formats and the layout, as the text after a model's name. */
struct dit_setup_text {
    char text[160];
};
struct dit_setup_text dit_setup_text(const struct dit_source *source, struct dit_layout layout);

/* A rank's record, for engine/start/rank_map.h. */
json_t *dit_rank_entry(const struct dit_source *source, const struct dit_shape *shape,
                       int32_t world_rank);

#endif
