/* A model's tokens as a grammar sees them. A table is one flat block, so that it can travel to
 * another rank or process: a uint32 count, each token's size as a uint32, and then their bytes. */
#ifndef TRELLIS_TEXT_GRAMMAR_TOKEN_TABLE_H
#define TRELLIS_TEXT_GRAMMAR_TOKEN_TABLE_H

#include "text/tokenizer/tokenizer.h"

/* The table has one token more than the model's vocabulary, which stands for the end of the text.
 * Special tokens and `markers`, which may be NULL, match no text: a grammar must name them. */
void token_table_make(struct buffer *table, const struct tokenizer *tokenizer, int32_t vocab_size,
                      const struct id_list *markers);

/* A copy in which only single bytes and named tokens are left, and which is quick to index. */
void token_table_thin(struct buffer *thin, const struct buffer *table);

static inline uint32_t token_table_count(const struct buffer *table)
{
    return *(const uint32_t *)table->data;
}

static inline uint32_t *token_table_sizes(const struct buffer *table)
{
    return (uint32_t *)table->data + 1;
}

static inline const char *token_table_bytes(const struct buffer *table)
{
    return (const char *)(token_table_sizes(table) + token_table_count(table));
}

#endif
