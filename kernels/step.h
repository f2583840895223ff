/* One step of work: some tokens from each of some sequences.
 *
 * A step is one flat block of int32, so that it travels to other ranks, and to a device, as it is:
 * this header, then seqs[n_seqs], tokens[n_tokens], outputs[n_outputs], pages[n_pages],
 * window_pages[n_window_pages] and words[n_words]. */
#ifndef TRELLIS_KERNELS_STEP_H
#define TRELLIS_KERNELS_STEP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/inline.h"

struct step {
    int32_t n_seqs, n_tokens, n_outputs, n_pages, n_words, n_window_pages;
};

/* Sequences lie in the same order in `tokens` and in `pages`, and share no entry of either.
 * Position p lives in page pages[first_page + p / PAGE_TOKENS].
 *
 * In a windowed stream it lives in pages[window_origin + p / PAGE_TOKENS], an entry that lies in
 * window_pages. A sequence lists there only the pages that its queries see, so an entry before
 * those belongs to something else, and a kernel must not read it. */
struct step_seq {
    int32_t first_token, n_tokens;
    int32_t first_position, first_page;
    int32_t window_origin;
};

SHARED_INLINE struct step_seq *step_seqs(const struct step *step)
{
    return (struct step_seq *)(step + 1);
}

SHARED_INLINE int32_t *step_tokens(const struct step *step)
{
    return (int32_t *)(step_seqs(step) + step->n_seqs);
}

/* The indices, ascending, of the tokens whose logits are wanted. */
SHARED_INLINE int32_t *step_outputs(const struct step *step)
{
    return step_tokens(step) + step->n_tokens;
}

SHARED_INLINE int32_t *step_pages(const struct step *step)
{
    return step_outputs(step) + step->n_outputs;
}

SHARED_INLINE int32_t *step_window_pages(const struct step *step)
{
    return step_pages(step) + step->n_pages;
}

/* A sequence's pages in one kind of stream, by position / PAGE_TOKENS. */
SHARED_INLINE int32_t *step_page_table(const struct step *step, const struct step_seq *seq,
                                       bool is_windowed)
{
    return step_pages(step) + (is_windowed ? seq->window_origin : seq->first_page);
}

/* What the sampler is told, as kernels/sample.h lays it out. */
SHARED_INLINE int32_t *step_words(const struct step *step)
{
    return step_window_pages(step) + step->n_window_pages;
}

/* A placeholder stands for the token that the sampler's last run chose in this row. With it, a step
 * can start before the host knows that token. */
SHARED_INLINE int32_t token_placeholder(int32_t row)
{
    return -1 - row;
}

/* `chosen` holds the sampler's ids. Where it found no token, token 0 stands in. */
SHARED_INLINE int32_t token_resolve(int32_t token, const int32_t *chosen)
{
    if (token >= 0)
        return token;
    return chosen[-1 - token] < 0 ? 0 : chosen[-1 - token];
}

/* Whether each sequence has one token. A step with none, which only lists outputs, counts too. */
SHARED_INLINE bool step_decodes(const struct step *step)
{
    return step->n_tokens == step->n_seqs;
}

SHARED_INLINE size_t step_bytes(const struct step *step)
{
    return sizeof *step + (size_t)step->n_seqs * sizeof(struct step_seq) +
           ((size_t)step->n_tokens + (size_t)step->n_outputs + (size_t)step->n_pages +
            (size_t)step->n_window_pages + (size_t)step->n_words) *
               sizeof(int32_t);
}

#endif
