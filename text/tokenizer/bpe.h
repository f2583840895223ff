/* The BPE model: turns one piece of text into a token per character, and has them merged. */
#ifndef TRELLIS_TEXT_TOKENIZER_BPE_H
#define TRELLIS_TEXT_TOKENIZER_BPE_H

#include "text/tokenizer/byte_level.h"
#include "text/tokenizer/merges.h"

/* merger.c. Working space that is kept between calls. A zeroed one is ready. */
struct merger {
    struct symbol *symbols; /* [capacity], a linked list */
    uint64_t *heap;         /* [2 * capacity], each priority << 32 | position */
    size_t capacity, n_queued;
};

/* Merges in place, and returns the new count. */
int32_t merger_run(struct merger *merger, const struct merges *merges, int32_t *ids, int32_t n);
void merger_close(struct merger *merger);

struct bpe {
    struct vocabulary vocabulary;
    struct merges merges;
    struct merger merger;
    int32_t character_ids[BYTE_LEVEL_END]; /* by code point, or -1 */
    int32_t byte_ids[256];                 /* of <0xNN>; -1 if absent, or without byte_fallback */
    int32_t unk_id;                        /* or -1 */
    bool is_byte_level;                    /* a character stands for a byte; for messages */
    bool fuse_unk, ignore_merges;
    bool *stays_whole; /* [vocabulary.size]: this spelling has been seen to merge into its own id */
};

/* Reads the "model" section. Close the model even when this fails. */
MUST_CHECK bool bpe_read(struct bpe *bpe, const json_t *file, struct error *err);
void bpe_close(struct bpe *bpe);

/* Appends the ids of a piece of valid UTF-8. */
MUST_CHECK bool bpe_encode(struct id_list *ids, struct bpe *bpe, struct span piece,
                           struct error *err);

#endif
