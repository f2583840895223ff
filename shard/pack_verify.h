/* Checks a pack from end to end. */
#ifndef TRELLIS_SHARD_PACK_VERIFY_H
#define TRELLIS_SHARD_PACK_VERIFY_H

#include "base/error.h"
#include "shard/pack_write.h"

/* Checks every digest and range, and that the config's tensors are all there, trusting no stamp.
 * `path` is the pack's folder or manifest. Success leaves a stamp that serves every layout. */
MUST_CHECK bool pack_verify(struct pack_summary *summary, const char *path, struct error *err);

#endif
