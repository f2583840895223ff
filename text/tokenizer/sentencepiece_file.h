/* A SentencePiece tokenizer.model: a protocol buffer that lists scored pieces and some settings. */
#ifndef TRELLIS_TEXT_TOKENIZER_SENTENCEPIECE_FILE_H
#define TRELLIS_TEXT_TOKENIZER_SENTENCEPIECE_FILE_H

#include "text/tokenizer/span.h"

/* The largest real files take 5 MB, and their longest pieces about 100 bytes. */
enum { MAX_SENTENCEPIECE_BYTES = 64 << 20, MAX_PIECE_BYTES = 512 };

/* The kinds of piece, as the file numbers them. */
enum piece_kind {
    PIECE_NORMAL = 1,
    PIECE_UNKNOWN,
    PIECE_CONTROL,
    PIECE_USER,
    PIECE_UNUSED,
    PIECE_BYTE,
};

struct piece {
    struct span text; /* valid UTF-8, not empty, with no NUL */
    float score;      /* finite */
    enum piece_kind kind;
};

/* Its spans point into the bytes that it was read from. */
struct sentencepiece_file {
    struct piece *pieces; /* by id */
    int32_t n_pieces;
    bool byte_fallback, add_dummy_prefix;
    struct span bos_piece, eos_piece;
};

/* Refuses by name all but BPE with no normalisation. The caller adds the file to an error, and
 * frees `pieces` even then. */
MUST_CHECK bool sentencepiece_file_read(struct sentencepiece_file *file, struct span bytes,
                                        struct error *err);

#endif
