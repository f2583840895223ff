/* Mends or refuses the schemas for which llguidance would allow a text that does not validate. */
#ifndef TRELLIS_TEXT_GRAMMAR_AMEND_H
#define TRELLIS_TEXT_GRAMMAR_AMEND_H

#include <jansson.h>

#include "base/buffer.h"

/* The end of the advice on a keyword that cannot be enforced. */
#define UNLESS_LENIENT                                                                             \
    "or leave it unenforced with \"strict\": false, which a tool and \"response_format\" take"

/* Removes keywords at which llguidance would fail needlessly: one that Zod writes although it says
 * nothing and, if `is_lenient`, patterns with look-around. */
void amend_prune(json_t *schema, bool is_lenient);

/* Rewrites the text that grammar_write() gives. Once pruned, a schema only becomes narrower. */
MUST_CHECK bool amend_schemas(struct buffer *grammar, struct error *err);

#endif
