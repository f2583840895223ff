/* The grammar of arguments that are not JSON. llguidance compiles schemas only to JSON, so this
 * compiles the part of a schema that tags spell, and leaves it the numbers and the JSON in them. */
#ifndef TRELLIS_TEXT_REPLY_TAG_GRAMMAR_H
#define TRELLIS_TEXT_REPLY_TAG_GRAMMAR_H

#include "text/reply/lark.h"

struct function {
    const char *name;
    const json_t *parameters;
    bool is_lenient; /* keywords that cannot be enforced are passed over, not refused */
};

/* Appends an expression for the arguments, up to the call's tail. */
MUST_CHECK bool tag_grammar_write(struct buffer *rule, struct lark *l, struct function function,
                                  struct error *err);

#endif
