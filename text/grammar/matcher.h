/* Follows a text through a grammar, token by token, and tells which tokens may come next.
 *
 * A matcher limits its work by counts, and what it has worked out before costs it nothing. So
 * whether it fails depends on all the calls that it has had, and a failure is for good. */
#ifndef TRELLIS_TEXT_GRAMMAR_MATCHER_H
#define TRELLIS_TEXT_GRAMMAR_MATCHER_H

#include "base/buffer.h"

struct matcher;

struct token_index {
    struct llg_tokenizer *tokenizer; /* NULL until it is open */
    int32_t vocab_size;
};

/* Loads the library, and indexes a token table, which takes some tenths of a second. Threads may
 * share the index. */
MUST_CHECK bool token_index_open(struct token_index *index, const struct buffer *table,
                                 struct error *err);
void token_index_close(struct token_index *index);

/* Compiles the text that grammar_write() gives. The library may take any time over a grammar, or
 * overflow its stack, so one from a user must first pass text/grammar/trial.h. */
MUST_CHECK bool matcher_open(struct matcher **out, const struct token_index *index,
                             const char *grammar, struct error *err);

/* Makes the first mask, whose work is the greatest, and is then done for every copy. */
MUST_CHECK bool matcher_warm(struct matcher *m, const struct token_index *index, struct error *err);
struct matcher *matcher_copy(const struct matcher *m);
void matcher_close(struct matcher *m);

static inline int32_t matcher_mask_words(int32_t vocab_size)
{
    return vocab_size / 32 + 1;
}

/* Sets the bit of each token that may come next, and clears the others. */
MUST_CHECK bool matcher_mask(uint32_t *mask, struct matcher *m, int32_t vocab_size,
                             struct error *err);
MUST_CHECK bool matcher_push(struct matcher *m, int32_t id, struct error *err);

/* Takes back the last n tokens. */
void matcher_pop(struct matcher *m, int32_t n);

/* How many of these tokens may come next, in this order. */
int32_t matcher_count_allowed(struct matcher *m, const int32_t *ids, int32_t n);

/* Whether the text so far is in the grammar's language, and whether nothing can follow it. */
bool matcher_accepts(struct matcher *m);
bool matcher_is_complete(struct matcher *m);

#endif
