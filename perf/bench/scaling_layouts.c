#include "perf/bench/scaling_layouts.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/range.h"

static bool has(const struct scaling_layouts *l, int64_t tp, int64_t pp)
{
    for (int32_t i = 0; i < l->n; i++)
        if (l->all[i].tp == tp && l->all[i].pp == pp)
            return true;
    return false;
}

/* Reads the digits at *at and moves past them. Gives 0 if there are none. */
static int64_t read_count(const char **at)
{
    if (!isdigit((unsigned char)**at))
        return 0;
    char *end = NULL;
    int64_t count = strtoll(*at, &end, 10);
    *at = end;
    return min_i64(count, INT32_MAX);
}

bool scaling_layouts_parse(struct scaling_layouts *l, const char *text, int32_t n_ranks,
                           struct error *err)
{
    *l = (struct scaling_layouts){0};
    for (const char *at = text;; at++) {
        const char *item = at;
        int n_chars = (int)strcspn(item, ",");
        int64_t tp = read_count(&at), pp = 0;
        if (*at == 'x') {
            at++;
            pp = read_count(&at);
        }
        if (tp == 0 || pp == 0 || at != item + n_chars)
            return error_input(err,
                               "--layouts holds \"%.*s\", which is not TPxPP; write a list "
                               "such as 1x1,2x1,1x2",
                               n_chars, item);
        if (tp * pp > n_ranks)
            return error_input(err,
                               "--layouts holds %.*s, and the job has only %d rank%s; start "
                               "more, or leave it out",
                               n_chars, item, n_ranks, n_ranks == 1 ? "" : "s");
        if (has(l, tp, pp))
            return error_input(err,
                               "--layouts holds %.*s twice; --repeats sets how often each runs",
                               n_chars, item);
        if (l->n == MAX_SCALING_ROWS)
            return error_input(err, "--layouts holds more than %d layouts; divide the sweep",
                               MAX_SCALING_ROWS);
        l->all[l->n++] = (struct layout){.tp = (int32_t)tp, .pp = (int32_t)pp};
        if (*at == '\0')
            return true;
    }
}

static void add(struct scaling_layouts *l, int32_t n_ranks, int32_t tp)
{
    if (!has(l, tp, n_ranks / tp) && l->n < MAX_SCALING_ROWS)
        l->all[l->n++] = (struct layout){.tp = tp, .pp = n_ranks / tp};
}

/* Adds the layouts of one rank count. `width` is the widest stage that stays inside a host. */
static void add_count(struct scaling_layouts *l, int32_t n_ranks, int32_t width, int32_t n_hosts)
{
    if (n_hosts <= 2)
        add(l, n_ranks, n_ranks);
    add(l, n_ranks, width);
    if (width % 2 == 0)
        add(l, n_ranks, width / 2);
    if (n_hosts == 1)
        add(l, n_ranks, 1);
}

void scaling_layouts_choose(struct scaling_layouts *l, const int32_t *host_ranks, int32_t n_hosts)
{
    *l = (struct scaling_layouts){0};
    for (int32_t n = 1; n < host_ranks[0]; n *= 2)
        add_count(l, n, n, 1);
    for (int32_t n = 1, n_ranks = 0, width = 0; n <= n_hosts; n++) {
        n_ranks += host_ranks[n - 1];
        width = common_divisor(width, host_ranks[n - 1]);
        if (n == n_hosts || (n & (n - 1)) == 0)
            add_count(l, n_ranks, width, n);
    }
}
