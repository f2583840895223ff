/* A rank's real op list, recorded over weights and a cache that have shapes and no memory. */
#ifndef TRELLIS_ENGINE_DRY_RUN_H
#define TRELLIS_ENGINE_DRY_RUN_H

#include "base/arena.h"
#include "engine/worker.h"

struct dry_run {
    struct decoder_pass decoder_pass;
    struct arena tables; /* of latent units and projections: the only addresses that can be read */
    int64_t weight_bytes, activation_bytes; /* that loading and recording would allocate */
};

/* Records the pass of the rank that has setup->plan. Needs no comm and no back end, and reads no
 * file. */
void dry_run_open(struct dry_run *out, const struct worker_setup *setup);
void dry_run_close(struct dry_run *dry_run);

/* Whether the rank that has another plan of the same layout does the same amount of work. */
bool dry_run_is_alike(const struct worker_setup *setup, const struct plan *other);

#endif
