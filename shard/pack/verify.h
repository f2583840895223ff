/* Checks a pack from end to end. */
#ifndef TRELLIS_SHARD_PACK_VERIFY_H
#define TRELLIS_SHARD_PACK_VERIFY_H

#include "base/error.h"
#include "shard/pack/from_source.h"
#include "shard/pack/pack.h"

/* Checks every digest and range, and that the config's tensors are all there, trusting no stamp.
 * `path` is the pack's folder or manifest. Success leaves a stamp that serves every layout. */
MUST_CHECK bool pack_verify(struct pack_summary *summary, const char *path, struct error *err);

/* The part of pack_verify() that is the same for every kind of model and pack. `pack` is NULL when
 * the model called `name` is no pack, which is an error. */
MUST_CHECK bool pack_verify_contents(struct pack_summary *summary, struct pack *pack,
                                     const char *name, struct error *err);

#endif
