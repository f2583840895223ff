/* A parsed template. Lists of nodes are linked by `next`, and may be empty. */
#ifndef TRELLIS_TEXT_JINJA_SYNTAX_H
#define TRELLIS_TEXT_JINJA_SYNTAX_H

#include "text/jinja/value.h"

/* Each comment shows the syntax in a node's fields. `value` is a constant or a name, and `list`
 * holds items or arguments. */
enum node_kind {
    NODE_CONSTANT,
    NODE_NAME,        /* value; as a macro's parameter, `a` is its default */
    NODE_LIST,        /* [list] */
    NODE_TUPLE,       /* (list) */
    NODE_DICT,        /* {list}, with keys and values in turn */
    NODE_ATTRIBUTE,   /* a.value */
    NODE_ITEM,        /* a[b] */
    NODE_SLICE,       /* a[list], always of three */
    NODE_CALL,        /* a(list) */
    NODE_KEYWORD,     /* value=a */
    NODE_UNPACK,      /* *a if op is DO_MULTIPLY, or else **a */
    NODE_FILTER,      /* a | value(list) */
    NODE_TEST,        /* a is value(list) */
    NODE_NOT,         /* not a */
    NODE_SIGN,        /* op a */
    NODE_BINARY,      /* a op b */
    NODE_COMPARISON,  /* a list, each of which is `op b` */
    NODE_AND,         /* a and b */
    NODE_OR,          /* a or b */
    NODE_CONDITIONAL, /* a if b else c, where c may be NULL */
    NODE_CAPTURE,     /* the text that `body` renders, in a scope of its own */
    NODE_MACRO,       /* a macro named `value`, with parameters `list` and `body` */

    NODE_PRINT, /* {{ a }}, and text */
    NODE_IF,    /* the first of `list` whose `a` is true or NULL runs its `body` */
    NODE_FOR,   /* for a in b if c: body, else list */
    NODE_SET,   /* set a = b */
    NODE_WITH,  /* with list, each of which is `a = b`: body */
    NODE_BREAK,
    NODE_CONTINUE,
};

enum operation {
    DO_ADD,
    DO_SUBTRACT,
    DO_JOIN,
    DO_MULTIPLY,
    DO_DIVIDE,
    DO_FLOOR_DIVIDE,
    DO_REMAINDER,
    DO_POWER,
    DO_EQUAL,
    DO_NOT_EQUAL,
    DO_LESS,
    DO_LESS_EQUAL,
    DO_GREATER,
    DO_GREATER_EQUAL,
    DO_IN,
    DO_NOT_IN,
};

extern const char *const operation_symbols[];

/* The special names that a macro's body reads, and so the extra arguments that it takes. */
enum { READS_VARARGS = 1, READS_KWARGS = 2, READS_CALLER = 4 };

struct node {
    enum node_kind kind;
    enum operation op;
    int32_t line, reads;
    struct value value;
    const struct builtin *builtin; /* a filter or a test; NULL if we have none of that name */
    struct node *a, *b, *c, *list, *body, *next;
};

#endif
