#include "engine/ngrams.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/random.h"
#include "base/range.h"

enum {
    SHORTEST_MATCH = 2,
    LONGEST_MATCH = 1 << N_MATCH_CLASSES,
    MOST_CANDIDATES = 16,
    FEWEST_BUCKETS = 256
};

/* Before a sequence has a record of its own, a guess after a match of n tokens is taken to hold
 * with a chance of n / (n + PRIOR_LENGTH). That counts for as much as PRIOR_TRIALS guesses. */
static const double PRIOR_LENGTH = 4, PRIOR_TRIALS = 4;
static const float FADING = 0.97F;

static int32_t class_of(int32_t length)
{
    int32_t match_class = 0;
    while (match_class < N_MATCH_CLASSES - 1 && length >= 4 << match_class)
        match_class++;
    return match_class;
}

static int32_t *bucket_of(const struct ngrams *g, const int32_t *ids, int32_t position)
{
    uint64_t pair = (uint64_t)ids[position - 2] << 32 | (uint32_t)ids[position - 1];
    return &g->latest[random_mix(pair) & (uint64_t)(g->n_buckets - 1)];
}

/* Chains every position that holds a token. */
static void index_tokens(struct ngrams *g, const struct id_list *tokens)
{
    if (tokens->n > g->n_buckets) {
        while (g->n_buckets < tokens->n)
            g->n_buckets = max_i32(2 * g->n_buckets, FEWEST_BUCKETS);
        free(g->latest);
        g->latest = memory_zeroed((size_t)g->n_buckets, sizeof *g->latest);
        g->earlier.n = 0;
    }
    for (int32_t position = g->earlier.n; position < tokens->n; position++) {
        int32_t unused = 0,
                *latest = position < SHORTEST_MATCH ? &unused : bucket_of(g, tokens->ids, position);
        id_list_push(&g->earlier, *latest);
        *latest = position;
    }
}

/* A match that still holds is given up only for a longer one. */
static void search(struct ngrams *g, const struct id_list *tokens)
{
    const int32_t *ids = tokens->ids;
    int32_t n = tokens->n, source = n < SHORTEST_MATCH ? 0 : *bucket_of(g, ids, n);
    for (int32_t i = 0; i < MOST_CANDIDATES && source > 0 && g->length < LONGEST_MATCH; i++) {
        int32_t length = 0, most = min_i32(source, LONGEST_MATCH);
        while (length < most && ids[source - 1 - length] == ids[n - 1 - length])
            length++;
        if (length >= SHORTEST_MATCH && length > g->length) {
            g->source = source;
            g->length = length;
        }
        source = g->earlier.ids[source];
    }
}

/* Every new token shows whether the guess at it was right, even if that was never drafted. */
void ngrams_update(struct ngrams *g, const struct id_list *tokens)
{
    if (g->earlier.n == tokens->n)
        return;
    for (int32_t position = g->earlier.n; position < tokens->n && g->length > 0; position++) {
        int32_t match_class = class_of(g->length);
        bool holds = tokens->ids[g->source++] == tokens->ids[position];
        g->n_tried[match_class] = FADING * g->n_tried[match_class] + 1;
        g->n_held[match_class] = FADING * g->n_held[match_class] + (float)holds;
        g->length = holds ? min_i32(g->length + 1, LONGEST_MATCH) : 0;
    }
    index_tokens(g, tokens);
    search(g, tokens);
}

double ngrams_chance(const struct ngrams *g, int32_t index)
{
    if (g->length == 0)
        return 0;
    int32_t length = g->length + index, match_class = class_of(length);
    return (g->n_held[match_class] + PRIOR_TRIALS * length / (length + PRIOR_LENGTH)) /
           (g->n_tried[match_class] + PRIOR_TRIALS);
}

/* A match that runs into the end of the sequence goes on with its own guesses. */
void ngrams_guess(int32_t *out, int32_t n, const struct ngrams *g, const struct id_list *tokens)
{
    for (int32_t i = 0, from = g->source; i < n; i++, from++)
        out[i] = from < tokens->n ? tokens->ids[from] : out[from - tokens->n];
}

void ngrams_close(struct ngrams *g)
{
    free(g->latest);
    id_list_close(&g->earlier);
    *g = (struct ngrams){0};
}
