/* OP_ROUTE. Threads choose experts for their own tokens, and then one of them deals the rows. */
#include <string.h>

#include "kernels/cpu/task.h"
#include "kernels/route_math.h"

/* Lists the indices of the n_wanted largest keys, largest first. `best` has room for one more. */
static void list_best(int32_t *best, const int32_t *keys, int32_t n_keys, int32_t n_wanted)
{
    int32_t n_best = 0, least = INT32_MIN;
    for (int32_t i = 0; i < n_keys; i++) {
        if (keys[i] <= least)
            continue;
        int32_t at = n_best;
        for (; at > 0 && keys[best[at - 1]] < keys[i]; at--)
            best[at] = best[at - 1];
        best[at] = i;
        n_best = min_i32(n_best + 1, n_wanted);
        least = n_best == n_wanted ? keys[best[n_best - 1]] : least;
    }
}

static void drop_groups(int32_t *keys, const struct route *op)
{
    int32_t size = op->routing.n_experts / op->n_groups;
    int32_t group_keys[EXPERT_LIMIT], kept[EXPERT_LIMIT] = {0};
    for (int32_t g = 0; g < op->n_groups; g++)
        group_keys[g] = route_group_key(keys + g * size, size);
    list_best(kept, group_keys, op->n_groups, op->n_kept_groups);
    bool is_kept[EXPERT_LIMIT] = {0};
    for (int32_t i = 0; i < op->n_kept_groups; i++)
        is_kept[kept[i]] = true;
    for (int32_t g = 0; g < op->n_groups; g++)
        for (int32_t i = 0; !is_kept[g] && i < size; i++)
            keys[g * size + i] = ROUTE_DROPPED;
}

/* Until the rows are dealt, a choice's `row` holds its expert. */
static void choose(struct expert_choice *choices, const struct isa *isa, const struct route *op,
                   const float *logits)
{
    int32_t n = op->routing.n_chosen, keys[EXPERT_LIMIT], best[CHOSEN_LIMIT + 1] = {0};
    isa->score_experts(keys, op, logits, host_pointer(op->bias));
    if (route_drops_groups(op))
        drop_groups(keys, op);
    list_best(best, keys, op->routing.n_experts, n);

    int32_t top = keys[best[0]];
    for (int32_t i = 0; i < n; i++) {
        int32_t place = 0;
        for (int32_t other = 0; other < n; other++)
            place += best[other] < best[i];
        choices[place] = (struct expert_choice){
            best[i], route_weight(op, route_logit(op, logits, best[i]), top)};
    }

    float total = 0;
    if (op->among_chosen)
        for (int32_t i = 0; i < n; i++)
            total += choices[i].weight;
    else if (op->scoring == ROUTE_SOFTMAX)
        for (int32_t e = 0; e < op->routing.n_experts; e++)
            total += route_weight(op, route_logit(op, logits, e), top);
    const float *factors = host_pointer(op->expert_factors);
    for (int32_t i = 0; i < n; i++)
        choices[i].weight =
            route_finish(op, choices[i].weight, total, factors ? factors[choices[i].row] : 1);
}

static void deal_rows(const struct routing *r, int32_t n_rows)
{
    struct expert_choice *choices = host_pointer(r->choices);
    int32_t *starts = host_pointer(r->starts), *tokens = host_pointer(r->tokens);
    memset(starts, 0, ((size_t)r->n_experts + 1) * sizeof *starts);
    for (int32_t i = 0; i < n_rows; i++)
        starts[choices[i].row]++;
    for (int32_t e = 0; e < r->n_experts; e++)
        starts[e + 1] += starts[e];
    /* Each entry is now where an expert ends, and counts down to where it starts. */
    for (int32_t i = n_rows - 1; i >= 0; i--) {
        choices[i].row = --starts[choices[i].row];
        tokens[choices[i].row] = i / r->n_chosen;
    }
}

void run_route(const struct task *task, const struct route *op)
{
    struct expert_choice *choices = host_pointer(op->routing.choices);
    struct range mine = task_share(task, task->n_rows);
    for (int32_t t = mine.begin; t < mine.end; t++)
        choose(choices + t * op->routing.n_chosen, task->isa, op, tensor_row(op->logits, t));
    pool_barrier(task->pool);
    if (task->thread == 0)
        deal_rows(&op->routing, task->n_rows * op->routing.n_chosen);
}
