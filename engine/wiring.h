/* Connects a rank's back end to its peers, for whichever model recorded the programs. */
#ifndef TRELLIS_ENGINE_WIRING_H
#define TRELLIS_ENGINE_WIRING_H

#include "kernels/backend.h"
#include "shard/plan.h"

/* Collective, and fails on every rank alike. Each run of layout.tp ranks in host order gathers
 * together, and sends to the next of layout.pp stages. Messages are sized for these programs on any
 * rank. */
MUST_CHECK bool wiring_connect(struct backend *backend, struct comm *comm, enum transport transport,
                               struct layout layout, const struct program *programs,
                               int32_t n_programs, struct error *err);

#endif
