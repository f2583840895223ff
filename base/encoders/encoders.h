/* The encoders of base/weight_format.h, as docs/reference/pack-format.md defines them.
 *
 * They are on the start-up path. Their inner loops have fixed lengths and no branches, so that the
 * compiler vectorises them with no more than SSE2. */
#ifndef TRELLIS_BASE_ENCODERS_ENCODERS_H
#define TRELLIS_BASE_ENCODERS_ENCODERS_H

#include "base/tile.h"

/* One group of a tile, before it is encoded. */
struct group_rows {
    enum dtype type;             /* f32, f16 or bf16 */
    const void *rows[TILE_ROWS]; /* of GROUP_COLUMNS finite values each */
    float largest[TILE_ROWS];    /* each row's largest magnitude */
};

/* An encoder writes the codes row after row, and the scales as a tile holds them. It gives the
 * first row that is too large for its format, or -1. */
int32_t encode_f16(void *codes, void *scales, const struct group_rows *in);
int32_t encode_bf16(void *codes, void *scales, const struct group_rows *in);
int32_t encode_int8(void *codes, void *scales, const struct group_rows *in);
int32_t encode_int4(void *codes, void *scales, const struct group_rows *in);

#endif
