/* llguidance's lexer takes the longest match and never goes back, so terminals that overlap would
 * block texts of the language. There are two cuts into terminals where none can: a grammar without
 * recursion becomes one terminal, which is the faster, and in any other each terminal is one
 * character. Every inner node gets a name, since llguidance nests groups only 30 deep. */
#include "text/grammar/productions.h"

#include <stdlib.h>

#include "base/memory.h"
#include "text/grammar/grammar.h"

static bool is_leaf(const struct node *node)
{
    return node->kind == NODE_LITERAL || node->kind == NODE_CLASS;
}

/* Walks down from the root, and adds `step` to a node's count for each edge into it. The walk goes
 * on through a node, and lists it, when that makes its count `goal`. */
static void walk(struct id_list *order, int32_t *counts, const struct productions *g, int32_t root,
                 int32_t step, int32_t goal)
{
    if ((counts[root] += step) == goal)
        id_list_push(order, root);
    for (int32_t i = 0; i < order->n; i++) {
        const struct node *node = productions_node(g, order->ids[i]);
        for (size_t k = node->begin; k < node->end; k++) {
            int32_t child = g->children.ids[k];
            if (!is_leaf(productions_node(g, child)) && (counts[child] += step) == goal)
                id_list_push(order, child);
        }
    }
}

/* Lists the inner nodes that the root reaches, and says whether they can be sorted with each after
 * all of its parents, which no node on a cycle can be. */
static bool list_and_check_acyclic(struct id_list *reached, const struct productions *g,
                                   int32_t root)
{
    int32_t *n_parents = memory_zeroed(g->nodes.size / sizeof(struct node), sizeof *n_parents);
    struct id_list sorted = {0};
    walk(reached, n_parents, g, root, 1, 1);
    walk(&sorted, n_parents, g, root, -1, 0);
    bool is_acyclic = sorted.n == reached->n;
    id_list_close(&sorted);
    free(n_parents);
    return is_acyclic;
}

/* Lark knows a terminal by its capital. */
static void write_name(struct buffer *lark, int32_t id, bool is_terminal)
{
    buffer_format(lark, "%c%d", is_terminal ? 'N' : 'n', id);
}

static void write_child(struct buffer *lark, const struct productions *g, int32_t id,
                        bool is_terminal)
{
    const struct node *node = productions_node(g, id);
    if (!is_leaf(node)) {
        write_name(lark, id, is_terminal);
        return;
    }
    struct span text = span_part(span_of(&g->texts), node->begin, node->end);
    if (node->kind == NODE_CLASS) {
        buffer_format(lark, "/[%.*s]/", (int)text.size, text.data);
    } else if (is_terminal || text.size == 0) {
        grammar_quote(lark, text);
    } else {
        for (size_t at = 0; at < text.size; at = span_after(text, at)) {
            buffer_append(lark, " ", at > 0);
            grammar_quote(lark, span_part(text, at, span_after(text, at)));
        }
    }
}

static void write_definition(struct buffer *lark, const struct productions *g, int32_t id,
                             bool is_terminal)
{
    const struct node *node = productions_node(g, id);
    write_name(lark, id, is_terminal);
    buffer_format(lark, "%s", node->kind == NODE_REPEAT ? ": (" : ": ");
    for (size_t k = node->begin; k < node->end; k++) {
        if (k > node->begin)
            buffer_format(lark, "%s", node->kind == NODE_CHOICE ? " | " : " ");
        write_child(lark, g, g->children.ids[k], is_terminal);
    }
    if (node->kind != NODE_REPEAT)
        buffer_format(lark, "\n");
    else if (node->max == UNBOUNDED)
        buffer_format(lark, "){%d,}\n", node->min);
    else
        buffer_format(lark, "){%d,%d}\n", node->min, node->max);
}

void productions_to_lark(struct buffer *lark, const struct productions *g, int32_t root)
{
    struct id_list reached = {0};
    bool is_terminal = list_and_check_acyclic(&reached, g, root);
    buffer_format(lark, "start: ");
    write_name(lark, root, is_terminal);
    buffer_format(lark, "\n");
    for (int32_t i = 0; i < reached.n; i++)
        write_definition(lark, g, reached.ids[i], is_terminal);
    id_list_close(&reached);
}

void productions_close(struct productions *g)
{
    buffer_close(&g->nodes);
    buffer_close(&g->texts);
    id_list_close(&g->children);
}
