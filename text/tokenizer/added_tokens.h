/* The "added_tokens" section: tokens that are cut out of the text whole, before any merging. */
#ifndef TRELLIS_TEXT_TOKENIZER_ADDED_TOKENS_H
#define TRELLIS_TEXT_TOKENIZER_ADDED_TOKENS_H

#include "base/arena.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/vocabulary.h"

struct added_token {
    int32_t id;
    struct span content;  /* as in the file */
    struct span spelling; /* what is looked for and decoded: the content, normalised if asked */
    bool special, lstrip, rstrip, single_word, normalized;
};

/* Some tokens are looked for in the raw text, and the rest in what is left once normalised. */
enum added_pass { ADDED_RAW, ADDED_NORMALIZED, N_ADDED_PASSES };

struct added_tokens {
    struct added_token *tokens;
    int32_t n_tokens;
    int32_t size;         /* one more than the largest id, the vocabulary's included */
    int32_t n_renumbered; /* tokens whose id is not the one in the file */
    struct trie_node *roots[N_ADDED_PASSES][256]; /* by first byte */
    struct arena arena;
};

/* As in the tokenizers library, a token has its id in the vocabulary, or else the next one after
 * it, whatever the file says. Close the tokens even when this fails. */
MUST_CHECK bool added_tokens_read(struct added_tokens *added, const json_t *file,
                                  const struct vocabulary *vocabulary,
                                  struct normalizer *normalizer, struct error *err);
void added_tokens_close(struct added_tokens *added);

/* The id of the token with this content, or -1. */
int32_t added_tokens_find(const struct added_tokens *added, struct span content);

/* A text as stretches, each followed by a token. Start with only `text` and `pass` set. */
struct added_scan {
    struct span text;
    enum added_pass pass;
    struct span stretch; /* may be empty */
    int32_t id;          /* the token after the stretch; -1 at the end of the text */
    size_t at;           /* where the search goes on */
    size_t done;         /* where the next stretch begins */
    size_t blank_end;    /* where the latest run of stripped white space ends */
};

/* Moves to the leftmost token, the longest of those that start there. */
void added_tokens_next(struct added_scan *scan, const struct added_tokens *added);

#endif
