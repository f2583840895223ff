/* What a function's JSON schema says of a value that a tag holds as bare text. `root` is the
 * function's whole schema, and a NULL schema allows anything. A schema may refer to itself. */
#ifndef TRELLIS_TEXT_REPLY_SCHEMA_H
#define TRELLIS_TEXT_REPLY_SCHEMA_H

#include <jansson.h>

#include "text/tokenizer/span.h"

enum {
    KIND_NULL = 1,
    KIND_TRUE = 2,
    KIND_FALSE = 4,
    KIND_INTEGER = 8,
    KIND_FRACTION = 16,
    KIND_STRING = 32,
    KIND_ARRAY = 64,
    KIND_OBJECT = 128,
    KIND_NUMBER = KIND_INTEGER | KIND_FRACTION,
    KIND_CONTAINER = KIND_ARRAY | KIND_OBJECT,
    KIND_ANY = 255
};

/* The kinds of value that the schema may allow. Adds its work to *n_nodes, unless that is NULL. */
unsigned schema_kinds(const json_t *root, const json_t *schema, size_t *n_nodes);

/* The schema of an object's member, or of an array's items if key.data is NULL. */
const json_t *schema_child(const json_t *root, const json_t *schema, struct span key);

/* What a "$ref" points to, or NULL unless that is a JSON pointer into `root`. */
json_t *schema_resolve(const json_t *root, const json_t *ref);

/* A new schema that stands alone: `schema`, with all that it refers to in `root` as its "$defs".
 * Adds the size of that to *n_nodes. */
json_t *schema_extract(const json_t *root, const json_t *schema, size_t *n_nodes);

#endif
