/* Running a parsed template. */
#ifndef TRELLIS_TEXT_JINJA_INTERPRETER_H
#define TRELLIS_TEXT_JINJA_INTERPRETER_H

#include "text/jinja/builtin.h"
#include "text/jinja/syntax.h"

/* Each pass of a loop, each call of a macro and each block that yields text has a scope. */
struct scope {
    struct dict *names;
    struct scope *outer;
};

/* A loop's condition is asked only when an item is needed, because the body may change it. */
struct loop {
    const struct node *node;
    struct scope *scope; /* for the condition */
    struct value waiting, chosen;
    size_t index;
};

/* execute.c: statements. */
NEVER_NULL struct scope *scope_open(struct render *r, struct scope *outer);
void scope_assign(struct render *r, struct scope *scope, const struct node *target, struct value v);
struct value execute_to_string(struct render *r, struct scope *scope, const struct node *body);

/* evaluate.c: expressions. */
struct value evaluate_node(struct render *r, struct scope *scope, const struct node *node);

/* macro.c */
struct value macro_call(struct render *r, struct value macro, struct arguments arguments);

/* loop.c */
bool loop_has_item(struct render *r, struct loop *loop, size_t index);
struct value loop_attribute(struct render *r, struct loop *loop, struct value name);

/* access.c: v.name prefers a method to an item, and v[key] an item to a method. */
struct value value_attribute(struct render *r, struct value v, struct value name);
struct value value_item(struct render *r, struct value v, struct value key);
struct value value_slice(struct render *r, struct value v, const struct value bounds[3]);

/* operators.c */
struct value value_operate(struct render *r, enum operation op, struct value a, struct value b);

#endif
