/* Quantises one group of a tile to int4, as docs/reference/pack-format.md defines it. */
#ifndef TRELLIS_SHARD_QUANT_INT4_H
#define TRELLIS_SHARD_QUANT_INT4_H

#include <stdint.h>

#include "base/tile.h"

struct int4_input {
    float weights[TILE_ROWS][GROUP_COLUMNS]; /* finite */
    float largest[TILE_ROWS];                /* each row's largest magnitude */
};

/* Writes each row's 8 words and its f16 scale. A scale that overflows is infinite. */
void int4_quantise(uint8_t codes[TILE_ROWS][GROUP_COLUMNS / 2], uint16_t scales[TILE_ROWS],
                   const struct int4_input *in);

#endif
