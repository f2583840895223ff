/* A step's rows of logits: what the sampler is asked about each, and how its answers reach the
 * requests. */
#ifndef TRELLIS_ENGINE_OUTPUTS_H
#define TRELLIS_ENGINE_OUTPUTS_H

#include "base/arena.h"
#include "engine/orders.h"
#include "engine/request.h"

struct outputs {
    const struct worker_setup *setup;
    struct page_pool *pool;
    struct scores **page_scores; /* [page][PAGE_TOKENS], each made when first needed */
    struct arena arena;
};

void outputs_open(struct outputs *o, const struct worker_setup *setup, struct page_pool *pool);
void outputs_close(struct outputs *o);

/* Fills the sampler's step for a batch that has just been scheduled, and tells whether any of its
 * requests wants whole logits. */
bool outputs_describe(struct step *sampling, const struct outputs *o,
                      const struct microbatch *batch);

/* The rows of a step that belong to one of its sequences, whose earlier rows end at `first_row`. */
struct range outputs_rows(const struct step *step, int32_t seq_index, int32_t first_row);

/* Gives a sequence's request the results of its rows, as far as the first guess that was wrong, and
 * counts the guesses that were right. Only a callback's failure, or NaN without on_finish, fails.
 */
MUST_CHECK bool outputs_take(int32_t *n_accepted, struct outputs *o, const struct microbatch *batch,
                             int32_t seq_index, struct range rows, struct step_results results,
                             struct error *err);

/* The failure of a run in which a request without on_finish meets NaN. Returns false. */
bool outputs_fail_not_finite(const struct worker_setup *setup, int32_t position, struct error *err);

#endif
