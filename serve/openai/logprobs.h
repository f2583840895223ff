/* Private to serve/: the scores of a choice's tokens, and their two forms in a reply. */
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
    struct range positions;       /* that it may come to hold */
    int32_t n_top;

    double *logprobs; /* [row][1 + n_top]: the token's own, then those of the likeliest */
    int32_t *top_ids; /* [row][n_top] */
};

/* Position 0 never has scores. */
void logprob_table_set(struct logprob_table *t, int32_t position, const struct scores *scores);
void logprob_table_close(struct logprob_table *t);

/* Each appends the `logprobs` object of some positions. `offsets` has one for each. */
void logprobs_write_chat(struct buffer *out, const struct logprob_table *t, struct range positions);
void logprobs_write_completion(struct buffer *out, const struct logprob_table *t,
                               struct range positions, const int32_t *offsets);

#endif
