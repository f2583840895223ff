/* Chooses the format in memory of each of a checkpoint's matrices. */
#ifndef TRELLIS_SHARD_CHECKPOINT_FORMATS_H
#define TRELLIS_SHARD_CHECKPOINT_FORMATS_H

#include "shard/checkpoint/index.h"
#include "shard/weights.h"

/* One for each product, by its first role. A quantised matrix keeps its codes unless `converts`. */
struct layer_formats {
    struct product_format {
        struct weight_format format;
        bool converts;
    } products[N_ROLES];
};

/* Fills `layers`, which are zeroed and numbered by layer + 1, and sets the weights' matrix_type and
 * half_type. Logs whatever is rounded. */
MUST_CHECK bool checkpoint_choose_formats(struct layer_formats *layers, struct weights *weights,
                                          const struct checkpoint_index *index,
                                          enum dtype quantization, struct error *err);

/* Makes a product, which starts zeroed, hold a matrix of the format `own` too. False if no format
 * can. `widened` is what its matrices become if they are converted. */
bool product_format_join(struct product_format *product, struct product_format own,
                         struct product_format widened);

#endif
