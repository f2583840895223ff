#include "perf/bench/scaling_layouts.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/range.h"

static bool has(const struct scaling_layouts *l, struct layout layout)
{
    for (int32_t i = 0; i < l->n; i++)
        if (l->all[i].tp == layout.tp && l->all[i].pp == layout.pp && l->all[i].dp == layout.dp)
            return true;
    return false;
}

/* Reads the digits at *at and moves past them. Gives 0 if there are none. */
static int32_t read_count(const char **at)
{
    if (!isdigit((unsigned char)**at))
        return 0;
    char *end = NULL;
    int64_t count = strtoll(*at, &end, 10);
    *at = end;
    return (int32_t)min_i64(count, INT32_MAX);
}

/* Reads an x and a count, if there is an x. */
static int32_t read_factor(const char **at, int32_t if_absent)
{
    if (**at != 'x')
        return if_absent;
    (*at)++;
    return read_count(at);
}

bool scaling_layouts_parse(struct scaling_layouts *l, const char *text, int32_t n_ranks,
                           struct error *err)
{
    *l = (struct scaling_layouts){0};
    for (const char *at = text;; at++) {
        const char *item = at;
        int n_chars = (int)strcspn(item, ",");
        struct layout layout = {.tp = read_count(&at)};
        layout.pp = read_factor(&at, 0);
        layout.dp = read_factor(&at, 1);
        if (layout.tp == 0 || layout.pp == 0 || layout.dp == 0 || at != item + n_chars)
            return error_input(
                err,
                "--layouts holds \"%.*s\", which is not TPxPP or TPxPPxDP; write a list "
                "such as 1x1,2x1,1x2,1x1x2",
                n_chars, item);
        if ((int64_t)layout.tp * layout.pp > n_ranks / layout.dp)
            return error_input(err,
                               "--layouts holds %.*s, and the job has only %d rank%s; start "
                               "more, or leave it out",
                               n_chars, item, n_ranks, n_ranks == 1 ? "" : "s");
        if (has(l, layout))
            return error_input(err,
                               "--layouts holds %.*s twice; --repeats sets how often each runs",
                               n_chars, item);
        if (l->n == MAX_SCALING_ROWS)
            return error_input(err, "--layouts holds more than %d layouts; divide the sweep",
                               MAX_SCALING_ROWS);
        l->all[l->n++] = layout;
        if (*at == '\0')
            return true;
    }
}

static void add(struct scaling_layouts *l, int32_t n_ranks, int32_t tp, int32_t dp)
{
    struct layout layout = {.tp = tp, .pp = n_ranks / dp / tp, .dp = dp};
    if (!has(l, layout) && l->n < MAX_SCALING_ROWS)
        l->all[l->n++] = layout;
}

/* Adds the layouts of one rank count. `width` is the widest stage that stays inside a host. */
static void add_count(struct scaling_layouts *l, int32_t n_ranks, int32_t width, int32_t n_hosts,
                      int32_t max_dp)
{
    int32_t widths[] = {width, width % 2 == 0 ? width / 2 : width, 1};
    if (n_hosts <= 2)
        add(l, n_ranks, n_ranks, 1);
    for (int32_t i = 0; i < (n_hosts == 1 ? 3 : 2); i++)
        add(l, n_ranks, widths[i], 1);
    for (int32_t i = 0; i < COUNT_OF(widths) && n_ranks / widths[i] <= max_dp; i++)
        add(l, n_ranks, widths[i], n_ranks / widths[i]);
}

void scaling_layouts_choose(struct scaling_layouts *l, const int32_t *host_ranks, int32_t n_hosts,
                            int32_t max_dp)
{
    *l = (struct scaling_layouts){0};
    for (int32_t n = 1; n < host_ranks[0]; n *= 2)
        add_count(l, n, n, 1, max_dp);
    for (int32_t n = 1, n_ranks = 0, width = 0; n <= n_hosts; n++) {
        n_ranks += host_ranks[n - 1];
        width = common_divisor(width, host_ranks[n - 1]);
        if (n == n_hosts || (n & (n - 1)) == 0)
            add_count(l, n_ranks, width, n, max_dp);
    }
}
