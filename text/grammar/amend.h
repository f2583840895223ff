/* Mends or refuses the schemas for which llguidance would allow a text that does not validate. */
#ifndef TRELLIS_TEXT_GRAMMAR_AMEND_H
#define TRELLIS_TEXT_GRAMMAR_AMEND_H

#include "base/buffer.h"

/* Rewrites the text that grammar_write() gives. A schema only ever becomes narrower. */
MUST_CHECK bool amend_schemas(struct buffer *grammar, struct error *err);

#endif
