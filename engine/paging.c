#include "engine/paging.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

static bool has_window(const struct paging *p)
{
    return p->window.window > 0;
}

void paging_open(struct paging *p, const struct limits *limits)
{
    *p = (struct paging){.window.window = limits->window,
                         .n_step_pages = pages_for(limits->max_tokens)};
    page_pool_open(&p->full, (int32_t)limits_pages(limits));
    page_pool_open(&p->window.pool, (int32_t)limits_window_pages(limits));
    if (!limits->caches_prefixes)
        return;
    p->scorings = memory_zeroed((size_t)p->full.n_pages, sizeof *p->scorings);
    for (enum state_kind kind = 0; kind < N_STATE_KINDS; kind++)
        p->found[kind] = memory_zeroed((size_t)pages_for(limits->max_positions), sizeof(int32_t));
}

void paging_close(struct paging *p)
{
    page_pool_close(&p->full);
    page_pool_close(&p->window.pool);
    free(p->scorings);
    for (enum state_kind kind = 0; kind < N_STATE_KINDS; kind++)
        free(p->found[kind]);
    *p = (struct paging){0};
}

void paging_add(struct paging *p, struct sequence *seq)
{
    assert(pages_for(seq->tokens.n) <= p->full.n_pages);
    if (!has_window(p))
        return;
    for (int32_t n = pages_for(seq->n_scheduled); seq->pages.n > n; seq->pages.n--)
        page_pool_give_back(&p->full, &seq->pages.ids[seq->pages.n - 1], 1);
    window_pages_restart(&p->window, &seq->window, seq->n_scheduled);
    seq->window.prompt_end = (seq->tokens.n - 1) / PAGE_TOKENS;
}

void paging_release(struct paging *p, struct sequence *seq)
{
    page_pool_give_back(&p->full, seq->pages.ids, seq->pages.n);
    window_pages_release(&p->window, &seq->window);
    seq->pages.n = seq->n_listed = 0;
}

static struct page_key key_of(const struct sequence *seq, int32_t index, uint64_t follows)
{
    struct page_key key = {seq->scope, follows};
    memcpy(key.tokens, seq->tokens.ids + (ptrdiff_t)index * PAGE_TOKENS, sizeof key.tokens);
    return key;
}

static uint64_t prefix_before(const struct paging *p, const struct sequence *seq, int32_t index)
{
    return index > 0 ? p->full.pages[seq->pages.ids[index - 1]].prefix : 0;
}

/* A listed full page that will do for the sequence's page at `index`, or -1. The last token is
 * always computed, for its logits. */
static int32_t find_reusable(const struct paging *p, const struct sequence *seq, int32_t index,
                             uint64_t follows)
{
    int32_t end = (index + 1) * PAGE_TOKENS;
    if (end >= seq->tokens.n || end > max_i32(seq->first_output, seq->n_scored))
        return -1;
    struct page_key key = key_of(seq, index, follows);
    int32_t page = page_pool_find(&p->full, &key);
    if (page < 0 || end <= seq->first_output)
        return page;
    struct page_scoring has = p->scorings[page];
    bool has_scores =
        has.exists && has.n_top >= seq->n_top && has.next_token == seq->tokens.ids[end];
    return has_scores ? page : -1;
}

/* Indices up to which the cache has a sequence's pages: in the full layers, and with the window
 * before that index too. The pages themselves are in p->found. */
struct match {
    int32_t full_end, end;
};

/* A step in flight may read the window that a sequence would leave behind. Up to the branch, a gap
 * has been searched past once already, and doing so for every chunk would take quadratic time. */
static struct match find_match(struct paging *p, const struct sequence *seq)
{
    struct match m = {seq->pages.n, seq->pages.n};
    if (!p->scorings || seq->n_scheduled != seq->pages.n * PAGE_TOKENS ||
        (has_window(p) && seq->n_in_flight > 0))
        return m;
    uint64_t prefix = prefix_before(p, seq, m.end);
    for (int32_t last_gap = -1;;) {
        int32_t index = m.full_end, page = find_reusable(p, seq, index, prefix);
        if (page < 0)
            return m;
        prefix = p->full.pages[page].prefix;
        p->found[STATE_FULL][m.full_end++] = page;
        if (has_window(p) &&
            (p->found[STATE_WINDOW][index] = window_pool_find(&p->window, prefix)) < 0)
            last_gap = index;
        if (last_gap == index && index < seq->window.branch)
            return m;
        if (last_gap < window_first_page(p->window.window, m.full_end * PAGE_TOKENS))
            m.end = m.full_end;
    }
}

static void take_match(struct paging *p, struct sequence *seq, struct match m)
{
    int32_t n_reused = (m.end - seq->pages.n) * PAGE_TOKENS;
    if (m.full_end > seq->pages.n)
        seq->window.branch = max_i32(seq->window.branch, m.full_end);
    if (n_reused == 0)
        return;
    if (has_window(p))
        window_pages_skip(&p->window, &seq->window, p->found[STATE_WINDOW], m.end);
    while (seq->pages.n < m.end) {
        page_pool_hold(&p->full, p->found[STATE_FULL][seq->pages.n]);
        id_list_push(&seq->pages, p->found[STATE_FULL][seq->pages.n]);
    }
    seq->n_listed = m.end;
    seq->n_scheduled += n_reused;
    seq->n_reused += seq->was_preempted ? 0 : n_reused;
    p->n_reused += n_reused;
}

void paging_reuse(struct paging *p, struct sequence *seq)
{
    take_match(p, seq, find_match(p, seq));
}

/* What a sequence has yet to take, to grow by n pages. */
static struct page_counts count_growth(const struct paging *p, const struct window_pages *w,
                                       int32_t n)
{
    n = max_i32(n, 0);
    int32_t n_window = has_window(p) ? min_i32(n, window_pages_owed(&p->window, w)) : 0;
    return (struct page_counts){n, n_window, has_window(p) ? n - n_window : 0};
}

static struct page_counts add_counts(struct page_counts a, struct page_counts b)
{
    return (struct page_counts){a.n_full + b.n_full, a.n_window + b.n_window,
                                a.n_chunk + b.n_chunk};
}

void paging_forget_promises(struct paging *p)
{
    p->promised = (struct page_counts){0};
}

void paging_promise(struct paging *p, const struct sequence *seq)
{
    p->promised = add_counts(
        p->promised, count_growth(p, &seq->window, pages_for(seq->tokens.n + 1) - seq->pages.n));
}

static int32_t count_unheld(const struct page_pool *pool, const int32_t *pages,
                            struct range indices)
{
    int32_t n = 0;
    for (int32_t i = indices.begin; i < indices.end; i++)
        n += pool->pages[pages[i]].n_holders == 0;
    return n;
}

/* The free pages that a match would take. */
static struct page_counts count_match(const struct paging *p, const struct sequence *seq,
                                      struct match m)
{
    struct range full = {seq->pages.n, m.end};
    struct range window = {
        max_i32(full.begin, window_first_page(p->window.window, m.end * PAGE_TOKENS)), m.end};
    return (struct page_counts){
        count_unheld(&p->full, p->found[STATE_FULL], full),
        has_window(p) ? count_unheld(&p->window.pool, p->found[STATE_WINDOW], window) : 0};
}

/* Room is left for a step's worth of chunks, or long prompts would creep on a page at a time. A
 * sequence that is alone needs no promise of window pages: those that it passes come free. */
bool paging_admit(struct paging *p, struct sequence *seq, bool is_alone)
{
    struct match m = find_match(p, seq);
    struct page_counts growth = count_growth(p, &seq->window, pages_for(seq->tokens.n) - m.end);
    struct page_counts own = add_counts(growth, count_match(p, seq, m));
    struct page_counts all = add_counts(own, p->promised);
    if (own.n_full > 0 && all.n_full > p->full.n_free)
        return false;
    if (own.n_window > 0 && !is_alone &&
        all.n_window + min_i64(all.n_chunk, p->n_step_pages) > p->window.pool.n_free)
        return false;
    p->promised = add_counts(p->promised, growth);
    take_match(p, seq, m);
    return true;
}

int32_t paging_count_free(const struct paging *p)
{
    return has_window(p) ? min_i32(p->full.n_free, p->window.pool.n_free) : p->full.n_free;
}

bool paging_may_grow(const struct paging *p, const struct sequence *seq)
{
    return !has_window(p) || window_pages_owed(&p->window, &seq->window) > 0 ||
           p->window.pool.n_free > p->promised.n_window;
}

void paging_grow(struct paging *p, struct sequence *seq)
{
    id_list_push(&seq->pages, page_pool_take(&p->full));
    if (!has_window(p))
        return;
    if (window_pages_owed(&p->window, &seq->window) > 0 && p->promised.n_window > 0)
        p->promised.n_window--;
    window_pages_grow(&p->window, &seq->window);
}

/* A sequence that lacked a window computes full pages again. Those take the place of their twins,
 * which would otherwise be evicted from under the pages that follow them. */
static bool renews(const struct paging *p, const struct page_key *key)
{
    int32_t twin = has_window(p) ? page_pool_find(&p->full, key) : -1;
    return twin >= 0 && p->full.pages[twin].n_holders == 0 && !p->scorings[twin].exists;
}

void paging_list(struct paging *p, struct sequence *seq)
{
    int32_t n_full = min_i32(seq->n_scheduled, seq->tokens.n) / PAGE_TOKENS;
    while (p->scorings && seq->n_listed < n_full) {
        int32_t i = seq->n_listed++;
        int32_t page = seq->pages.ids[i], begin = i * PAGE_TOKENS, end = begin + PAGE_TOKENS;
        bool is_scored = seq->first_scored <= begin && end <= seq->n_scored;
        p->scorings[page] =
            (struct page_scoring){is_scored, seq->n_top, is_scored ? seq->tokens.ids[end] : 0};
        struct page_key key = key_of(seq, i, prefix_before(p, seq, i));
        page_pool_list(&p->full, page, &key, is_scored || renews(p, &key));
        if (has_window(p))
            window_pages_list(&p->window, &seq->window, i, p->full.pages[page].prefix);
    }
}

void paging_advance(struct paging *p, struct sequence *seq, int32_t position)
{
    if (has_window(p))
        window_pages_advance(&p->window, &seq->window, position);
}

void paging_fill_step(struct step *step, struct step_seq *part, const struct sequence *seq,
                      int32_t window)
{
    int32_t end = pages_for(part->first_position + part->n_tokens);
    memcpy(step_pages(step) + part->first_page, seq->pages.ids, (size_t)end * sizeof(int32_t));
    if (window == 0)
        return;
    int32_t first = window_first_page(window, part->first_position);
    memcpy(step_window_pages(step) + step->n_window_pages, seq->window.pages.ids + first,
           (size_t)(end - first) * sizeof(int32_t));
    part->window_origin = step->n_pages + step->n_window_pages - first;
    step->n_window_pages += end - first;
}
