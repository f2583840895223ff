/* From a model's files to its tokenizer. */
#ifndef TRELLIS_LAUNCHER_ARGS_TOKENIZER_ARG_H
#define TRELLIS_LAUNCHER_ARGS_TOKENIZER_ARG_H

#include "base/error.h"
#include "shard/source.h"
#include "text/tokenizer/tokenizer.h"

/* A model without a tokenizer leaves *out NULL, or is an error if one is `needed`. */
MUST_CHECK bool model_open_tokenizer(struct tokenizer **out, struct source *source, bool needed,
                                     struct error *err);

#endif
