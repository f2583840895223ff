/* The "quantization_config" of config.json: how a checkpoint's matrices are stored. */
#ifndef TRELLIS_ARCH_SCHEME_H
#define TRELLIS_ARCH_SCHEME_H

#include <jansson.h>
#include <stdint.h>

#include "base/error.h"

struct checkpoint_scheme {
    bool fp8;       /* matrices may be e4m3, each beside a tensor of scales */
    char unused[3]; /* struct model_config may have no hidden padding */
    /* What one scale covers; both are 0 when it covers a whole matrix or a whole row. */
    int32_t block_rows, block_columns;
};

/* Reads a whole config. Refuses by name every scheme other than fp8. */
MUST_CHECK bool checkpoint_scheme_parse(struct checkpoint_scheme *scheme, const json_t *config,
                                        struct error *err);

#endif
