#include "kernels/cuda/split_step.h"

#include <string.h>

#include "kernels/sample.h"

static int32_t count_pages(const struct step *step, int32_t index)
{
    const struct step_seq *seq = &step_seqs(step)[index];
    return (index + 1 < step->n_seqs ? seq[1].first_page : step->n_pages) - seq->first_page;
}

/* Gives the number of sequences that this one becomes, and raises the counts for it. */
static int32_t count_pieces(struct step *counts, const struct step *step, int32_t index,
                            const struct step *largest)
{
    struct step_seq seq = step_seqs(step)[index];
    int64_t n_seqs = counts->n_seqs + seq.n_tokens - 1;
    int64_t n_pages = counts->n_pages + (int64_t)(seq.n_tokens - 1) * count_pages(step, index);
    if (seq.first_position == 0 || seq.n_tokens < 2 || seq.n_tokens > MAX_PENDING ||
        n_seqs > largest->n_seqs || n_pages > largest->n_pages)
        return 1;
    counts->n_seqs = (int32_t)n_seqs;
    counts->n_pages = (int32_t)n_pages;
    return seq.n_tokens;
}

void split_step(struct step *out, const struct step *step, const struct step *largest)
{
    *out = *step;
    for (int32_t i = 0; i < step->n_seqs; i++)
        count_pieces(out, step, i, largest);
    if (out->n_seqs == step->n_seqs) {
        memcpy(out, step, step_bytes(step));
        return;
    }
    memcpy(step_tokens(out), step_tokens(step),
           (size_t)(step->n_tokens + step->n_outputs) * sizeof(int32_t));
    memcpy(step_window_pages(out), step_window_pages(step),
           (size_t)(step->n_window_pages + step->n_words) * sizeof(int32_t));

    struct step counts = *step;
    struct step_seq *piece = step_seqs(out);
    for (int32_t i = 0, page = 0; i < step->n_seqs; i++) {
        struct step_seq seq = step_seqs(step)[i];
        int32_t n_pieces = count_pieces(&counts, step, i, largest), n_pages = count_pages(step, i);
        /* The pieces share the sequence's window pages, which have only moved. */
        int32_t window_origin = seq.window_origin + out->n_pages - step->n_pages;
        for (int32_t k = 0; k < n_pieces; k++, page += n_pages) {
            *piece++ = (struct step_seq){seq.first_token + k, seq.n_tokens / n_pieces,
                                         seq.first_position + k, page, window_origin};
            memcpy(step_pages(out) + page, step_pages(step) + seq.first_page,
                   (size_t)n_pages * sizeof(int32_t));
        }
    }
}
