/* What every rank is: a share of the model that runs the steps that rank 0 posts. A worker holds no
 * state of any request. */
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
};

struct clipping {
    struct kv_scales peaks;  /* this rank's; no table if nothing can clip */
    struct saturation worst; /* on rank 0: the job's so far, and zero until something is clipped */
};

struct worker {
    struct worker_setup setup;
    struct decoder_weights weights;
    struct kv_cache cache;
    struct clipping clipping;
    struct decoder_pass decoder_pass;
    struct executable *body, *head;
    struct step *head_step;
    int64_t n_steps;
};

/* The bytes that one token takes in this rank's cache. Needs no comm and no back end. */
int64_t worker_bytes_per_token(const struct worker_setup *setup);

/* Collective: every rank succeeds, or every rank holds the same error. The limits in w->setup are
 * those that hold afterwards. */
MUST_CHECK bool worker_open(struct worker *w, const struct worker_setup *setup, struct error *err);
void worker_close(struct worker *w);

/* Called on rank 0 with the step's outputs a few at a time, while their logits are in the first
 * rows of w->decoder_pass.logits and best_ids. */
typedef bool logits_ready(void *context, struct range outputs, struct error *err);

/* Collective: runs this rank's part of a step. A failure here ends the whole job. */
void worker_run_step(struct worker *w, const struct step *step, logits_ready *on_logits,
                     void *context);

/* The life of every rank but 0: runs posted steps until one with no tokens. A post of no
 * bytes only renews the deadline. */
void worker_serve(struct worker *w);

#endif
