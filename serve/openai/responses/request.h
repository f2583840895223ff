/* A request of the Responses API as the chat request that means the same. Nothing is stored between
 * requests. docs/reference/responses.md lists the fields. */
#ifndef TRELLIS_SERVE_OPENAI_RESPONSES_REQUEST_H
#define TRELLIS_SERVE_OPENAI_RESPONSES_REQUEST_H

#include "serve/openai/api_error.h"

/* Makes two new objects, or sets both to NULL and fails. `echoed` has what the reply repeats of the
 * request, and shares nothing with it. Fields that are not the API's own stay in the chat's body,
 * to be read or refused there. */
MUST_CHECK bool responses_to_chat(json_t **chat_body, json_t **echoed, const json_t *body,
                                  struct error *err);

/* Makes a failure of the chat's body speak of the client's own fields. */
void responses_rename_failure(struct api_failure *failure);

#endif
