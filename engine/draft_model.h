/* Drafts tokens with a smaller model, which draws with the same noise as the model itself.
 *
 * Its cache has the same pages as the model's full layers, and is filled only for sequences that it
 * drafts for. It may start on one at any time, so it keeps every position even if it has a window.
 * Whatever that cache holds can change which drafts are accepted, and nothing else. */
#ifndef TRELLIS_ENGINE_DRAFT_MODEL_H
#define TRELLIS_ENGINE_DRAFT_MODEL_H

#include "engine/orders.h"
#include "engine/request.h"

/* One request's part in the drafting. */
struct draft_run {
    struct request *request;
    int32_t n_wanted;

    struct range positions;   /* in the latest step */
    int32_t rows[MAX_DRAFTS]; /* of each step's outputs */
};

struct draft_model {
    struct worker *worker; /* the draft model's */
    struct scheduler *scheduler;
    int32_t vocab_size; /* of the model that checks the drafts */
    int32_t max_words;
    struct step_timer timer;
    struct step *step, *sampling;
};

/* `worker` is the model's own, and holds a draft model. */
void draft_model_open(struct draft_model *d, struct worker *worker, struct scheduler *scheduler);
void draft_model_close(struct draft_model *d);

/* Sets the sequences' drafts, and waits for them, while no other step is in flight. It first feeds
 * the tokens that its cache lacks, up to most_lacking in all. A sequence that is then still behind
 * gets no drafts. */
void draft_model_run(struct draft_model *d, struct draft_run *runs, int32_t n_runs,
                     int32_t most_lacking);

#endif
