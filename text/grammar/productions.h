/* A context-free grammar over characters, as a graph, and a Lark grammar of the same language. */
#ifndef TRELLIS_TEXT_GRAMMAR_PRODUCTIONS_H
#define TRELLIS_TEXT_GRAMMAR_PRODUCTIONS_H

#include "base/buffer.h"

enum node_kind { NODE_LITERAL, NODE_CLASS, NODE_SEQUENCE, NODE_CHOICE, NODE_REPEAT, NODE_RULE };
enum { UNBOUNDED = -1 };

/* A literal has a UTF-8 text, and a class has the inside of a regex's class. A repeat or a rule has
 * one child, and the others have at least one. */
struct node {
    enum node_kind kind;
    size_t begin, end; /* in `texts` or in `children` */
    int32_t min, max;  /* of a repeat */
    size_t at;         /* where a rule is first named in its source */
};

struct productions {
    struct buffer nodes; /* of struct node */
    struct buffer texts;
    struct id_list children;
};

static inline struct node *productions_node(const struct productions *g, int32_t id)
{
    return (struct node *)(void *)g->nodes.data + id;
}

/* Appends what the rule `root` reaches. */
void productions_to_lark(struct buffer *lark, const struct productions *g, int32_t root);
void productions_close(struct productions *g);

#endif
