/* Checks that all ranks were built and started alike. Ranks that were not would compute nonsense,
 * or wait for each other. Every check is collective, and fails on every rank alike. */
#ifndef TRELLIS_ENGINE_START_CHECK_SAME_H
#define TRELLIS_ENGINE_START_CHECK_SAME_H

#include "comm/comm.h"
#include "engine/start/findings.h"
#include "engine/start/settings.h"
#include "shard/source.h"

/* The linker's hash of this program, which tells apart builds that have one version number: its
 * first 12 hexadecimal digits, or "none" for a program that was linked without one. */
struct build_id {
    char text[16];
};
struct build_id build_id_of_program(void);

/* Refuses another version, and warns of another build of this one. */
MUST_CHECK bool check_same_build(struct findings *findings, struct comm *comm, struct error *err);

/* Compares the device's settings, and n bytes of the command's own. */
MUST_CHECK bool check_same_flags(struct comm *comm, const struct device_settings *settings,
                                 const void *own, size_t n, struct error *err);

/* Compares the build and then the flags, and logs any warning. */
MUST_CHECK bool check_same_launch(struct comm *comm, const struct device_settings *settings,
                                  const void *own, size_t n, struct error *err);

/* Compares the identity of any kind of model. */
MUST_CHECK bool check_same_model(struct comm *comm, struct digest identity, struct error *err);

/* Compares a language model's identity, and every weight if the ranks have different copies of a
 * checkpoint. */
MUST_CHECK bool check_same_source(struct comm *comm, struct source *source,
                                  const struct model_config *config, struct error *err);

/* Warns unless all ranks run the same CPU kernels. */
void check_same_isa(struct findings *findings, struct comm *comm, const char *isa);

#endif
