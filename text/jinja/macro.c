/* Calling a macro. A parameter with neither an argument nor a default is undefined. */
#include "text/jinja/interpreter.h"

static void bind_special(struct render *r, struct scope *scope, const char *name, struct value v)
{
    if (!dict_find(r, scope->names, value_word(name)))
        dict_set(r, scope->names, value_word(name), v);
}

/* `by_name` holds the parameters that took a named argument. */
static void bind_other_names(struct render *r, struct scope *scope, const struct node *macro,
                             const struct dict *named, const struct dict *by_name)
{
    struct value others = macro->reads & READS_KWARGS ? value_dict(r) : value_none();
    for (size_t i = 0; named && i < named->keys.n && !r->failed; i++) {
        struct value name = named->keys.items[i], v = named->values.items[i];
        if (dict_find(r, by_name, name))
            continue;
        if (macro->reads & READS_CALLER && value_is_word(name, "caller"))
            dict_set(r, scope->names, name, v);
        else if (others.kind == KIND_DICT)
            dict_set(r, others.dict, name, v);
        else
            render_error(r, "the macro %s takes no further argument \"%s\"",
                         value_brief(macro->value).text, value_brief(name).text);
    }
    if (others.kind == KIND_DICT)
        bind_special(r, scope, "kwargs", others);
}

struct value macro_call(struct render *r, struct value macro, struct arguments arguments)
{
    const struct node *node = macro.macro;
    struct scope *scope = scope_open(r, macro.scope);
    struct dict by_name = {value_list(), value_list()};
    struct value list = arguments.list;
    size_t n = 0;
    for (const struct node *p = node->list; p && !r->failed; p = p->next, n++) {
        const struct value *given = n < list.n ? &list.items[n] : NULL;
        if (!given && arguments.named && (given = dict_find(r, arguments.named, p->value)))
            dict_set(r, &by_name, p->value, *given);
        dict_set(r, scope->names, p->value, given ? *given : value_missing(p->value));
    }
    size_t i = 0;
    for (const struct node *p = node->list; p && !r->failed; p = p->next, i++)
        if (p->a && i >= list.n && !dict_find(r, &by_name, p->value))
            dict_set(r, scope->names, p->value, evaluate_node(r, scope, p->a));

    list = value_part(list, n < list.n ? n : list.n, list.n);
    list.kind = KIND_TUPLE;
    if (node->reads & READS_VARARGS)
        bind_special(r, scope, "varargs", list);
    else if (list.n > 0)
        render_error(r, "the macro %s takes at most %zu arguments", value_brief(node->value).text,
                     n);
    bind_other_names(r, scope, node, arguments.named, &by_name);
    return execute_to_string(r, scope, node->body);
}
