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

enum { MAX_CHOICE_DEPTH = 50 };
enum role { UNJUDGED, NONTERMINAL, TERMINAL };

struct writer {
    struct buffer *lark;
    const struct productions *g;
    enum role *roles; /* by node */
};

static struct span text_of(const struct productions *g, const struct node *leaf)
{
    return span_part(span_of(&g->texts), leaf->begin, leaf->end);
}

/* A node is a terminal if all its texts are one character long. One that leads back to itself, or
 * lies too deep, is left a nonterminal, which is always right. */
static enum role judge(const struct writer *w, int32_t id, int32_t depth)
{
    const struct node *node = productions_node(w->g, id);
    if (w->roles[id] != UNJUDGED)
        return w->roles[id];
    w->roles[id] = NONTERMINAL;
    bool is_char = node->kind == NODE_CLASS;
    if (node->kind == NODE_LITERAL) {
        struct span text = text_of(w->g, node);
        is_char = text.size > 0 && span_after(text, 0) == text.size;
    } else if ((node->kind == NODE_CHOICE || node->kind == NODE_RULE) && depth < MAX_CHOICE_DEPTH) {
        is_char = true;
        for (size_t k = node->begin; is_char && k < node->end; k++)
            is_char = judge(w, w->g->children.ids[k], depth + 1) == TERMINAL;
    }
    return w->roles[id] = is_char ? TERMINAL : NONTERMINAL;
}

/* Lark knows a terminal by its capital. */
static void write_name(const struct writer *w, int32_t id)
{
    buffer_format(w->lark, "%c%d", judge(w, id, 0) == TERMINAL ? 'N' : 'n', id);
}

static void write_child(const struct writer *w, int32_t id)
{
    const struct node *node = productions_node(w->g, id);
    if (!is_leaf(node)) {
        write_name(w, id);
        return;
    }
    struct span text = text_of(w->g, node);
    if (node->kind == NODE_CLASS) {
        buffer_format(w->lark, "/[%.*s]/", (int)text.size, text.data);
    } else if (judge(w, id, 0) == TERMINAL || text.size == 0) {
        grammar_quote(w->lark, text);
    } else {
        for (size_t at = 0; at < text.size; at = span_after(text, at)) {
            buffer_append(w->lark, " ", at > 0);
            grammar_quote(w->lark, span_part(text, at, span_after(text, at)));
        }
    }
}

/* Writes the children that have the role, or all for UNJUDGED, and says whether there were any. */
static bool write_children(const struct writer *w, const struct node *node, enum role role,
                           const char *opening)
{
    bool has_any = false;
    for (size_t k = node->begin; k < node->end; k++) {
        int32_t child = w->g->children.ids[k];
        if (role != UNJUDGED && judge(w, child, 0) != role)
            continue;
        buffer_format(w->lark, "%s", !has_any ? opening : node->kind == NODE_CHOICE ? " | " : " ");
        write_child(w, child);
        has_any = true;
    }
    return has_any;
}

/* While a mask is made, the parser reuses its work only for characters that match the same
 * terminals. So a choice's single characters become one terminal, or (letter | digit | escape)*
 * would pass llguidance's limit on items. */
static void write_choice(const struct writer *w, int32_t id)
{
    const struct node *node = productions_node(w->g, id);
    char *definition = string_format(" | C%d\nC%d: ", id, id);
    bool has_others = write_children(w, node, NONTERMINAL, ": ");
    write_children(w, node, TERMINAL, has_others ? definition : ": ");
    free(definition);
}

static void write_definition(const struct writer *w, int32_t id)
{
    const struct node *node = productions_node(w->g, id);
    write_name(w, id);
    if (node->kind == NODE_CHOICE)
        write_choice(w, id);
    else
        write_children(w, node, UNJUDGED, node->kind == NODE_REPEAT ? ": (" : ": ");
    if (node->kind != NODE_REPEAT)
        buffer_format(w->lark, "\n");
    else if (node->max == UNBOUNDED)
        buffer_format(w->lark, "){%d,}\n", node->min);
    else
        buffer_format(w->lark, "){%d,%d}\n", node->min, node->max);
}

void productions_to_lark(struct buffer *lark, const struct productions *g, int32_t root)
{
    size_t n_nodes = g->nodes.size / sizeof(struct node);
    struct writer w = {lark, g, memory_zeroed(n_nodes, sizeof *w.roles)};
    struct id_list reached = {0};
    if (list_and_check_acyclic(&reached, g, root))
        for (size_t i = 0; i < n_nodes; i++)
            w.roles[i] = TERMINAL;
    buffer_format(lark, "start: ");
    write_name(&w, root);
    buffer_format(lark, "\n");
    for (int32_t i = 0; i < reached.n; i++)
        write_definition(&w, reached.ids[i]);
    id_list_close(&reached);
    free(w.roles);
}

void productions_close(struct productions *g)
{
    buffer_close(&g->nodes);
    buffer_close(&g->texts);
    id_list_close(&g->children);
}
