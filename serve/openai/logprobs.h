/* Private to serve/openai/: the scores of a choice's tokens, and their two forms in a reply. */
#ifndef TRELLIS_SERVE_OPENAI_LOGPROBS_H
#define TRELLIS_SERVE_OPENAI_LOGPROBS_H

#include "base/range.h"
#include "engine/sampler.h"
#include "text/tokenizer/tokenizer.h"

/* The caller fills in the fields above `logprobs`, and zeroes the rest. A row is a position less
 * positions.begin. The table is smaller than its JSON, whatever n_top is. */
struct logprob_table {
    const struct tokenizer *tokenizer;
    const struct id_list *tokens; /* by position */
    struct range positions;       /* that the table may come to hold */
    int32_t n_top;

    double *logprobs; /* [row][1 + n_top]: the token's own, then those of the likeliest */
    int32_t *top_ids; /* [row][n_top] */
};

/* Stores the scores of the token at a position. Position 0 never has any. */
void logprob_table_set(struct logprob_table *t, int32_t position, const struct scores *scores);
void logprob_table_close(struct logprob_table *t);

/* These append the `logprobs` object for some positions, in the form of a chat or of a completion.
 * `offsets` has each position's place in the text. */
void logprobs_write_chat(struct buffer *out, const struct logprob_table *t, struct range positions);
void logprobs_write_completion(struct buffer *out, const struct logprob_table *t,
                               struct range positions, const int32_t *offsets);

#endif
