/* A SentencePiece model as our pipeline. Plain text gets the ids that the sentencepiece library
 * gives it. Control pieces and the config's tokens are cut out first, as transformers does. */
#ifndef TRELLIS_TEXT_TOKENIZER_SENTENCEPIECE_H
#define TRELLIS_TEXT_TOKENIZER_SENTENCEPIECE_H

#include "text/tokenizer/config.h"
#include "text/tokenizer/pipeline.h"

/* Fills a tokenizer that has only its path. */
MUST_CHECK bool sentencepiece_read(struct tokenizer *tokenizer, struct span bytes,
                                   const struct tokenizer_config *config, struct error *err);

#endif
