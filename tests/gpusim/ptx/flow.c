/* Orders a kernel's basic blocks so that divergent lanes meet again.
 *
 * The scheduler always runs the path of lowest rank. So a block ranks after all that lead to it,
 * loops apart, and a loop ranks before what follows it. The text's own order will not do: nvcc
 * moves unlikely blocks behind the place where they join. */
#include <stdlib.h>

#include "base/memory.h"
#include "tests/gpusim/ptx/code.h"
#include "tests/gpusim/ptx/grow.h"

struct edge {
    int32_t from;
    bool closes_loop;
};

/* Indexed by the first instruction of a block. */
struct node {
    int32_t last; /* instruction */
    struct edge *entries;
    int32_t n_entries, n_unranked_entries;
    int32_t loop_depth, marked_by;
    enum { UNSEEN, OPEN, DONE } state;
    int32_t n_followed;
};

int32_t code_successor(const struct code *code, int32_t pc, int32_t i)
{
    const struct instruction *in = &code->instructions[pc];
    bool jumps = in->kind == KIND_BRANCH || in->kind == KIND_BRANCH_TABLE || in->kind == KIND_EXIT;
    int32_t n_jumps = in->kind == KIND_BRANCH ? 1 : in->n_targets;
    if (i < n_jumps)
        return in->kind == KIND_BRANCH ? in->target : code->targets[in->target + i];
    return i == n_jumps && (!jumps || in->guard) ? pc + 1 : -1;
}

bool *code_find_leaders(const struct code *code)
{
    bool *leads = memory_zeroed((size_t)code->n_instructions + 1, sizeof *leads);
    leads[0] = true;
    for (int32_t pc = 0; pc < code->n_instructions; pc++) {
        if (code_successor(code, pc, 0) == pc + 1 && code_successor(code, pc, 1) < 0)
            continue;
        leads[pc + 1] = true;
        for (int32_t i = 0, to; (to = code_successor(code, pc, i)) >= 0; i++)
            leads[to] = true;
    }
    return leads;
}

/* Depth first: an edge to a block that is still open closes a loop. */
static void find_edges(const struct code *code, struct node *nodes, int32_t *stack)
{
    int32_t n = 1;
    stack[0] = 0;
    nodes[0].state = OPEN;
    while (n > 0) {
        int32_t from = stack[n - 1];
        int32_t to = code_successor(code, nodes[from].last, nodes[from].n_followed++);
        if (to < 0) {
            nodes[stack[--n]].state = DONE;
            continue;
        }
        struct node *node = &nodes[to];
        APPEND(node->entries, node->n_entries, (struct edge){from, node->state == OPEN});
        node->n_unranked_entries += node->state != OPEN;
        if (node->state == UNSEEN) {
            node->state = OPEN;
            stack[n++] = to;
        }
    }
}

/* A loop is what reaches its closing edges without passing its head. */
static void deepen_loop(struct node *nodes, int32_t head, int32_t *stack)
{
    int32_t n = 1;
    bool is_loop = false;
    stack[0] = head;
    nodes[head].marked_by = head + 1;
    while (n > 0) {
        int32_t at = stack[--n];
        for (int32_t i = 0; i < nodes[at].n_entries; i++) {
            struct edge edge = nodes[at].entries[i];
            if (at == head && !edge.closes_loop)
                continue;
            is_loop = true;
            if (nodes[edge.from].marked_by != head + 1) {
                nodes[edge.from].marked_by = head + 1;
                nodes[edge.from].loop_depth++;
                stack[n++] = edge.from;
            }
        }
    }
    nodes[head].loop_depth += is_loop;
}

/* A topological sort that takes the deepest of the blocks that are ready. */
static void assign_ranks(struct code *code, struct node *nodes, int32_t *ready)
{
    int32_t n_ready = 1, rank = 0;
    ready[0] = 0;
    while (n_ready > 0) {
        int32_t best = 0;
        for (int32_t i = 1; i < n_ready; i++)
            if (nodes[ready[i]].loop_depth >= nodes[ready[best]].loop_depth)
                best = i;
        int32_t first = ready[best], last = nodes[first].last;
        memmove(ready + best, ready + best + 1, (size_t)(--n_ready - best) * sizeof *ready);
        for (int32_t pc = first; pc <= last; pc++)
            code->instructions[pc].rank = rank++;
        /* A closing edge finds its block ranked, and takes the count below zero. */
        for (int32_t i = 0, to; (to = code_successor(code, last, i)) >= 0; i++)
            if (--nodes[to].n_unranked_entries == 0)
                ready[n_ready++] = to;
    }
}

static void mark_exits(struct code *code)
{
    enum { MAX_JUMPS = 8 };
    for (int32_t pc = 0; pc < code->n_instructions; pc++) {
        const struct instruction *in = &code->instructions[pc];
        for (int32_t i = 0; i < MAX_JUMPS && in->kind == KIND_BRANCH && !in->guard; i++)
            in = &code->instructions[in->target];
        if (in->kind == KIND_EXIT && !in->guard)
            code->instructions[pc].flags |= LEADS_TO_EXIT;
    }
}

void code_rank(struct code *code)
{
    int32_t n = code->n_instructions;
    bool *leads = code_find_leaders(code);
    struct node *nodes = memory_zeroed((size_t)n, sizeof *nodes);
    int32_t *work = memory_zeroed((size_t)n, sizeof *work);
    for (int32_t pc = 0, first = 0; pc < n; pc++) {
        first = leads[pc] ? pc : first;
        nodes[first].last = pc;
    }
    find_edges(code, nodes, work);
    for (int32_t pc = 0; pc < n; pc++)
        if (leads[pc])
            deepen_loop(nodes, pc, work);
    assign_ranks(code, nodes, work);
    mark_exits(code);
    for (int32_t pc = 0; pc < n; pc++)
        free(nodes[pc].entries);
    free(work);
    free(nodes);
    free(leads);
}
