/* What sequences hold of the cache, and what they find there.
 *
 * A model's layers form groups by the kind of state that they keep (kv/format.h), and each group
 * has a pool. The functions here act on all the groups at once, so the scheduler knows of none:
 * there is room only if every pool has it, and a prefix only if every group can go on from it. */
#ifndef TRELLIS_ENGINE_PAGING_H
#define TRELLIS_ENGINE_PAGING_H

#include "engine/sequence.h"

/* The scores that the holder who filled a page makes of its 16 positions' logits. */
struct page_scoring {
    bool exists;
    int32_t n_top, next_token; /* the last of them scores this token, which lies past the page */
};

/* Counts of pages. The windowed layers' have two parts: those that sequences need to go on at all,
 * and those with which their chunks of prompts can be longer than a page. */
struct page_counts {
    int64_t n_full, n_window, n_chunk;
};

struct paging {
    struct page_pool full;
    struct window_pool window;
    struct page_scoring *scorings; /* by full page; NULL if prefixes are not cached */
    int32_t n_step_pages;          /* that a step's tokens fill */
    struct page_counts promised;   /* to running sequences, and not yet taken */
    int64_t n_reused;              /* positions so far */
    int32_t *found[N_STATE_KINDS]; /* scratch: the listed pages that match a sequence's, by index */
};

/* It must not move once it is open. */
void paging_open(struct paging *p, const struct limits *limits);
void paging_close(struct paging *p);

/* Takes in a sequence that has its first n_scheduled positions in pages that it still holds. */
void paging_add(struct paging *p, struct sequence *seq);

/* Before each step, the promises are made anew: to each running sequence, the pages for all of its
 * tokens and one more. */
void paging_forget_promises(struct paging *p);
void paging_promise(struct paging *p, const struct sequence *seq);

/* If there is room beside those promises for what a waiting sequence does not share of its tokens,
 * promises it that, and lets it take hold of what it shares. `is_alone` says that none runs. */
bool paging_admit(struct paging *p, struct sequence *seq, bool is_alone);

/* Skips the positions that the cache has already. */
void paging_reuse(struct paging *p, struct sequence *seq);

/* How many more times a sequence could grow by a page before a pool is empty. */
int32_t paging_count_free(const struct paging *p);

/* False if the next page would only make a chunk longer, and there is none to spare for that. */
bool paging_may_grow(const struct paging *p, const struct sequence *seq);
void paging_grow(struct paging *p, struct sequence *seq);

/* Lists the pages that are full of the sequence's own tokens. */
void paging_list(struct paging *p, struct sequence *seq);

/* No step, whether in flight or still to come, feeds the sequence before this position. */
void paging_advance(struct paging *p, struct sequence *seq, int32_t position);

void paging_release(struct paging *p, struct sequence *seq);

/* Writes a sequence's pages into a step whose header is final but for n_window_pages, which this
 * raises. `part` is complete but for its window_origin. `window` is that of the limits. */
void paging_fill_step(struct step *step, struct step_seq *part, const struct sequence *seq,
                      int32_t window);

#endif
