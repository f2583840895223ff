/* A rank's share of a DiT, loaded and connected, and ready for one request's evaluations. */
#ifndef TRELLIS_DIT_WORKER_H
#define TRELLIS_DIT_WORKER_H

#include "base/array.h"
#include "dit/pass.h"

/* A worker borrows all that its set-up points to. */
struct dit_setup {
    struct comm *comm;
    struct backend *backend;
    enum transport transport;
    struct dit_source *source; /* with its byte layout set */
    struct dit_shape shape;
    struct f32_matrix cond;
    bool exact_frequencies;
};

struct dit_worker {
    struct dit_setup setup;
    struct dit_weights weights;
    struct dit_space space;
    struct dit dit;
    struct executable **executables; /* [program] */
    struct step *step;
    float *time_values, *modulation; /* on the host */
};

/* At least what dit_worker_open() allocates. Needs no comm and no back end, and reads no file. */
struct dit_budget {
    int64_t weight_bytes, work_bytes;
};

struct dit_budget dit_budget_of(struct dit_source *source, const struct dit_shape *shape,
                                const struct sizer *sizer);

/* Collective: every rank succeeds, or every rank holds the same error. It checks memory before it
 * loads, and ends by caching all that depends only on the condition. */
MUST_CHECK bool dit_worker_open(struct dit_worker *w, const struct dit_setup *setup,
                                struct error *err);
void dit_worker_close(struct dit_worker *w);

/* The parts of an evaluation. The job cannot go on after one fails. z and v are whole latents, of
 * which only this rank's tokens are touched. */
MUST_CHECK bool dit_worker_set_point(struct dit_worker *w, float *z, float t, struct error *err);
MUST_CHECK bool dit_worker_run(struct dit_worker *w, int32_t program, struct error *err);
MUST_CHECK bool dit_worker_read_velocity(float *v, struct dit_worker *w, struct error *err);

#endif
