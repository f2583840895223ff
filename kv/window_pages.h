/* The pages of the layers that have a sliding window. They come from a pool of their own, and a
 * sequence gives each back once no query of its own can see it any more.
 *
 * A full page is listed under the prefix that ends with it, which the other layers' pool numbers
 * (kv/pages.h). A later sequence can start at a position only if it finds the whole window before
 * it. So the windows at which one is likely to start outlast the pages in between: those before the
 * end of a prompt, before the end of a sequence, and before a point where two prompts part. */
#ifndef TRELLIS_KV_WINDOW_PAGES_H
#define TRELLIS_KV_WINDOW_PAGES_H

#include "base/buffer.h"
#include "kv/pages.h"

struct window_pool {
    int32_t window; /* in positions, or 0 if no layer gives pages back */
    struct page_pool pool;
};

/* One sequence's. An index counts pages from the start of the sequence. */
struct window_pages {
    struct id_list pages; /* by index; only those from `first` on are held */
    int32_t first;
    int32_t first_own;          /* those before may stay in use when it lets go of them */
    int32_t prompt_end, branch; /* indices at which later sequences are likely to start */
    struct range pinned;        /* held a second time, for window_pages_restart() */
};

/* The index of the first page that a query at this position sees. */
static inline int32_t window_first_page(int32_t window, int32_t position)
{
    return max_i32(position + 1 - window, 0) / PAGE_TOKENS;
}

/* The most pages that one query sees, which is also the most that a sequence holds between steps,
 * unless it has taken pages for guesses. */
static inline int32_t window_span(int32_t window)
{
    return pages_for(window - 1) + 1;
}

/* How many more pages a sequence may need at once, however far it goes on, a token at a time. */
int32_t window_pages_owed(const struct window_pool *p, const struct window_pages *w);

/* Takes a free page for the next index. */
void window_pages_grow(struct window_pool *p, struct window_pages *w);

/* Gives back the pages that no query from this position's page on can see. */
void window_pages_advance(struct window_pool *p, struct window_pages *w, int32_t position);

void window_pages_list(struct window_pool *p, const struct window_pages *w, int32_t index,
                       uint64_t prefix);

/* The page that is listed under the prefix, or -1. */
int32_t window_pool_find(const struct window_pool *p, uint64_t prefix);

/* Moves on to index `end`, and holds the window before it. `found` has the pages of that window
 * that the sequence lacks, by index. */
void window_pages_skip(struct window_pool *p, struct window_pages *w, const int32_t *found,
                       int32_t end);

/* Goes back to a position, and keeps its window until the next restart or the release. The position
 * is 0, that of the last restart, or the end of what the sequence has been fed. */
void window_pages_restart(struct window_pool *p, struct window_pages *w, int32_t position);

void window_pages_release(struct window_pool *p, struct window_pages *w);

#endif
