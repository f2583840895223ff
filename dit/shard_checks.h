/* The ranks of a host share the hashing of a DiT's shards, where several would hash the same. */
#ifndef TRELLIS_DIT_SHARD_CHECKS_H
#define TRELLIS_DIT_SHARD_CHECKS_H

#include "comm/comm.h"
#include "dit/source/source.h"

/* Collective, and fails on every rank alike. Every rank has begun its share. */
MUST_CHECK bool shard_checks_share(struct dit_source *source, struct comm *comm, struct error *err);

#endif
