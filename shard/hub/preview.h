/* Judges a quantised checkpoint by the headers of its files, before their weights are downloaded.
 * Its config cannot say which tensors hold its scales, or in which shapes. */
#ifndef TRELLIS_SHARD_HUB_PREVIEW_H
#define TRELLIS_SHARD_HUB_PREVIEW_H

#include "shard/checkpoint/files.h"
#include "shard/hub/snapshot.h"

/* Fails only if the headers show that the model would be refused. Where they cannot be had, the
 * download that follows reports the fault, and the model is judged when it is opened. */
MUST_CHECK bool hub_preview_check(const struct hub_snapshot *snapshot,
                                  const struct checkpoint_files *listing, struct error *err);

#endif
