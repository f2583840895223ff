/* Executes statements, and keeps their scopes. */
#include "text/jinja/interpreter.h"

enum flow { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE };

static enum flow execute(struct render *r, struct value *out, struct scope *scope,
                         const struct node *body);

struct scope *scope_open(struct render *r, struct scope *outer)
{
    struct scope *scope = render_take(r, sizeof *scope);
    *scope = (struct scope){value_dict(r).dict, outer};
    return scope;
}

static void unpack(struct render *r, struct scope *scope, const struct node *target, struct value v)
{
    struct value list = value_iterate(r, v);
    size_t n = 0;
    for (const struct node *part = target->list; part; part = part->next, n++)
        if (n < list.n)
            scope_assign(r, scope, part, list.items[n]);
    if (n != list.n)
        render_error(r, "cannot unpack %zu values into %zu names", list.n, n);
}

void scope_assign(struct render *r, struct scope *scope, const struct node *target, struct value v)
{
    if (target->kind == NODE_NAME) {
        dict_set(r, scope->names, target->value, v);
    } else if (target->kind == NODE_TUPLE) {
        unpack(r, scope, target, v);
    } else {
        struct value owner = evaluate_node(r, scope, target->a);
        if (owner.kind == KIND_NAMESPACE)
            dict_set(r, owner.dict, target->value, v);
        else
            value_misused(r, "set an attribute of", owner);
    }
}

static enum flow execute_if(struct render *r, struct value *out, struct scope *scope,
                            const struct node *node)
{
    for (const struct node *branch = node->list; branch; branch = branch->next)
        if (!branch->a || value_is_true(evaluate_node(r, scope, branch->a)))
            return execute(r, out, scope, branch->body);
    return FLOW_ON;
}

/* As in Jinja, `else` runs unless some pass reached the end of the body. */
static enum flow execute_for(struct render *r, struct value *out, struct scope *outer,
                             const struct node *node)
{
    struct value items = value_iterate(r, evaluate_node(r, outer, node->b));
    struct loop *loop = render_take(r, sizeof *loop);
    *loop = node->c ? (struct loop){node, scope_open(r, outer), items, value_list()}
                    : (struct loop){node, NULL, value_list(), items};
    struct scope *scope = scope_open(r, outer);
    bool finished_a_pass = false;
    for (size_t i = 0; loop_has_item(r, loop, i); i++) {
        r->line = node->line;
        loop->index = i;
        dict_clear(scope->names);
        scope_assign(r, scope, node->a, loop->chosen.items[i]);
        dict_set(r, scope->names, value_word("loop"),
                 (struct value){.kind = KIND_LOOP, .loop = loop});
        enum flow flow = execute(r, out, scope, node->body);
        finished_a_pass = finished_a_pass || flow == FLOW_ON;
        if (flow == FLOW_BREAK)
            break;
    }
    return finished_a_pass || !node->list ? FLOW_ON
                                          : execute(r, out, scope_open(r, outer), node->list);
}

static enum flow execute_one(struct render *r, struct value *out, struct scope *scope,
                             const struct node *node)
{
    r->line = node->line;
    switch (node->kind) {
    case NODE_PRINT:
        value_add_string(r, out, evaluate_node(r, scope, node->a));
        return FLOW_ON;
    case NODE_SET:
        scope_assign(r, scope, node->a, evaluate_node(r, scope, node->b));
        return FLOW_ON;
    case NODE_IF:
        return execute_if(r, out, scope, node);
    case NODE_FOR:
        return execute_for(r, out, scope, node);
    case NODE_WITH: {
        struct scope *inner = scope_open(r, scope);
        for (const struct node *binding = node->list; binding; binding = binding->next)
            scope_assign(r, inner, binding->a, evaluate_node(r, scope, binding->b));
        return execute(r, out, inner, node->body);
    }
    default:
        return node->kind == NODE_BREAK ? FLOW_BREAK : FLOW_CONTINUE;
    }
}

static enum flow execute(struct render *r, struct value *out, struct scope *scope,
                         const struct node *body)
{
    enum flow flow = FLOW_ON;
    if (!render_enter(r))
        return FLOW_BREAK;
    for (; body && flow == FLOW_ON && render_spend(r, 1); body = body->next)
        flow = execute_one(r, out, scope, body);
    render_leave(r);
    return flow;
}

struct value execute_to_string(struct render *r, struct scope *scope, const struct node *body)
{
    struct value out = value_word("");
    execute(r, &out, scope, body);
    return out;
}
