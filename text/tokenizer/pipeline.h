/* The inside of a tokenizer, for text/ alone. The parts are in the order that text meets them. */
#ifndef TRELLIS_TEXT_TOKENIZER_PIPELINE_H
#define TRELLIS_TEXT_TOKENIZER_PIPELINE_H

#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/decoder.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/post_processor.h"
#include "text/tokenizer/pre_tokenizer.h"

#define SPACE_MARK "\xE2\x96\x81" /* U+2581 */

struct tokenizer {
    struct added_tokens added;
    struct normalizer normalizer;
    enum { PREFIX_NONE, PREFIX_TEXT, PREFIX_EVERY_STRETCH } prefix; /* SentencePiece's mark */
    struct buffer prefixed;
    struct pre_tokenizer *pre_tokenizer;
    struct bpe model;
    struct post_processor post;
    struct decoder decoder;
    int32_t eos_id;
    char *path; /* for messages */
};

/* Reads the sections of a tokenizer.json. Close the tokenizer even when this fails. */
MUST_CHECK bool pipeline_read(struct tokenizer *t, const json_t *file, struct error *err);

#endif
