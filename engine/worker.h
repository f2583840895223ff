/* What every rank is: a share of the model that runs the steps that its replica's first rank posts.
 * A worker holds no state of any request. */
#ifndef TRELLIS_ENGINE_WORKER_H
#define TRELLIS_ENGINE_WORKER_H

#include <stdint.h>

#include "base/error.h"
#include "comm/comm.h"
#include "engine/limits.h"
#include "kernels/backend.h"
#include "kv/cache.h"
#include "kv/peaks.h"
#include "model/decoder.h"
#include "shard/source.h"

/* What a worker is made from. All of it is borrowed. */
struct worker_setup {
    struct comm *comm;
    struct backend *backend;
    struct source *source; /* with its weights open */
    const struct model_config *config;
    struct plan plan;
    enum transport transport;
    struct kv_format kv;
    struct limits limits;
    bool keeps_all_peaks;

    /* The draft model's source, config, plan and cache, on the ranks of the last stage, which hold
     * all of it. All of its layers use the pages of the model's full layers. */
    const struct worker_setup *draft;
};

/* The whole set-up of a worker's draft model. */
struct worker_setup worker_draft_setup(const struct worker_setup *setup);

struct clipping {
    struct kv_scales peaks;  /* this rank's; no table if nothing can clip */
    struct saturation worst; /* on rank 0: the job's so far, and zero until something is clipped */
};

/* What comes back to the host from a step that has been launched. */
struct landing {
    struct download results, peaks;
    float *logits;
    int32_t n_logits_rows; /* that `logits` has room for */
};

enum { MOST_LAUNCHED = 2 };

struct worker {
    struct worker_setup setup;
    struct decoder_weights weights;
    struct kv_cache cache;
    struct clipping clipping;
    struct decoder_pass decoder_pass;
    struct executable *executables[N_DECODER_PROGRAMS];
    struct step *head_step;
    struct worker *draft;
    bool is_draft;

    struct landing landings[MOST_LAUNCHED]; /* a ring */
    int64_t n_launched, n_collected;
    struct buffer message;
};

/* The next four need no comm and no back end. This one also groups the layers by their state, as
 * suits the limits and alike on all ranks. */
void worker_set_limits(struct worker_setup *setup, struct limits limits);

/* The bytes of this rank's cache: for a token that every layer still holds, for the longest
 * sequence between steps, and in all. */
int64_t worker_bytes_per_token(const struct worker_setup *setup);
int64_t worker_bytes_per_sequence(const struct worker_setup *setup);
int64_t worker_cache_bytes(const struct worker_setup *setup);

/* Collective: every rank succeeds, or every rank holds the same error. The limits in w->setup are
 * those that hold afterwards. */
MUST_CHECK bool worker_open(struct worker *w, const struct worker_setup *setup, struct error *err);
void worker_close(struct worker *w);

#endif
