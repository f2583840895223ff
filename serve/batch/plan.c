#include "serve/batch/plan.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/progress.h"
#include "base/stop_request.h"

static int compare_keys(const void *a, const void *b)
{
    const uint64_t *x = ((const struct batch_item *)a)->key.words;
    const uint64_t *y = ((const struct batch_item *)b)->key.words;
    int i = x[0] == y[0];
    return (x[i] > y[i]) - (x[i] < y[i]);
}

static int compare_lines(const void *a, const void *b)
{
    int64_t x = ((const struct batch_item *)a)->line, y = ((const struct batch_item *)b)->line;
    return (x > y) - (x < y);
}

static int compare_keys_then_claims(const void *a, const void *b)
{
    const struct batch_item *x = a, *y = b;
    int order = compare_keys(a, b);
    order = order ? order : (int)x->claim - (int)y->claim;
    return order ? order : compare_lines(a, b);
}

static void sort(struct batch_plan *plan, int (*compare)(const void *, const void *))
{
    qsort(plan->items, (size_t)plan->n_items, sizeof *plan->items, compare);
    plan->is_by_key = compare == compare_keys;
}

static struct batch_key key_without_id(uint64_t digest)
{
    return (struct batch_key){{0, digest}};
}

static void add_item(struct batch_plan *plan, const struct batch_request *request, int64_t line)
{
    size_t n = (size_t)plan->n_items++;
    if ((n & (n - 1)) == 0)
        plan->items = memory_resize(plan->items, n > 0 ? 2 * n : 1, sizeof *plan->items);
    bool has_id = request->custom_id != NULL;
    struct batch_key key =
        has_id ? batch_key_of(request->custom_id) : key_without_id(request->digest);
    bool is_in_part = batch_part_has(plan->part, has_id ? key.words[0] : request->digest);
    plan->items[n] =
        (struct batch_item){key,
                            request->digest,
                            line,
                            .claim = !request->envelope                    ? CLAIM_UNPARSED
                                     : json_is_integer(request->custom_id) ? CLAIM_INTEGER
                                                                           : CLAIM_STRING,
                            .owns_id = has_id,
                            .is_in_part = is_in_part};
    plan->n_requests += is_in_part;
}

static bool read_items(struct batch_plan *plan, struct batch_input *in, struct error *err)
{
    struct progress progress = progress_start("reading", PROGRESS_BYTES, 0, in->reader.end);
    struct error first_problem = {0}, problem;
    bool ok = true, found = true, has_request = false;
    while (ok && (ok = stop_request_check("the files", err) && batch_input_next(in, &found, err)) &&
           found) {
        progress_update(&progress, in->reader.unread);
        if (in->text_bytes == 0)
            continue;
        ok = plan->n_items > 0 || batch_input_check_first(in, err);
        struct batch_request request =
            batch_input_parse(in, plan->n_items == 0 ? &first_problem : &problem);
        has_request |= request.envelope != NULL;
        add_item(plan, &request, in->reader.line.number);
        batch_request_close(&request);
    }
    progress_finish(&progress);
    if (ok && plan->n_items == 0)
        return error_input(err, "%s holds no requests", in->reader.path);
    if (ok && !has_request)
        return error_input(err, "no line of %s is a request; line %" PRId64 ": %s", in->reader.path,
                           plan->items[0].line, first_problem.message);
    return ok;
}

static void disown_repeats(struct batch_plan *plan)
{
    sort(plan, compare_keys_then_claims);
    const struct batch_item *owner = plan->items;
    for (struct batch_item *item = plan->items + 1; item < plan->items + plan->n_items; item++) {
        if (!item->owns_id || compare_keys(item, owner) != 0) {
            owner = item;
            continue;
        }
        item->owns_id = false;
        item->first_line = owner->line;
        item->key = key_without_id(item->digest);
    }
}

/* Bad lines that are alike still get a result each. */
static void tell_copies_apart(struct batch_plan *plan)
{
    sort(plan, compare_keys_then_claims);
    int64_t n_before = 0;
    for (int64_t i = 0; i < plan->n_items; i++) {
        struct batch_item *item = &plan->items[i];
        if (item->owns_id)
            continue;
        n_before = i > 0 && item[-1].digest == item->digest ? n_before + 1 : 0;
        char text[48];
        int n = snprintf(text, sizeof text, "%016" PRIx64 " %" PRId64, item->digest, n_before);
        item->key = key_without_id(batch_digest(text, (size_t)n));
    }
}

bool batch_plan_open(struct batch_plan *plan, struct batch_input *in, struct batch_part part,
                     struct error *err)
{
    *plan = (struct batch_plan){.part = part};
    if (!read_items(plan, in, err))
        return false;
    disown_repeats(plan);
    tell_copies_apart(plan);
    batch_input_rewind(in);
    return true;
}

struct batch_item *batch_plan_find(struct batch_plan *plan, const struct batch_key *key,
                                   uint64_t mark)
{
    if (!plan->is_by_key)
        sort(plan, compare_keys);
    struct batch_item wanted = {key ? *key : key_without_id(mark)};
    return bsearch(&wanted, plan->items, (size_t)plan->n_items, sizeof wanted, compare_keys);
}

void batch_plan_sort_by_line(struct batch_plan *plan)
{
    sort(plan, compare_lines);
}

void batch_plan_close(struct batch_plan *plan)
{
    free(plan->items);
    *plan = (struct batch_plan){0};
}
