/* The inside of a tokenizer, for text/ alone. The parts are in the order that text meets them. */
#ifndef TRELLIS_TEXT_PIPELINE_H
#define TRELLIS_TEXT_PIPELINE_H

#include "text/added_tokens.h"
#include "text/bpe.h"
#include "text/decoder.h"
#include "text/normalizer.h"
#include "text/post_processor.h"
#include "text/pre_tokenizer.h"

struct tokenizer {
    struct added_tokens added;
    struct normalizer normalizer;
    struct pre_tokenizer *pre_tokenizer;
    struct bpe model;
    struct post_processor post;
    struct decoder decoder;
    int32_t eos_id;
    char *path; /* for messages */
};

#endif
