/* The `loop` variable. */
#include "text/jinja/interpreter.h"

bool loop_has_item(struct render *r, struct loop *loop, size_t index)
{
    while (loop->chosen.n <= index && loop->waiting.n > 0 && !r->failed) {
        struct value item = loop->waiting.items[0];
        loop->waiting = value_part(loop->waiting, 1, loop->waiting.n);
        scope_assign(r, loop->scope, loop->node->a, item);
        if (value_is_true(evaluate_node(r, loop->scope, loop->node->c)))
            value_add_item(r, &loop->chosen, item);
    }
    return index < loop->chosen.n && !r->failed;
}

struct value loop_attribute(struct render *r, struct loop *loop, struct value name)
{
    size_t i = loop->index;
    if (value_is_word(name, "index0") || value_is_word(name, "index"))
        return value_integer((int64_t)i + value_is_word(name, "index"));
    if (value_is_word(name, "first"))
        return value_boolean(i == 0);
    if (value_is_word(name, "last"))
        return value_boolean(!loop_has_item(r, loop, i + 1));
    if (value_is_word(name, "previtem") && i > 0)
        return loop->chosen.items[i - 1];
    if (value_is_word(name, "nextitem") && loop_has_item(r, loop, i + 1))
        return loop->chosen.items[i + 1];
    if (value_is_word(name, "depth0") || value_is_word(name, "depth"))
        return value_integer(value_is_word(name, "depth"));
    bool is_length = value_is_word(name, "length"), from_zero = value_is_word(name, "revindex0");
    if (!is_length && !from_zero && !value_is_word(name, "revindex"))
        return value_missing(name);
    loop_has_item(r, loop, SIZE_MAX);
    return value_integer((int64_t)(loop->chosen.n - (is_length ? 0 : i + from_zero)));
}

static struct value cycle(struct render *r, const struct invocation *in)
{
    struct value choices = in->raw.list;
    if (choices.n == 0 || in->raw.named)
        return render_fail(r, "loop.cycle needs values, without names");
    return choices.items[in->self.loop->index % choices.n];
}

const struct builtin jinja_loop_methods[] = {{"cycle", NULL, cycle}, {NULL}};
