/* Declarations of variables, and where each lies in its state space. */
#include "base/range.h"
#include "tests/gpusim/ptx/module.h"

enum { MAX_VARIABLE_BYTES = 1 << 26, MAX_MODULE_BYTES = 1 << 30, GAP_BYTES = 256 };

static bool parse_attributes(struct variable *v, struct lexer *lexer, struct error *err)
{
    bool is_pointer = false;
    while (lexer->token.text[0] == '.') {
        struct token word = lexer->token;
        enum type type = type_named((struct token){word.text + 1, word.n - 1});
        uint32_t alignment = 0;
        if (lexer_accept(lexer, ".align")) {
            if (!lexer_count(lexer, &alignment, err))
                return false;
            /* After .ptr it describes what is pointed at. */
            v->alignment = is_pointer ? v->alignment : alignment;
        } else if (type || token_is(word, ".ptr") || (is_pointer && token_is(word, ".global"))) {
            v->type |= type;
            is_pointer |= !type;
            lexer_take(lexer);
        } else {
            break;
        }
    }
    if (!v->type || lexer->token.text[0] == '.') {
        lexer_complain(lexer, "a type and a name", err);
        return false;
    }
    return true;
}

bool variable_parse(struct variable *v, enum space space, struct lexer *lexer, struct error *err)
{
    *v = (struct variable){.space = space};
    if (!parse_attributes(v, lexer, err) || !lexer_word(lexer, &v->name, err))
        return false;
    v->region.bytes = type_bits(v->type) / 8;
    if (v->alignment == 0)
        v->alignment = (uint32_t)v->region.bytes;
    while (lexer_accept(lexer, "[")) {
        uint32_t n = 0;
        v->is_unsized = token_is(lexer->token, "]");
        if ((!v->is_unsized && !lexer_count(lexer, &n, err)) || !lexer_expect(lexer, "]", err))
            return false;
        v->region.bytes *= n;
        if (v->region.bytes > MAX_VARIABLE_BYTES)
            return error_input(err, "PTX line %d: %.*s is larger than 64 MiB", lexer->line,
                               v->name.n, v->name.text);
    }
    return true;
}

void variable_place(struct variable *v, uint32_t *end)
{
    v->region.address = (uint64_t)round_up(*end, v->alignment);
    *end = (uint32_t)(v->region.address + v->region.bytes);
}

struct variable *variable_keep(struct variable **list, const struct variable *v,
                               struct arena *arena)
{
    struct variable *copy = arena_take(arena, 1, sizeof *copy);
    *copy = *v;
    copy->next = *list;
    *list = copy;
    return copy;
}

const struct variable *variable_find(const struct variable *list, struct token name)
{
    while (list && !token_equal(list->name, name))
        list = list->next;
    return list;
}

static bool parse_initialiser(struct variable *v, struct lexer *lexer, struct error *err)
{
    uint32_t item_bytes = type_bits(v->type) / 8;
    bool is_list = lexer_accept(lexer, "{");
    uint64_t at = 0;
    do {
        struct literal literal;
        if (!lexer_literal(lexer, &literal, err))
            return false;
        if (at >= v->region.bytes)
            return error_input(err, "PTX line %d: too many values for %.*s", lexer->line, v->name.n,
                               v->name.text);
        memcpy(v->region.data + at, &literal.bits, item_bytes);
        at += item_bytes;
    } while (is_list && lexer_accept(lexer, ","));
    return !is_list || lexer_expect(lexer, "}", err);
}

bool variable_define(struct ptx_module *module, enum space space, struct lexer *lexer,
                     struct error *err)
{
    struct variable v;
    if (!variable_parse(&v, space, lexer, err))
        return false;
    if (space == SPACE_GLOBAL) {
        v.region.address = VARIABLES_BEGIN + module->variable_bytes;
        module->variable_bytes +=
            (uint64_t)round_up((int64_t)v.region.bytes, GAP_BYTES) + GAP_BYTES;
        if (module->variable_bytes > MAX_MODULE_BYTES)
            return error_input(err, "PTX line %d: the variables exceed 1 GiB", lexer->line);
        v.region.data = arena_take(&module->arena, v.region.bytes + 1, 1);
        if (lexer_accept(lexer, "=") && !parse_initialiser(&v, lexer, err))
            return false;
    }
    variable_keep(&module->variables, &v, &module->arena);
    return lexer_expect(lexer, ";", err);
}

static const char *find_text(const char *begin, const char *end, struct token text)
{
    return memmem(begin, (size_t)(end - begin), text.text, (size_t)text.n);
}

static bool names(const char *begin, const char *end, struct token name)
{
    for (const char *at = begin; (at = find_text(at, end, name)); at++)
        if (strchr(" \t,[", at[-1]) && lexer_at(at, 0).token.n == name.n)
            return true;
    return false;
}

/* A signature is wanted for every kernel, so this searches the text instead of parsing it. */
bool variables_lay_out_shared(struct ptx_kernel *kernel, const char *end, struct error *err)
{
    static const struct token directive = {".shared .", 9};
    struct arena *arena = &kernel->module->arena;
    const char *begin = kernel->body.token.text;
    uint32_t *size = &kernel->signature.static_shared_bytes;
    for (const char *at = begin; (at = find_text(at, end, directive)); at++) {
        struct lexer lexer = lexer_at(at + directive.n - 1, kernel->body.line);
        struct variable v;
        if (!variable_parse(&v, SPACE_SHARED, &lexer, err))
            return false;
        variable_place(variable_keep(&kernel->variables, &v, arena), size);
    }
    int32_t alignment = 16;
    for (const struct variable *v = kernel->module->variables; v; v = v->next) {
        if (v->space != SPACE_SHARED || !names(begin, end, v->name))
            continue;
        struct variable *copy = variable_keep(&kernel->variables, v, arena);
        if (v->is_unsized)
            alignment = max_i32(alignment, (int32_t)v->alignment);
        else
            variable_place(copy, size);
    }
    kernel->dynamic_shared_begin = (uint32_t)round_up(*size, alignment);
    for (struct variable *v = kernel->variables; v; v = v->next)
        if (v->is_unsized)
            v->region.address = kernel->dynamic_shared_begin;
    return true;
}
