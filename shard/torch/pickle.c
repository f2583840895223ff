#include "shard/torch/pickle.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/range.h"

enum { WINDOW_BYTES = 1 << 14, MAX_TEXT_BYTES = 1 << 12 };

/* The opcodes of protocols 2 to 5 that plain data needs, under pickletools' names. */
enum opcode {
    MARK = '(',
    EMPTY_TUPLE = ')',
    STOP = '.',
    BINFLOAT = 'G',
    BININT = 'J',
    BININT1 = 'K',
    BININT2 = 'M',
    NONE = 'N',
    BINPERSID = 'Q',
    REDUCE = 'R',
    BINSTRING = 'T',
    SHORT_BINSTRING = 'U',
    BINUNICODE = 'X',
    EMPTY_LIST = ']',
    APPEND = 'a',
    BUILD = 'b',
    GLOBAL = 'c',
    APPENDS = 'e',
    BINGET = 'h',
    LONG_BINGET = 'j',
    BINPUT = 'q',
    LONG_BINPUT = 'r',
    SETITEM = 's',
    TUPLE = 't',
    SETITEMS = 'u',
    EMPTY_DICT = '}',
    PROTO = 0x80,
    TUPLE1 = 0x85,
    TUPLE2 = 0x86,
    TUPLE3 = 0x87,
    NEWTRUE = 0x88,
    NEWFALSE = 0x89,
    LONG1 = 0x8A,
    SHORT_BINUNICODE = 0x8C,
    STACK_GLOBAL = 0x93,
    MEMOIZE = 0x94,
    FRAME = 0x95,
};

/* The length of the little-endian number that follows an opcode. */
static const uint8_t ARGUMENT_BYTES[256] = {
    [BININT1] = 1,
    [BINGET] = 1,
    [BINPUT] = 1,
    [PROTO] = 1,
    [LONG1] = 1,
    [SHORT_BINSTRING] = 1,
    [SHORT_BINUNICODE] = 1,
    [BININT2] = 2,
    [BININT] = 4,
    [LONG_BINGET] = 4,
    [LONG_BINPUT] = 4,
    [BINSTRING] = 4,
    [BINUNICODE] = 4,
    [BINFLOAT] = 8,
    [FRAME] = 8,
};

struct machine {
    const struct file_view *file;
    int64_t start, at;
    int64_t window_begin, window_end;
    char window[WINDOW_BYTES];

    struct arena *arena;
    const char *const *globals;
    struct pickle_value stack, memo; /* used as lists */
    int32_t marks[MAX_PICKLE_NESTING], n_marks;
    int32_t n_pushed;
};

static bool damaged(const struct machine *m, const char *what, struct error *err)
{
    return error_input(err, "its pickle %s at byte %" PRId64 "; copy or download it again", what,
                       m->at - m->start);
}

static bool take_bytes(void *out, struct machine *m, int64_t n, struct error *err)
{
    if (n > m->file->size - m->at)
        return damaged(m, "is cut short", err);
    if (m->at + n - m->start > MAX_PICKLE_BYTES)
        return error_input(err, "its pickle is over the limit of %s",
                           size_text(MAX_PICKLE_BYTES).text);
    if (m->at + n > m->window_end) {
        m->window_begin = m->at;
        m->window_end = min_i64(m->at + WINDOW_BYTES, m->file->size);
        if (!file_view_read(m->window, m->file, m->at, m->window_end - m->at, err))
            return false;
    }
    memcpy(out, m->window + (m->at - m->window_begin), (size_t)n);
    m->at += n;
    return true;
}

/* Appends to a list in the arena, whose capacity is at least its count rounded up to a power of
 * two. */
static void append(struct machine *m, struct pickle_value *list, struct pickle_value *item)
{
    size_t n = (size_t)list->n_items;
    if ((n & (n - 1)) == 0) {
        struct pickle_value **items = arena_take(m->arena, n ? 2 * n : 1, sizeof(void *));
        for (size_t i = 0; i < n; i++)
            items[i] = list->items[i];
        list->items = items;
    }
    list->items[list->n_items++] = item;
}

/* Unlike a list, the stack shrinks, so it keeps its capacity in `integer` and lives outside the
 * arena. */
static bool push(struct machine *m, struct pickle_value *value, struct error *err)
{
    struct pickle_value *stack = &m->stack;
    if (++m->n_pushed > MAX_PICKLE_VALUES)
        return error_input(err, "its pickle is over the limit of %d values", MAX_PICKLE_VALUES);
    if (stack->n_items == stack->integer) {
        stack->integer = 2 * stack->integer + 64;
        stack->items = memory_resize(stack->items, (size_t)stack->integer, sizeof(void *));
    }
    stack->items[stack->n_items++] = value;
    return true;
}

static bool push_new(struct machine *m, struct pickle_value value, struct error *err)
{
    struct pickle_value *copy = arena_take(m->arena, 1, sizeof *copy);
    *copy = value;
    return push(m, copy, err);
}

static bool need(const struct machine *m, int32_t n, struct error *err)
{
    int32_t floor = m->n_marks > 0 ? m->marks[m->n_marks - 1] : 0;
    return m->stack.n_items - floor >= n || damaged(m, "lacks a value", err);
}

static struct pickle_value *pop(struct machine *m)
{
    return m->stack.items[--m->stack.n_items];
}

static struct pickle_value *top(const struct machine *m)
{
    return m->stack.items[m->stack.n_items - 1];
}

/* Counts the values above the latest mark, which it removes. */
static bool pop_mark(int32_t *n, struct machine *m, struct error *err)
{
    if (m->n_marks == 0)
        return damaged(m, "lacks a mark", err);
    *n = m->stack.n_items - m->marks[--m->n_marks];
    return true;
}

static void move_items(struct pickle_value *to, struct machine *m, int32_t n)
{
    m->stack.n_items -= n;
    for (int32_t i = 0; i < n; i++)
        append(m, to, m->stack.items[m->stack.n_items + i]);
}

static bool make_tuple(struct machine *m, int32_t n, struct error *err)
{
    struct pickle_value tuple = {.kind = PICKLE_TUPLE};
    if (!need(m, n, err))
        return false;
    move_items(&tuple, m, n);
    return push_new(m, tuple, err);
}

static bool extend(struct machine *m, enum pickle_kind kind, int32_t n, struct error *err)
{
    if (!need(m, n + 1, err))
        return false;
    struct pickle_value *container = m->stack.items[m->stack.n_items - n - 1];
    if (container->kind != kind || (kind == PICKLE_DICT && n % 2 != 0))
        return damaged(m, "adds to the wrong kind of value", err);
    move_items(container, m, n);
    return true;
}

static bool push_text(struct machine *m, uint64_t n, struct error *err)
{
    if (n > MAX_TEXT_BYTES)
        return error_input(err, "its pickle has a string over the limit of %d bytes",
                           MAX_TEXT_BYTES);
    char *text = arena_take(m->arena, n + 1, 1);
    return take_bytes(text, m, (int64_t)n, err) &&
           (strlen(text) == n || damaged(m, "has a NUL in a string", err)) &&
           push_new(m, (struct pickle_value){.kind = PICKLE_TEXT, .text = text}, err);
}

static bool push_integer(struct machine *m, int64_t integer, struct error *err)
{
    return push_new(m, (struct pickle_value){.kind = PICKLE_INTEGER, .integer = integer}, err);
}

static bool push_long(struct machine *m, size_t n, struct error *err)
{
    uint8_t bytes[256] = {0};
    if (!take_bytes(bytes, m, (int64_t)n, err))
        return false;
    if (n > sizeof(int64_t))
        return push_new(m, (struct pickle_value){.kind = PICKLE_NUMBER}, err);
    int64_t integer = n > 0 && bytes[n - 1] >= 0x80 ? -1 : 0;
    memcpy(&integer, bytes, n);
    return push_integer(m, integer, err);
}

static bool push_line(struct machine *m, struct error *err)
{
    char line[256];
    for (size_t n = 0; n < sizeof line; n++) {
        if (!take_bytes(&line[n], m, 1, err))
            return false;
        if (line[n] == '\n')
            return push_new(
                m, (struct pickle_value){PICKLE_TEXT, .text = arena_copy(m->arena, line, n)}, err);
    }
    return damaged(m, "has an endless name", err);
}

static bool make_global(struct machine *m, struct error *err)
{
    const struct pickle_value *name = pop(m), *module = pop(m);
    if (name->kind != PICKLE_TEXT || module->kind != PICKLE_TEXT)
        return damaged(m, "has a global with no name", err);
    char *whole = string_format("%s.%s", module->text, name->text);
    const char *const *known = m->globals;
    while (*known && strcmp(*known, whole) != 0)
        known++;
    if (!*known) {
        json_t *quoted = json_text(whole, strlen(whole));
        error_input(err,
                    "its pickle names %s, which is no part of plain floating-point weights, and "
                    "nothing in a pickle is run; use the model's safetensors release, or save its "
                    "state_dict() alone",
                    json_brief(quoted).text);
        json_decref(quoted);
    }
    free(whole);
    return *known && push_new(m, (struct pickle_value){PICKLE_GLOBAL, .text = *known}, err);
}

static bool make_call(struct machine *m, struct error *err)
{
    struct pickle_value call = *pop(m);
    const struct pickle_value *function = pop(m);
    if (call.kind != PICKLE_TUPLE || function->kind != PICKLE_GLOBAL)
        return damaged(m, "has a malformed call", err);
    if (call.n_items == 0 && strcmp(function->text, "collections.OrderedDict") == 0)
        return push_new(m, (struct pickle_value){.kind = PICKLE_DICT}, err);
    call.kind = PICKLE_CALL;
    call.text = function->text;
    return push_new(m, call, err);
}

static bool make_persistent(struct machine *m, struct error *err)
{
    struct pickle_value id = *pop(m);
    if (id.kind != PICKLE_TUPLE)
        return damaged(m, "has a malformed persistent id", err);
    id.kind = PICKLE_PERSISTENT;
    return push_new(m, id, err);
}

/* A state dictionary has attributes, which hold the versions of its modules. */
static bool drop_attributes(struct machine *m, struct error *err)
{
    pop(m);
    return top(m)->kind == PICKLE_DICT || damaged(m, "sets the state of an object", err);
}

/* Picklers number their memo in order, from 0 or from 1. */
static bool remember(struct machine *m, uint64_t index, struct error *err)
{
    if (index == 1 && m->memo.n_items == 0)
        append(m, &m->memo, NULL);
    if (index != (uint64_t)m->memo.n_items || index > MAX_PICKLE_VALUES)
        return damaged(m, "numbers its memo out of order", err);
    append(m, &m->memo, top(m));
    return true;
}

static bool recall(struct machine *m, uint64_t index, struct error *err)
{
    if (index >= (uint64_t)m->memo.n_items || !m->memo.items[index])
        return damaged(m, "refers to a value that it lacks", err);
    return push(m, m->memo.items[index], err);
}

static bool push_mark(struct machine *m, struct error *err)
{
    if (m->n_marks == MAX_PICKLE_NESTING)
        return error_input(err, "its pickle nests over the limit of %d deep", MAX_PICKLE_NESTING);
    m->marks[m->n_marks++] = m->stack.n_items;
    return true;
}

static bool run_opcode(struct machine *m, uint8_t opcode, uint64_t argument, struct error *err)
{
    int32_t n = 0;
    switch (opcode) {
    case PROTO:
    case FRAME:
        return true;
    case MARK:
        return push_mark(m, err);
    case NONE:
        return push_new(m, (struct pickle_value){.kind = PICKLE_NONE}, err);
    case NEWTRUE:
    case NEWFALSE:
        return push_integer(m, opcode == NEWTRUE, err);
    case BININT:
    case BININT1:
    case BININT2:
        return push_integer(m, (int32_t)argument, err);
    case LONG1:
        return push_long(m, argument, err);
    case BINFLOAT:
        return push_new(m, (struct pickle_value){.kind = PICKLE_NUMBER}, err);
    case BINSTRING:
    case SHORT_BINSTRING:
    case BINUNICODE:
    case SHORT_BINUNICODE:
        return push_text(m, argument, err);
    case EMPTY_TUPLE:
        return make_tuple(m, 0, err);
    case TUPLE1:
    case TUPLE2:
    case TUPLE3:
        return make_tuple(m, opcode - TUPLE1 + 1, err);
    case TUPLE:
        return pop_mark(&n, m, err) && make_tuple(m, n, err);
    case EMPTY_LIST:
        return push_new(m, (struct pickle_value){.kind = PICKLE_LIST}, err);
    case APPEND:
        return extend(m, PICKLE_LIST, 1, err);
    case APPENDS:
        return pop_mark(&n, m, err) && extend(m, PICKLE_LIST, n, err);
    case EMPTY_DICT:
        return push_new(m, (struct pickle_value){.kind = PICKLE_DICT}, err);
    case SETITEM:
        return extend(m, PICKLE_DICT, 2, err);
    case SETITEMS:
        return pop_mark(&n, m, err) && extend(m, PICKLE_DICT, n, err);
    case BINPUT:
    case LONG_BINPUT:
        return need(m, 1, err) && remember(m, argument, err);
    case MEMOIZE:
        return need(m, 1, err) && remember(m, (uint64_t)m->memo.n_items, err);
    case BINGET:
    case LONG_BINGET:
        return recall(m, argument, err);
    case GLOBAL:
        /* NOLINTNEXTLINE(misc-redundant-expression): one line is the module, and one the name */
        return push_line(m, err) && push_line(m, err) && make_global(m, err);
    case STACK_GLOBAL:
        return need(m, 2, err) && make_global(m, err);
    case REDUCE:
        return need(m, 2, err) && make_call(m, err);
    case BINPERSID:
        return need(m, 1, err) && make_persistent(m, err);
    case BUILD:
        return need(m, 2, err) && drop_attributes(m, err);
    default:
        return error_input(err,
                           "its pickle has the opcode 0x%02X at byte %" PRId64
                           ", which plain weights do not need; download it again, or use the "
                           "model's safetensors release",
                           opcode, m->at - 1 - m->start);
    }
}

static bool run(struct machine *m, struct error *err)
{
    for (;;) {
        uint8_t opcode = 0;
        uint64_t argument = 0;
        if (!take_bytes(&opcode, m, 1, err) ||
            !take_bytes(&argument, m, ARGUMENT_BYTES[opcode], err))
            return false;
        if (opcode == STOP)
            return (m->n_marks == 0 && m->stack.n_items == 1) || damaged(m, "ends early", err);
        if (!run_opcode(m, opcode, argument, err))
            return false;
    }
}

bool pickle_read(const struct pickle_value **out, struct arena *arena, const struct file_view *file,
                 int64_t *offset, const char *const *globals, struct error *err)
{
    struct machine m = {
        .file = file, .start = *offset, .at = *offset, .arena = arena, .globals = globals};
    bool ok = run(&m, err);
    *out = ok ? top(&m) : NULL;
    *offset = m.at;
    free(m.stack.items);
    return ok;
}
