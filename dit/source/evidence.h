/* What the bytes of one int8 matrix say about their layout. docs/reference/dit-weights.md has the
 * method. */
#ifndef TRELLIS_DIT_SOURCE_EVIDENCE_H
#define TRELLIS_DIT_SOURCE_EVIDENCE_H

#include <stdint.h>

#include "dit/source/byte_layout.h"

struct stored_matrix {
    const uint8_t *data; /* padded, as are the scales */
    const uint16_t *scales;
    int32_t n_rows, n_columns;
};

struct evidence {
    double mean_size;                      /* of the bytes, read as signed */
    double full_groups[N_DATA_ORDERS];     /* the share of groups that reach 127 */
    double column_contrast[N_DATA_ORDERS]; /* 0 for an order with too few full groups */
    double correlation[N_SCALE_ORDERS];    /* of log scale with log rms(q), in the best order */
    double weight_rms;                     /* in the best layout */

    struct byte_layout best;
    uint32_t data_orders, scale_orders; /* a bit for each that remains possible */
};

struct evidence evidence_gather(struct stored_matrix matrix);

#endif
