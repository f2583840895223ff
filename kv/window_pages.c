#include "kv/window_pages.h"

/* A chat template may spell the last tokens of a prompt differently in the next turn. */
enum { SLACK_PAGES = 2 };

static void hold(struct window_pool *p, const struct window_pages *w, struct range indices)
{
    for (int32_t i = indices.begin; i < indices.end; i++)
        page_pool_hold(&p->pool, w->pages.ids[i]);
}

static void give_back(struct window_pool *p, const struct window_pages *w, struct range indices)
{
    if (range_size(indices) > 0)
        page_pool_give_back(&p->pool, w->pages.ids + indices.begin, range_size(indices));
}

int32_t window_pages_owed(const struct window_pool *p, const struct window_pages *w)
{
    return max_i32(window_span(p->window) - (w->pages.n - max_i32(w->first, w->first_own)), 0);
}

void window_pages_grow(struct window_pool *p, struct window_pages *w)
{
    int32_t page = page_pool_take(&p->pool);
    p->pool.pages[page].is_minor = true;
    id_list_push(&w->pages, page);
}

static bool leads_up_to(const struct window_pool *p, int32_t index, int32_t end)
{
    return index < end && index >= window_first_page(p->window, end * PAGE_TOKENS) - SLACK_PAGES;
}

static void give_back_before(struct window_pool *p, struct window_pages *w, int32_t first)
{
    struct range passed = {w->first, min_i32(first, w->pages.n)};
    for (int32_t i = passed.begin; i < passed.end; i++)
        if (leads_up_to(p, i, w->prompt_end) || leads_up_to(p, i, w->branch))
            p->pool.pages[w->pages.ids[i]].is_minor = false;
    give_back(p, w, passed);
    w->first = max_i32(w->first, first);
}

/* Counting from the start of the page keeps the window that a later sequence would start with. */
void window_pages_advance(struct window_pool *p, struct window_pages *w, int32_t position)
{
    give_back_before(p, w, window_first_page(p->window, position - position % PAGE_TOKENS));
}

int32_t window_pool_find(const struct window_pool *p, uint64_t prefix)
{
    return page_pool_find(&p->pool, &(struct page_key){.follows = prefix});
}

/* The new page takes the place of a twin, which may be about to be evicted. */
void window_pages_list(struct window_pool *p, const struct window_pages *w, int32_t index,
                       uint64_t prefix)
{
    int32_t page = w->pages.ids[index], twin = window_pool_find(p, prefix);
    if (twin >= 0)
        p->pool.pages[page].is_minor = p->pool.pages[twin].is_minor;
    page_pool_list(&p->pool, page, &(struct page_key){.follows = prefix}, true);
}

void window_pages_skip(struct window_pool *p, struct window_pages *w, const int32_t *found,
                       int32_t end)
{
    give_back_before(p, w, window_first_page(p->window, end * PAGE_TOKENS));
    struct range taken = {max_i32(w->first, w->pages.n), end};
    while (w->pages.n < end)
        id_list_push(&w->pages, w->pages.n < w->first ? -1 : found[w->pages.n]);
    hold(p, w, taken);
    w->first_own = end;
}

void window_pages_restart(struct window_pool *p, struct window_pages *w, int32_t position)
{
    struct range kept = {window_first_page(p->window, position), pages_for(position)};
    hold(p, w, kept);
    hold(p, w, kept);
    window_pages_release(p, w);
    w->first = kept.begin;
    w->first_own = w->pages.n = kept.end;
    w->pinned = kept;
}

void window_pages_release(struct window_pool *p, struct window_pages *w)
{
    for (int32_t i = w->first; i < w->pages.n; i++)
        p->pool.pages[w->pages.ids[i]].is_minor = false;
    give_back(p, w, (struct range){w->first, w->pages.n});
    give_back(p, w, w->pinned);
    w->pages.n = w->first = w->first_own = w->branch = 0;
    w->pinned = (struct range){0};
}
