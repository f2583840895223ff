#include "serve/batch_plan.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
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

static int compare_keys_then_lines(const void *a, const void *b)
{
    int order = compare_keys(a, b);
    return order ? order : compare_lines(a, b);
}

static void sort(struct batch_plan *plan, int (*compare)(const void *, const void *))
{
    qsort(plan->items, (size_t)plan->n_items, sizeof *plan->items, compare);
}

static struct batch_key key_without_id(uint64_t digest)
{
    return (struct batch_key){{0, digest}};
}

static bool go_on(struct error *err)
{
    if (!stop_requested())
        return true;
    error_fill(err, ERROR_STOPPED,
               "stopped on request while reading the files; run the same command to go on");
    return false;
}

static void add_item(struct batch_plan *plan, const struct batch_request *request, int64_t line,
                     struct batch_part part)
{
    size_t n = (size_t)plan->n_items++;
    if ((n & (n - 1)) == 0)
        plan->items = memory_resize(plan->items, n > 0 ? 2 * n : 1, sizeof *plan->items);
    bool has_id = request->custom_id != NULL;
    struct batch_key key =
        has_id ? batch_key_of(request->custom_id) : key_without_id(request->digest);
    bool is_in_part = batch_part_has(part, has_id ? key.words[0] : request->digest);
    plan->items[n] = (struct batch_item){key, request->digest, line, 0, has_id, is_in_part};
    plan->n_requests += is_in_part;
}

static bool read_items(struct batch_plan *plan, struct batch_input *in, struct batch_part part,
                       struct error *err)
{
    struct progress progress = progress_start("reading", PROGRESS_BYTES, 0, in->reader.end);
    struct error first_problem = {0}, problem;
    bool ok = true, found = true, has_request = false;
    while ((ok = go_on(err) && batch_input_next(in, &found, err)) && found) {
        progress_update(&progress, in->reader.next);
        if (in->text_bytes == 0)
            continue;
        struct batch_request request =
            batch_input_parse(in, plan->n_items == 0 ? &first_problem : &problem);
        has_request |= request.custom_id != NULL;
        add_item(plan, &request, in->reader.line.number, part);
        json_decref(request.envelope);
    }
    progress_finish(&progress);
    if (ok && plan->n_items == 0)
        return error_input(err, "%s holds no requests", in->reader.path);
    if (ok && !has_request)
        return error_input(err, "no line of %s is a request; line %" PRId64 ": %s", in->reader.path,
                           plan->items[0].line, first_problem.message);
    return ok;
}

/* An id belongs to the first line that has it. */
static void disown_repeats(struct batch_plan *plan)
{
    sort(plan, compare_keys_then_lines);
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
    sort(plan, compare_keys_then_lines);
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
    *plan = (struct batch_plan){0};
    if (!read_items(plan, in, part, err))
        return false;
    disown_repeats(plan);
    tell_copies_apart(plan);
    sort(plan, compare_keys);
    batch_input_rewind(in);
    return true;
}

struct matching {
    struct batch_plan *plan;
    int64_t n_known, n_unknown; /* results with ids */
    int64_t n_edited, first_edited_line;
};

static bool match_result(void *context, const struct batch_result *result, struct error *err)
{
    struct matching *m = context;
    struct batch_plan *plan = m->plan;
    struct batch_item wanted = {result->has_id ? result->key : key_without_id(result->mark)};
    struct batch_item *item =
        bsearch(&wanted, plan->items, (size_t)plan->n_items, sizeof wanted, compare_keys);
    *(item ? &m->n_known : &m->n_unknown) += result->has_id;
    if (!item || item->is_done)
        return go_on(err);
    if (batch_item_mark(item) != result->mark &&
        (m->n_edited++ == 0 || item->line < m->first_edited_line))
        m->first_edited_line = item->line;
    item->is_done = true;
    plan->n_done += item->is_in_part;
    plan->n_failed += item->is_in_part && result->failed;
    return go_on(err);
}

bool batch_plan_subtract(struct batch_plan *plan, struct batch_output *out, bool is_known,
                         const char *input_path, struct error *err)
{
    struct matching m = {plan};
    if (!batch_output_read(out, is_known, match_result, &m, err))
        return false;
    if (m.n_edited > 0)
        return error_input(err,
                           "%s, line %" PRId64 ": the request has changed since %s got its result "
                           "(%" PRId64 " changed in all); restore it, give it a new custom_id, "
                           "delete that result's line, or name another output",
                           input_path, m.first_edited_line, out->path, m.n_edited);
    if (m.n_unknown > 0 && m.n_known == 0)
        return error_input(err,
                           "%s is the output of another batch: none of its ids is in %s; name "
                           "another output",
                           out->path, input_path);
    if (m.n_unknown > 0)
        log_warning("%s keeps results for ids that are not in %s: %" PRId64 " of them", out->path,
                    input_path, m.n_unknown);

    int64_t n_left = 0;
    for (int64_t i = 0; i < plan->n_items; i++)
        if (plan->items[i].is_in_part && !plan->items[i].is_done)
            plan->items[n_left++] = plan->items[i];
    plan->n_items = n_left;
    sort(plan, compare_lines);
    return true;
}

void batch_plan_close(struct batch_plan *plan)
{
    free(plan->items);
    *plan = (struct batch_plan){0};
}
