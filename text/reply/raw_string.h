/* The terminal for a string that stands in a tag with no quotes or escapes. */
#ifndef TRELLIS_TEXT_REPLY_RAW_STRING_H
#define TRELLIS_TEXT_REPLY_RAW_STRING_H

#include "text/reply/lark.h"

/* Appends a terminal expression for the schema's strings that the parser reads back as they are.
 * `rivals` are the other kinds of value that the tag may hold. Gives the keyword that it could not
 * enforce, or NULL. With "maxLength", the expression is open-ended, as lark_text_until() puts it.
 */
const char *raw_string_write(struct buffer *out, struct lark *l, const json_t *schema,
                             unsigned rivals);

#endif
