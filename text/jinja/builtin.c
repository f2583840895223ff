#include "text/jinja/builtin.h"

#include <string.h>

const struct builtin *builtin_find(const struct builtin *table, struct value name)
{
    for (; table->name; table++)
        if (value_is_word(name, table->name))
            return table;
    return NULL;
}

const struct builtin *builtin_filter(struct value name)
{
    const struct builtin *found = builtin_find(jinja_value_filters, name);
    found = found ? found : builtin_find(jinja_text_filters, name);
    return found ? found : builtin_find(jinja_list_filters, name);
}

struct value builtin_refuse(struct render *r, const char *sort, struct value name)
{
    return render_fail(r, "the %s \"%s\" is not supported", sort,
                       value_brief(value_to_string(r, name)).text);
}

static void check_argument(struct render *r, const struct invocation *in, size_t i,
                           struct value name)
{
    const char *marks = name.bytes + name.n;
    bool wants_string = *marks == '$', wants_integer = *marks == '#';
    struct value got = in->at[i];
    if (marks[wants_string || wants_integer] == '?' && got.kind == KIND_NONE)
        return;
    if (!in->given[i])
        render_error(r, "%s needs the argument \"%s\"", in->builtin->name, value_brief(name).text);
    else if ((wants_string && got.kind != KIND_STRING) || (wants_integer && !value_is_whole(got)))
        render_error(r, "the argument \"%s\" of %s is %s, but must be %s", value_brief(name).text,
                     in->builtin->name, value_type_name(got),
                     wants_string ? "a string" : "an integer");
}

static void bind_arguments(struct render *r, struct invocation *in)
{
    struct value list = in->raw.list;
    const struct dict *named = in->raw.named;
    size_t i = 0, n_named = 0;
    for (const char *at = in->builtin->parameters; *at; i++) {
        struct value name = value_string(at, strcspn(at, "$#? "));
        const struct value *found = i < list.n ? &list.items[i]
                                    : named    ? dict_find(r, named, name)
                                               : NULL;
        n_named += found && i >= list.n;
        in->given[i] = found != NULL;
        in->at[i] = found ? *found : value_none();
        check_argument(r, in, i, name);
        at += name.n + strspn(at + name.n, "$#? ");
    }
    if (list.n > i || (named && named->keys.n > n_named))
        render_error(r, "%s was given an argument that is not supported, or more than %zu",
                     in->builtin->name, i);
}

struct value builtin_call(struct render *r, const struct builtin *builtin, struct value self,
                          struct arguments arguments)
{
    struct invocation in = {.builtin = builtin, .self = self, .raw = arguments};
    for (int i = 0; i < MAX_PARAMETERS; i++)
        in.at[i] = value_none();
    if (builtin->parameters)
        bind_arguments(r, &in);
    if (!render_spend(r, 3) || !render_enter(r))
        return value_undefined();
    struct value result = builtin->run(r, &in);
    render_leave(r);
    return result;
}
