/* /tokenize and /detokenize. Each gives a new object, or NULL for a body that deserves a 400. */
#ifndef TRELLIS_SERVE_OPENAI_TOKEN_ROUTES_H
#define TRELLIS_SERVE_OPENAI_TOKEN_ROUTES_H

#include "serve/service.h"

/* `encoder` is a tokenizer that this thread has to itself. */
json_t *route_tokenize(const json_t *body, const struct service *service, struct tokenizer *encoder,
                       struct error *err);
json_t *route_detokenize(const json_t *body, const struct service *service, struct error *err);

#endif
