/* A line of a batch as each service spells it: where it keeps its id and its body, and what that
 * body is in OpenAI's words. docs/guides/batch.md lists the spellings. */
#ifndef TRELLIS_SERVE_BATCH_DIALECT_H
#define TRELLIS_SERVE_BATCH_DIALECT_H

#include "serve/openai/query.h"

/* The first of these that a line has is its id. NULL ends them. */
enum { N_ID_KEYS = 3 };
extern const char *const BATCH_ID_KEYS[N_ID_KEYS + 1];

/* The key under which the line has each, or else OpenAI's. */
const char *batch_dialect_id_key(const json_t *envelope);
const char *batch_dialect_body_key(const json_t *envelope);

/* Rewrites the envelope's body for query_read(), lends it, and sets the origin's route and
 * default length. Fields that it does not know are kept, for that to refuse. */
MUST_CHECK bool batch_dialect_translate(json_t **body, struct query_origin *origin,
                                        json_t *envelope, struct error *err);

#endif
