/* A line of a batch as each service spells it: where it keeps its id and its body, and what that
 * body is in OpenAI's words. docs/guides/batch.md lists the spellings. */
#ifndef TRELLIS_SERVE_BATCH_DIALECT_H
#define TRELLIS_SERVE_BATCH_DIALECT_H

#include "serve/openai/params.h"

/* The keys that may hold a line's id. The first that a line has counts. NULL ends the list. */
enum { N_ID_KEYS = 3 };
extern const char *const BATCH_ID_KEYS[N_ID_KEYS + 1];

/* The key under which a line has its id or its body, or OpenAI's key if it has none. */
const char *batch_dialect_id_key(const json_t *envelope);
const char *batch_dialect_body_key(const json_t *envelope);

/* Rewrites the envelope's body for params_read(), lends it, and sets the origin's route and default
 * length. Unknown fields are kept, for params_read() to refuse. */
MUST_CHECK bool batch_dialect_translate(json_t **body, struct request_origin *origin,
                                        json_t *envelope, struct error *err);

#endif
