#include "engine/cache_size.h"

/* Say that the windowed layers have a share s of a token's bytes, and that a window has c pages and
 * a context L. In the memory of F full and W window pages, a common pool would hold
 *   T = (1 - s) F + s W           pages of short sequences, where we hold W, and
 *   T / (1 - s + s c / L)         pages of the longest ones, where we hold F.
 * The two losses are equal where W / F = 1 - s + s c / L. */
static int64_t window_pages_beside(const struct limits *limits, int64_t n_full)
{
    int64_t n_in_windows = n_full * window_span(limits->window) / pages_for(limits->max_positions);
    return (n_full * (WHOLE_SHARE - limits->window_share) + n_in_windows * limits->window_share) /
           WHOLE_SHARE;
}

/* With a window, the scale past the least counts full pages from 0 again. The first of those are
 * there already, so for a while only the windows' pool grows. */
static struct limits needed_at(const struct limits *limits, int64_t scale)
{
    struct limits at = *limits;
    int64_t least = cache_size_least(limits), n_full = scale;
    if (limits->window > 0) {
        int64_t beyond = max_i64(scale - least, 0);
        n_full = max_i64(min_i64(scale, least), beyond);
        at.max_window_pages = (int32_t)min_i64(
            max_i64(window_pages_beside(limits, beyond), limits_fewest_window_pages(limits)),
            limits_window_pages(limits));
    }
    at.max_pages = (int32_t)min_i64(min_i64(n_full, limits_pages(limits)), INT32_MAX);
    return at;
}

static int64_t whole_need(const struct limits *limits)
{
    int64_t n_full = limits_pages(limits);
    if (limits->window == 0)
        return n_full;
    while (window_pages_beside(limits, n_full) < limits_window_pages(limits))
        n_full *= 2;
    return cache_size_least(limits) + n_full;
}

struct limits cache_size_needed(const struct limits *limits)
{
    struct limits needed = *limits;
    needed.fills_memory = false;
    return needed;
}

/* Past the whole need, each step of the scale is one more page for the windows. */
struct limits cache_size_at(const struct limits *limits, int64_t scale)
{
    struct limits needed = cache_size_needed(limits), at = needed_at(&needed, scale);
    int64_t n_spare = max_i64(scale - whole_need(&needed), 0);
    at.max_window_pages =
        (int32_t)min_i64(limits_window_pages(&at) + n_spare, limits_window_pages(limits));
    at.fills_memory = limits->fills_memory;
    return at;
}

int64_t cache_size_whole(const struct limits *limits)
{
    struct limits needed = cache_size_needed(limits);
    return whole_need(&needed) + limits_window_pages(limits) - limits_window_pages(&needed);
}

int64_t cache_size_search(const struct limits *limits, int64_t begin, int64_t end,
                          bool (*fits)(const struct limits *trial, const void *context),
                          const void *context)
{
    while (end - begin > 1) {
        int64_t middle = begin + (end - begin) / 2;
        struct limits trial = cache_size_at(limits, middle);
        if (fits(&trial, context))
            begin = middle;
        else
            end = middle;
    }
    return begin;
}

int64_t cache_size_tokens(const struct limits *limits, int32_t n_positions)
{
    int64_t n_pages = limits_pages(limits), n_each = pages_for(n_positions);
    if (limits->window > 0)
        n_pages = min_i64(n_pages, limits_window_pages(limits) * n_each /
                                       min_i64(n_each, window_span(limits->window)));
    return n_pages * PAGE_TOKENS;
}
