#include "text/jinja/jinja.h"

#include <stdlib.h>
#include <string.h>

#include "text/jinja/interpreter.h"
#include "text/jinja/parser.h"

struct jinja {
    struct arena arena;
    const struct node *body;
    struct buffer literals, names; /* each between NULs */
};

static void collect_words(struct jinja *template, const struct lexemes *lexemes)
{
    buffer_append(&template->literals, "", 1);
    buffer_append(&template->names, "", 1);
    for (const struct lexeme *at = lexemes->items; at->kind != LEXEME_END; at++) {
        struct buffer *words = at->kind == LEXEME_WORD ? &template->names : &template->literals;
        if (at->value.kind == KIND_STRING) {
            buffer_append(words, at->value.bytes, at->value.n);
            buffer_append(words, "", 1);
        }
    }
}

bool jinja_open(struct jinja **out, const char *source, size_t n, struct error *err)
{
    struct jinja *template = memory_zeroed(1, sizeof *template);
    struct lexemes lexemes = {0};
    bool ok = lexer_run(&lexemes, &template->arena, source, n, err) &&
              parse_template(&template->body, &template->arena, lexemes.items, err);
    if (ok)
        collect_words(template, &lexemes);
    else
        jinja_close(template);
    free(lexemes.items);
    *out = ok ? template : NULL;
    return ok;
}

void jinja_close(struct jinja *template)
{
    if (!template)
        return;
    arena_close(&template->arena);
    buffer_close(&template->literals);
    buffer_close(&template->names);
    free(template);
}

const struct buffer *jinja_literals(const struct jinja *template)
{
    return &template->literals;
}

bool jinja_mentions(const struct jinja *template, const char *word)
{
    struct buffer sought = {0};
    buffer_append(&sought, "", 1);
    buffer_append(&sought, word, strlen(word) + 1);
    bool found =
        memmem(template->literals.data, template->literals.size, sought.data, sought.size) ||
        memmem(template->names.data, template->names.size, sought.data, sought.size);
    buffer_close(&sought);
    return found;
}

static void take_text(struct jinja_output *out, struct value text)
{
    buffer_append(&out->text, text.bytes, text.n);
    out->runs = memory_zeroed(1 + (text.room ? text.room->n_changes : 0), sizeof *out->runs);
    for (size_t at = 0, end = 0; at < text.n; at = end) {
        int32_t origin = origin_at(text, at, &end);
        out->runs[out->n_runs++] = (struct jinja_run){at, end, origin};
    }
}

bool jinja_trace(struct jinja_output *out, const struct jinja *template,
                 const struct jinja_input *input, struct error *err)
{
    struct render r = {.err = err, .now = input->now, .needed = input->needed};
    struct value given = value_from_input(&r, input);
    if (given.kind != KIND_DICT)
        render_error(&r, "the template's variables must be a JSON object");
    struct scope top = {.names = given.dict};
    struct value text = r.failed ? value_none() : execute_to_string(&r, &top, template->body);
    *out = (struct jinja_output){.n_steps = r.n_steps};
    if (!r.failed)
        take_text(out, text);
    arena_close(&r.arena);
    return !r.failed;
}

void jinja_output_close(struct jinja_output *output)
{
    buffer_close(&output->text);
    free(output->runs);
    *output = (struct jinja_output){0};
}

bool jinja_tojson(struct buffer *out, const json_t *value)
{
    struct error ignored;
    struct render r = {.err = &ignored};
    struct value given = value_from_input(&r, &(struct jinja_input){.variables = value});
    struct value text = builtin_call(&r, builtin_filter(value_word("tojson")), given,
                                     (struct arguments){value_list(), NULL});
    if (!r.failed)
        buffer_append(out, text.bytes, text.n);
    arena_close(&r.arena);
    return !r.failed;
}
