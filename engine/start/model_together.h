/* Opens one model on all the ranks of a job. Both calls are collective, and fail on every rank
 * alike. */
#ifndef TRELLIS_ENGINE_START_MODEL_TOGETHER_H
#define TRELLIS_ENGINE_START_MODEL_TOGETHER_H

#include "engine/start/model.h"

/* Locates, opens and configures the model. Rank 0 downloads it, if anyone does. */
MUST_CHECK bool model_open_together(struct model *m, struct comm *comm, unsigned hub_needs,
                                    unsigned text_uses, struct error *err);

/* Drops a stored head that only repeats the embedding, so that it takes no memory. */
MUST_CHECK bool model_tie_equal_head(struct model *m, struct comm *comm, struct error *err);

#endif
