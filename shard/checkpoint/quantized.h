/* Copies the rows of a quantised matrix from its tensors (shard/checkpoint/layouts.h) into tiles,
 * with no value changed. Whatever is out of range is an error that names its file and tensor. */
#ifndef TRELLIS_SHARD_CHECKPOINT_QUANTIZED_H
#define TRELLIS_SHARD_CHECKPOINT_QUANTIZED_H

#include "base/tile.h"
#include "shard/checkpoint/layouts.h"

struct weight_reader {
    struct placed_reader parts[N_PARTS]; /* each may lie in another file */
    struct room line, tiles;

    const struct placed_weight *sorted; /* the matrix whose columns `order` sorts by group */
    struct room order;
};

struct weight_reader weight_reader_open(const struct model_files *files);
void weight_reader_close(struct weight_reader *reader);

/* Gives the matrix's columns sorted by group, which live until the next call. */
MUST_CHECK bool quantized_read_order(const int32_t **out, struct weight_reader *reader,
                                     const struct placed_weight *weight, struct error *err);

/* Fills whole tiles. Their format has the stored code and factor, and may scale more finely than
 * the stored one. If it has a column order, that is the order of `leader`. */
MUST_CHECK bool quantized_read_tiles(struct tile_run out, struct weight_reader *reader,
                                     const struct placed_weight *weight,
                                     const struct placed_weight *leader, struct range rows,
                                     struct error *err);

/* Writes [rows][columns] of the weights themselves, rounded from f32 to f32, f16 or bf16. */
MUST_CHECK bool quantized_read_values(void *out, enum dtype type, struct weight_reader *reader,
                                      const struct placed_weight *weight, struct range rows,
                                      struct error *err);

#endif
