#include "text/jinja/jinja.h"

#include <stdlib.h>

#include "text/jinja/interpreter.h"
#include "text/jinja/parser.h"

struct jinja {
    struct arena arena;
    const struct node *body;
};

bool jinja_open(struct jinja **out, const char *source, size_t n, struct error *err)
{
    *out = NULL;
    struct jinja *template = memory_zeroed(1, sizeof *template);
    struct lexemes lexemes = {0};
    bool ok = lexer_run(&lexemes, &template->arena, source, n, err) &&
              parse_template(&template->body, &template->arena, lexemes.items, err);
    free(lexemes.items);
    if (ok)
        *out = template;
    else
        jinja_close(template);
    return ok;
}

void jinja_close(struct jinja *template)
{
    if (template)
        arena_close(&template->arena);
    free(template);
}

bool jinja_render(struct buffer *out, const struct jinja *template, const json_t *variables,
                  time_t now, struct error *err)
{
    struct render r = {.err = err, .now = now};
    struct value given = value_from_json(&r, variables);
    if (given.kind != KIND_DICT)
        render_error(&r, "the template's variables must be a JSON object");
    struct scope top = {.names = given.dict};
    struct value text = r.failed ? value_none() : execute_to_string(&r, &top, template->body);
    if (!r.failed)
        buffer_append(out, text.bytes, text.n);
    arena_close(&r.arena);
    return !r.failed;
}
