/* Which fields a body may have. One that is unknown might change the answer, so it is refused. */
#ifndef TRELLIS_SERVE_OPENAI_FIELDS_H
#define TRELLIS_SERVE_OPENAI_FIELDS_H

#include "serve/openai/params.h"

MUST_CHECK bool fields_check(const json_t *body, enum api_route route, struct error *err);

/* Checks an object that may have only these names. NULL ends each list; `more_names` may be NULL.
 */
MUST_CHECK bool fields_check_among(const json_t *body, const char *const *names,
                                   const char *const *more_names, struct error *err);

/* The scope in which prefixes are shared: a digest of the fields that say who asks, and of
 * `caller`, which may be NULL. */
struct digest fields_scope(const json_t *body, const char *caller);

#endif
