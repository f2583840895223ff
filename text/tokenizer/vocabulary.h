/* A model's tokens, found by id or by spelling. Ids may have gaps. */
#ifndef TRELLIS_TEXT_TOKENIZER_VOCABULARY_H
#define TRELLIS_TEXT_TOKENIZER_VOCABULARY_H

#include "base/json.h"
#include "text/tokenizer/span.h"

/* Sixteen times the largest vocabulary in use. Tables are indexed by id, so it bounds them. */
enum { MAX_TOKEN_ID = (1 << 22) - 1 };

struct vocabulary {
    int32_t size; /* one more than the largest id */
    int32_t n_tokens;
    struct span *spellings; /* [size], into `bytes`; data is NULL in a gap */
    char *bytes;
    struct vocabulary_slot *slots; /* [slot_mask + 1], a hash table */
    uint32_t slot_mask;
};

/* Reads the "vocab" member of a model. Close the vocabulary even when this fails. */
MUST_CHECK bool vocabulary_read(struct vocabulary *vocabulary, const json_t *model,
                                struct error *err);
void vocabulary_close(struct vocabulary *vocabulary);

/* The id of the token with this spelling, or -1. */
int32_t vocabulary_find(const struct vocabulary *vocabulary, struct span spelling);

static inline bool vocabulary_has(const struct vocabulary *vocabulary, int32_t id)
{
    return id >= 0 && id < vocabulary->size && vocabulary->spellings[id].data;
}

#endif
