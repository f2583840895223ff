/* The ranks of a host share the hashing of a trellis-webgpu-pack's shards, where several would hash
 * the same. They deal out the shards that want a check, each checks its own, and they hand round
 * the proofs. A proof is the shard's pack_whole_key(), so it needs no cache that can be written. */
#ifndef TRELLIS_DIT_SOURCE_SHARD_CHECKS_H
#define TRELLIS_DIT_SOURCE_SHARD_CHECKS_H

#include "comm/comm.h"
#include "dit/source/source.h"

/* Collective, and fails on every rank alike. Every rank has begun its share. */
MUST_CHECK bool shard_checks_share(struct dit_source *source, struct comm *comm, struct error *err);

/* True for a shard of the share that would have to be hashed whole. */
bool shard_wants_check(const struct dit_source *source, int32_t shard);

/* A proof that is not of this very file in its present state has no effect. */
void shard_accept_proof(struct dit_source *source, int32_t shard, struct digest proof);

#endif
