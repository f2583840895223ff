/* Ranks that were built or started differently would compute nonsense, or wait for each other. */
#ifndef TRELLIS_ENGINE_START_CHECK_SAME_H
#define TRELLIS_ENGINE_START_CHECK_SAME_H

#include "comm/comm.h"
#include "engine/start/findings.h"
#include "engine/start/settings.h"
#include "shard/source.h"

/* All are collective, and fail on every rank alike. */

/* Refuses another version, and warns of another build of this one. */
MUST_CHECK bool check_same_build(struct findings *findings, struct comm *comm, struct error *err);

/* Compares the flags of the device, and n bytes of the command's own settings. */
MUST_CHECK bool check_same_flags(struct comm *comm, const struct device_settings *settings,
                                 const void *own, size_t n, struct error *err);

/* Both of those, for a job. */
MUST_CHECK bool check_same_launch(struct comm *comm, const struct device_settings *settings,
                                  const void *own, size_t n, struct error *err);

/* Compares the identity of any kind of model. */
MUST_CHECK bool check_same_model(struct comm *comm, struct digest identity, struct error *err);

/* That, and every weight of a checkpoint of which the ranks have different copies. */
MUST_CHECK bool check_same_source(struct comm *comm, struct source *source,
                                  const struct model_config *config, struct error *err);

/* Warns unless all ranks run the same CPU kernels. */
void check_same_isa(struct findings *findings, struct comm *comm, const char *isa);

#endif
