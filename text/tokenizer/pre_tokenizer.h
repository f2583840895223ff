/* The "pre_tokenizer" section: cuts text into the pieces that merging stays inside.
 *
 * Each step of the file becomes a few stages, which either rewrite a piece or cut it. A piece goes
 * through all the later stages before the next is cut, so no list of pieces is ever held. */
#ifndef TRELLIS_TEXT_TOKENIZER_PRE_TOKENIZER_H
#define TRELLIS_TEXT_TOKENIZER_PRE_TOKENIZER_H

#include "text/tokenizer/steps.h"

struct pre_tokenizer;

/* A flag of our own for Metaspace, when it stands in for a Prepend step: the mark goes on even
 * before a space. */
#define KEEPS_LEADING_SPACE "keeps_leading_space"

/* Takes a piece, which is never empty and lasts for the call. */
struct piece_sink {
    bool (*take)(void *context, struct span piece, struct error *err);
    void *context;
};

MUST_CHECK bool pre_tokenizer_open(struct pre_tokenizer **out, const json_t *file,
                                   struct error *err);
void pre_tokenizer_close(struct pre_tokenizer *pre_tokenizer);

/* Whether pieces come out in the byte-level alphabet. */
bool pre_tokenizer_spells_bytes(const struct pre_tokenizer *pre_tokenizer);

/* `opens_text` says that nothing, not even an added token, comes before this stretch. */
MUST_CHECK bool pre_tokenizer_run(struct pre_tokenizer *pre_tokenizer, struct span stretch,
                                  bool opens_text, struct piece_sink sink, struct error *err);

#endif
