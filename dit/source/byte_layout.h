/* The orders in which a trellis-webgpu-pack may hold an int8 matrix
 * (docs/reference/dit-weights.md), and the way from each to tiles. */
#ifndef TRELLIS_DIT_SOURCE_BYTE_LAYOUT_H
#define TRELLIS_DIT_SOURCE_BYTE_LAYOUT_H

#include <stdint.h>

#include "base/error.h"
#include "shard/pack/whole.h"
#include "shard/quant/tiling.h"

enum { N_DATA_ORDERS = 11, N_SCALE_ORDERS = 3, DIT_LAYOUT_NAME_BYTES = 32 };

struct byte_layout {
    int32_t data_order, scale_order;
    bool is_offset; /* a byte holds q + 128, rather than q in two's complement */
};

const char *data_order_name(int32_t order);
const char *scale_order_name(int32_t order);

/* A byte layout's name, such as "B-S2-signed". */
struct layout_name {
    char text[DIT_LAYOUT_NAME_BYTES];
};
struct layout_name byte_layout_name(struct byte_layout layout);
MUST_CHECK bool byte_layout_parse(struct byte_layout *layout, const char *name, struct error *err);

/* Where a run of a matrix's tiles lies in its blobs. Put end to end, the pieces are a matrix of
 * just those tiles, in the same layout. */
struct blob_pieces byte_layout_data(struct byte_layout layout, const struct pack_tensor *matrix,
                                    struct range tiles);
struct blob_pieces byte_layout_scales(struct byte_layout layout, const struct pack_tensor *matrix,
                                      struct range tiles);

/* Fill out.data and out.scales from a stored matrix of `n_tiles` tiles, with padding as it is. */
void byte_layout_decode_data(struct tile_run out, struct byte_layout layout, const uint8_t *stored,
                             int32_t n_tiles);
void byte_layout_decode_scales(struct tile_run out, struct byte_layout layout,
                               const uint16_t *stored, int32_t n_tiles);

#endif
