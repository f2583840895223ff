/* Evaluates expressions. */
#include "text/jinja/interpreter.h"

static struct value look_up(struct render *r, const struct scope *scope, struct value name)
{
    for (; scope && render_spend(r, 1); scope = scope->outer) {
        const struct value *found = dict_find(r, scope->names, name);
        if (found)
            return *found;
    }
    const struct builtin *function = builtin_find(jinja_globals, name);
    return function ? (struct value){.kind = KIND_FUNCTION, .function = function}
                    : value_missing(name);
}

static void add_named(struct render *r, struct arguments *out, struct value name, struct value v)
{
    out->named = out->named ? out->named : value_dict(r).dict;
    if (name.kind != KIND_STRING)
        value_misused(r, "name an argument with", name);
    else if (dict_find(r, out->named, name))
        render_error(r, "the argument \"%s\" is given twice", value_brief(name).text);
    dict_set(r, out->named, name, v);
}

static void add_unpacked(struct render *r, struct arguments *out, enum operation op, struct value v)
{
    if (op == DO_MULTIPLY) {
        v = value_iterate(r, v);
        value_add_items(r, &out->list, v.items, v.n);
    } else if (v.kind == KIND_DICT) {
        for (size_t i = 0; i < v.dict->keys.n && !r->failed; i++)
            add_named(r, out, v.dict->keys.items[i], v.dict->values.items[i]);
    } else {
        value_misused(r, "apply ** to", v);
    }
}

static struct arguments evaluate_list(struct render *r, struct scope *scope,
                                      const struct node *list)
{
    struct arguments out = {value_list(), NULL};
    for (; list && !r->failed; list = list->next) {
        if (list->kind == NODE_KEYWORD)
            add_named(r, &out, list->value, evaluate_node(r, scope, list->a));
        else if (list->kind == NODE_UNPACK)
            add_unpacked(r, &out, list->op, evaluate_node(r, scope, list->a));
        else
            value_add_item(r, &out.list, evaluate_node(r, scope, list));
    }
    return out;
}

static struct value evaluate_collection(struct render *r, struct scope *scope,
                                        const struct node *node)
{
    struct value list = evaluate_list(r, scope, node->list).list;
    if (node->kind != NODE_DICT) {
        list.kind = node->kind == NODE_TUPLE ? KIND_TUPLE : KIND_LIST;
        return list;
    }
    struct value out = value_dict(r);
    for (size_t i = 0; i + 1 < list.n; i += 2)
        dict_set(r, out.dict, list.items[i], list.items[i + 1]);
    return out;
}

static struct value evaluate_call(struct render *r, struct scope *scope, const struct node *node,
                                  struct value a)
{
    struct arguments arguments = evaluate_list(r, scope, node->list);
    if (node->builtin)
        return builtin_call(r, node->builtin, a, arguments);
    if (node->kind != NODE_CALL)
        return builtin_refuse(r, node->kind == NODE_TEST ? "test" : "filter", node->value);
    if (a.kind == KIND_MACRO)
        return macro_call(r, a, arguments);
    if (a.kind == KIND_FUNCTION)
        return builtin_call(r, a.function, a.self ? *a.self : value_none(), arguments);
    return value_misused(r, "call", a);
}

static struct value evaluate_comparison(struct render *r, struct scope *scope,
                                        const struct node *link, struct value left)
{
    for (; link; link = link->next) {
        struct value right = evaluate_node(r, scope, link->b);
        if (!value_is_true(value_operate(r, link->op, left, right)))
            return value_boolean(false);
        left = right;
    }
    return value_boolean(true);
}

static struct value evaluate_slice(struct render *r, struct scope *scope, const struct node *bound,
                                   struct value a)
{
    struct value bounds[3];
    for (int i = 0; i < 3; i++, bound = bound->next)
        bounds[i] = evaluate_node(r, scope, bound);
    return value_slice(r, a, bounds);
}

/* Evaluates the nodes that begin by evaluating their `a`. */
static struct value apply(struct render *r, struct scope *scope, const struct node *node,
                          struct value a)
{
    switch (node->kind) {
    case NODE_ATTRIBUTE:
        return value_attribute(r, a, node->value);
    case NODE_ITEM:
        return value_item(r, a, evaluate_node(r, scope, node->b));
    case NODE_SLICE:
        return evaluate_slice(r, scope, node->list, a);
    case NODE_NOT:
        return value_boolean(!value_is_true(a));
    case NODE_SIGN:
        return value_is_number(a)
                   ? value_operate(r, DO_MULTIPLY, a, value_integer(node->op == DO_ADD ? 1 : -1))
                   : value_misused(r, "put a sign on", a);
    case NODE_BINARY:
        return value_operate(r, node->op, a, evaluate_node(r, scope, node->b));
    case NODE_COMPARISON:
        return evaluate_comparison(r, scope, node->list, a);
    case NODE_AND:
    case NODE_OR:
        return value_is_true(a) == (node->kind == NODE_OR) ? a : evaluate_node(r, scope, node->b);
    default:
        return evaluate_call(r, scope, node, a);
    }
}

static struct value dispatch(struct render *r, struct scope *scope, const struct node *node)
{
    switch (node->kind) {
    case NODE_CONSTANT:
        return node->value;
    case NODE_NAME:
        return look_up(r, scope, node->value);
    case NODE_LIST:
    case NODE_TUPLE:
    case NODE_DICT:
        return evaluate_collection(r, scope, node);
    case NODE_CONDITIONAL:
        if (value_is_true(evaluate_node(r, scope, node->b)))
            return evaluate_node(r, scope, node->a);
        return node->c ? evaluate_node(r, scope, node->c) : value_undefined();
    case NODE_CAPTURE:
        return execute_to_string(r, scope_open(r, scope), node->body);
    case NODE_MACRO:
        return (struct value){.kind = KIND_MACRO, .macro = node, .scope = scope};
    default:
        return apply(r, scope, node, evaluate_node(r, scope, node->a));
    }
}

struct value evaluate_node(struct render *r, struct scope *scope, const struct node *node)
{
    if (!render_enter(r))
        return value_undefined();
    int32_t outer_line = r->line;
    r->line = node->line;
    struct value result = dispatch(r, scope, node);
    r->line = outer_line;
    render_leave(r);
    return result;
}
