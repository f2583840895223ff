/* Writing and verifying the packs of a DiT. */
#ifndef TRELLIS_DIT_SOURCE_PACK_H
#define TRELLIS_DIT_SOURCE_PACK_H

#include "dit/source/source.h"
#include "shard/pack/writer.h"

/* Writes a pack that gives the same tiles as the source, which must not need a byte layout. */
MUST_CHECK bool dit_pack_write(struct pack_summary *summary, const char *folder,
                               struct dit_source *source, int64_t shard_bytes, bool overwrite,
                               struct error *err);

/* Checks every digest, range and shape of either kind of pack, trusting no stamp. Then `layout` is
 * a trellis-webgpu-pack's given or detected byte layout, or else "". Being undecided is only a
 * warning here, because the pack is whole all the same. */
MUST_CHECK bool dit_pack_verify(struct pack_summary *summary, char layout[DIT_LAYOUT_NAME_BYTES],
                                const char *path, struct dit_options options, struct error *err);

#endif
